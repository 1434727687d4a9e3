"""What a survey's workers do: search a region, count what the cuts drop, and analyse candidates."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from ocsearch.candidates import Candidate
from ocsearch.pipeline import missed, writing
from ocsearch.pipeline.config import Config
from ocsearch.pipeline.detection import as_table
from ocsearch.pipeline.surroundings import Lead, analyse_among, cover_of, stars_around
from ocsearch.regions import Region
from ocsearch.results.summary import packed
from ocsearch.sky.pixels import Cover
from ocsearch.sources.store import Store
from ocsearch.sources.store.manifest import Manifest, Shard, tally
from ocsearch.stars import KINEMATICS, REQUIRED, Provenance, Stars
from ocsearch.tiles import Tile


@dataclass(frozen=True)
class Reading:
    """What the tasks read of the store. A task is done again only if that has changed."""

    config: Config
    store_path: Path
    #: A folder with the store's manifest as the survey found it, whatever has been ingested since, and a name for that.
    snapshot: Path
    version: str

    @property
    def store(self) -> Store:
        return _open(self.store_path, self.snapshot, self.version)

    def region(self, region: Region | Tile) -> tuple[Stars, Region | Tile]:
        # The cost is an estimate, which stars beyond the region can change.
        return without_blank_columns(self.config.detector.read(self.store, region)), replace(region, cost=0)

    def shard(self, shard: Shard) -> Stars:
        columns = (*KINEMATICS, "phot_g_mean_mag")
        return self.store.read(Cover.run(shard.start, shard.stop), columns=columns, inside=self.config.area.contains)

    def leads(self, leads: list[Lead]) -> list[tuple[Lead, Stars, Provenance, float]]:
        return [(lead, *self._around(lead.candidate)) for lead in leads]

    def _around(self, candidate: Candidate) -> tuple[Stars, Provenance, float]:
        """With the notes of only those sources that have stars there."""
        store, cover = self.store, cover_of(candidate, self.config.membership_method.radius_deg(candidate))
        _, notes = tally(entry for entry in store.manifest.sources if entry.notes and entry.reaches(cover))
        known = replace(store.provenance, left_out={}, notes=notes)
        stars, known, radius_deg = stars_around(candidate, store, known, self.config)
        return without_blank_columns(stars), known, radius_deg


def without_blank_columns(stars: Stars) -> Stars:
    """The same table whichever columns the sources of other parts of the sky have."""
    arrays = ((name, values.to_numpy()) for name, values in stars.items())
    return pd.DataFrame(
        {name: each for name, each in arrays if name in REQUIRED or not np.isnan(each).all()}, copy=False
    )


def search(config: Config, given: tuple[Stars, Region | Tile]) -> dict[str, pd.DataFrame]:
    """A region's candidates."""
    return {"candidates": as_table(config.detector.search(*given))}


def count(config: Config, stars: Stars) -> dict[str, pd.DataFrame]:
    """How many stars pass the cuts, and how many each cut drops."""
    kept, left_out = config.cuts(stars)
    return {"counts": packed([{"stars": len(kept), **left_out}])}


def analyse(
    config: Config, figures: Path | None, given: list[tuple[Lead, Stars, Provenance, float]]
) -> dict[str, pd.DataFrame]:
    """The rows, members and figures of some leads."""
    return writing.tables((analyse_among(*each, config) for each in given), figures, config)


def listed(read: Reading, given: tuple[Tile, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The evidence for a tile's listed clusters."""
    return {"listed": missed.examined(read.store, *given, read.store.provenance, read.config)}


@lru_cache(maxsize=1)
def _open(path: Path, snapshot: Path, _version: str) -> Store:
    return Store(path, Manifest.read(snapshot))
