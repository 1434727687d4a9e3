"""Filling a small star store, and reading it back."""

from ocsearch import ingestion
from ocsearch.jobs import parallel
from ocsearch.sources.store import Store


def ingest(sources, path, jobs=1, **options):
    with parallel.workers(jobs) as pool:
        return ingestion.ingest(sources, path, pool, **options)


def everything(path):
    return Store.open(path).cone(0, 0, 180)


def save(path, stars, **more):
    stars.assign(**{"ref_epoch": 2016.0} | more).to_parquet(path, index=False, row_group_size=500)
    return path
