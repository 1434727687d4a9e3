"""The command `ocsearch survey`."""

from typing import Annotated

from typer import Argument

from ocsearch.commands import options, terminal
from ocsearch.commands.options import absolute, absolutes
from ocsearch.commands.startup import ENGINE, importing
from ocsearch.jobs import parallel


def survey(
    sources: Annotated[
        list[str] | None, Argument(help="Files of stars, or a store. Default: the store, or else a simulated sky.")
    ] = None,
    out: options.Out = options.DEFAULT_OUT,
    store: options.Store = None,
    recipe: options.Recipe = None,
    config_file: options.ConfigFile = None,
    catalogues: options.Catalogues = None,
    model: options.Model = None,
    isochrones: options.IsochroneFile = None,
    populations: options.Populations = False,
    seed: options.Seed = None,
    box: options.Box = None,
    cone: options.Cone = None,
    healpix: options.Healpix = None,
    spectra: options.Spectra = None,
    columns: options.Columns = None,
    release: options.Release = None,
    corrected: options.Corrected = None,
    jobs: options.Jobs = None,
    no_figures: options.NoFigures = False,
    overwrite: options.Overwrite = False,
    dry_run: options.DryRun = False,
) -> None:
    """Search an area or the whole sky, on the ranks of mpirun or srun, or else on the local cores."""
    with parallel.workers(jobs) as pool:
        if pool is None:
            return
        if not dry_run:
            pool.preload(ENGINE)
        with importing():
            from ocsearch.pipeline.config import configure, with_cached_catalogues
            from ocsearch.pipeline.cost import survey_cost
            from ocsearch.pipeline.inputs.survey import SurveyInputs, local_sources, with_store
            from ocsearch.pipeline.writing import run_into

        config = configure(
            config_file,
            recipe=recipe,
            seed=seed,
            populations=populations or None,
            figures=False if no_figures else None,
            area=options.area_settings(box, cone, healpix),
            reader=options.reader_settings(columns, release, corrected),
            zero_point={"parallax_is_uncorrected": corrected is False or None},
            inputs={
                # A store that is named here takes the place of the sources in a configuration file.
                "sources": local_sources(sources) if sources else [] if store else None,
                "store": absolute(store),
                "catalogues": absolutes(catalogues),
                "model": absolute(model),
                "isochrones": absolute(isochrones),
                "spectra": absolute(spectra),
            },
        )
        config = with_cached_catalogues(with_store(config, options.DEFAULT_STORE))
        for line in (inputs := SurveyInputs(config)).warnings:
            terminal.warn(line)
        if dry_run:
            terminal.show_figures(survey_cost(config, pool))
        else:
            terminal.finish(run_into(out, inputs, pool, progress=True, overwrite=overwrite), out)
