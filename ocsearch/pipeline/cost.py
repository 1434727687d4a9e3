"""What a survey or an ingest would take, for ``--dry-run``. scripts/benchmark_survey.py measures the rates."""

from math import ceil

from ocsearch import ingestion
from ocsearch.pipeline import survey_run
from ocsearch.pipeline.config import Config

#: CPU seconds for each star of a region's cost, for each cluster, and for its figure.
SEARCH_SECONDS = {"scan": 10e-6, "fof": 8e-6}
CLUSTER_SECONDS = {"scan": 1.2, "fof": 0.3}
FIGURE_SECONDS = 0.9
#: About 7,000 clusters among 730 million stars (Hunt & Reffert 2023); this search is taken to find twice as many.
CLUSTERS_A_STAR = 2e-5
#: A worker at rest, and each star of its region.
WORKER_BYTES, STAR_BYTES = 480e6, 650
CLUSTER_BYTES, FIGURE_BYTES = 380e3, 700e3
#: The regions' cost for each star stored, where they are not yet planned: margins add to it, and the paper's cuts take.
COST_A_STAR = {"scan": 2.0, "fof": 0.12}
DEMO_STARS = 60_000


def survey_cost(config: Config) -> dict[str, str]:
    """Regions, disk, memory and core-hours, as text. Files are sized up without being ingested."""
    if store := survey_run.stored(config):
        costs = [region.cost for region in survey_run.plan(store, config)]
        stars = sum(survey_run.shards_in(store, config.area).values())
        return _figures(config, stars, len(costs), sum(costs), max(costs), 0)
    if not config.inputs.sources:
        return _unplanned(config, DEMO_STARS, DEMO_STARS * ingestion.STORED_BYTES)
    estimate = ingestion.estimate(config.inputs.sources, "", config.reader)
    return _unplanned(config, estimate.rows, estimate.store_bytes)


def ingest_cost(estimate: ingestion.Estimate, config: Config) -> dict[str, str]:
    """The same of an ingest, and of the survey that would follow."""
    own = {
        "parts": f"{estimate.parts:,}, of which the store holds {estimate.reused:,}",
        "rows to read": f"about {estimate.rows:,}",
        "download": _size(estimate.download_bytes),
        "store": f"{_size(estimate.store_bytes)}, and {_size(estimate.temporary_bytes)} more while it runs",
    }
    return own | {f"survey {name}": value for name, value in _unplanned(config, estimate.rows, 0).items()}


def _unplanned(config: Config, stars: int, store_bytes: float) -> dict[str, str]:
    size = config.tiling.max_stars if config.candidates == "scan" else config.fof.regions.stars
    read = int(stars * (COST_A_STAR[config.candidates] if stars > size else 1))
    return _figures(config, stars, ceil(2 * read / size), read, min(stars, size), store_bytes)


def _figures(config: Config, stars: int, regions: int, read: int, largest: int, store_bytes: float) -> dict[str, str]:
    clusters = ceil(stars * CLUSTERS_A_STAR)
    each = CLUSTER_SECONDS[config.candidates] + config.figures * FIGURE_SECONDS
    seconds = read * SEARCH_SECONDS[config.candidates] + clusters * each
    return {
        "stars": f"about {stars:,}",
        "regions": f"{regions:,}",
        "disk": _size(store_bytes + clusters * (CLUSTER_BYTES + config.figures * FIGURE_BYTES)),
        "memory a worker": _size(WORKER_BYTES + STAR_BYTES * largest),
        "core-hours": f"about {float(f'{seconds / 3600:.2g}'):g}, on a 2.6 GHz core",
    }


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{ceil(n_bytes / 1e6)} MB"
