"""The command `ocsearch field`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ocsearch.commands import options, terminal
from ocsearch.commands.options import absolute, absolutes
from ocsearch.commands.startup import ENGINE, importing
from ocsearch.jobs import parallel

TARGET = "One candidate, or a cone to download"
#: Files of this size hold enough stars to need the workers, which therefore start while the files are read.
LARGE_BYTES = 30e6


def field(
    files: Annotated[list[Path] | None, Argument(help="Tables of Gaia stars, one field each.")] = None,
    out: options.Out = options.DEFAULT_OUT,
    name: Annotated[str | None, Option(help="A cluster's name.", rich_help_panel=TARGET)] = None,
    ra: Annotated[float | None, Option(help="Degrees.", rich_help_panel=TARGET)] = None,
    dec: Annotated[float | None, Option(help="Degrees.", rich_help_panel=TARGET)] = None,
    radius: Annotated[
        float | None, Option(help="Of the download, in degrees; 0.75 or more by default.", rich_help_panel=TARGET)
    ] = None,
    pmra: Annotated[float | None, Option(help="mas/yr.", rich_help_panel=TARGET)] = None,
    pmdec: Annotated[float | None, Option(help="mas/yr.", rich_help_panel=TARGET)] = None,
    parallax: Annotated[float | None, Option(help="mas.", rich_help_panel=TARGET)] = None,
    targets: Annotated[Path | None, Option(help="A table of names or positions to score.")] = None,
    members: Annotated[Path | None, Option(help="Measure these members, and choose none.")] = None,
    recipe: options.Recipe = None,
    config_file: options.ConfigFile = None,
    catalogues: options.Catalogues = None,
    model: options.Model = None,
    isochrones: options.IsochroneFile = None,
    populations: options.Populations = False,
    seed: options.Seed = None,
    spectra: options.Spectra = None,
    columns: options.Columns = None,
    release: options.Release = None,
    corrected: options.Corrected = None,
    with_2mass: options.With2mass = False,
    archive_url: options.ArchiveUrl = None,
    jobs: options.Jobs = None,
    no_figures: options.NoFigures = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Find and measure every cluster in downloaded fields, or score the candidates that you name."""
    with parallel.workers(jobs) as pool:
        if pool is None:
            return
        if not no_figures:
            pool.reserve("figures", "ocsearch.pipeline.figures:get_ready", most=2)
        if is_large := sum(file.stat().st_size for file in files or () if file.is_file()) > LARGE_BYTES:
            pool.preload(ENGINE)
        with importing():
            from ocsearch.pipeline.config import configure, with_cached_catalogues
            from ocsearch.pipeline.inputs.fields import FieldInputs
            from ocsearch.pipeline.writing import run_into

        if is_large:
            pool.preload(ENGINE, is_busy=False)
        config = configure(
            config_file,
            recipe=recipe,
            seed=seed,
            populations=populations or None,
            figures=False if no_figures else None,
            reader=options.reader_settings(columns, release, corrected),
            zero_point={"parallax_is_uncorrected": corrected is False or None},
            archive={"url": archive_url, "with_2mass": with_2mass or None},
            inputs={
                "sources": absolutes(files),
                "catalogues": absolutes(catalogues),
                "model": absolute(model),
                "isochrones": absolute(isochrones),
                "spectra": absolute(spectra),
                "members": absolute(members),
                "targets": absolute(targets),
                "target": {"name": name, "ra": ra, "dec": dec, "pmra": pmra, "pmdec": pmdec, "parallax": parallax},
                "radius_deg": radius,
            },
        )
        inputs = FieldInputs(with_cached_catalogues(config))
        terminal.finish(run_into(out, inputs, pool, progress=True, overwrite=overwrite), out)
