"""What a survey's workers do: search a region, count what the cuts drop, and analyse candidates."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from ocsearch.candidates import Candidate
from ocsearch.pipeline import writing
from ocsearch.pipeline.analysis import Outcome
from ocsearch.pipeline.config import Config
from ocsearch.pipeline.surroundings import Lead, analyse
from ocsearch.regions import Region
from ocsearch.sky.pixels import Cover
from ocsearch.sources.store import Store
from ocsearch.sources.store.manifest import Shard
from ocsearch.stars import KINEMATICS
from ocsearch.tiles import Tile

_VALUES = ("ra", "dec", "pmra", "pmdec", "parallax", "r50_deg", "evidence")


@dataclass(frozen=True)
class SurveyTasks:
    """The settings and the store that all of a survey's tasks share."""

    config: Config
    store_path: Path
    store_fingerprint: str
    figures: Path | None

    @property
    def store(self) -> Store:
        return _open(self.store_path, self.store_fingerprint)

    def search(self, region: Region | Tile) -> dict[str, pd.DataFrame]:
        return {"candidates": _table(self.config.detector.search(self.store, region))}

    def count(self, shard: Shard) -> dict[str, pd.DataFrame]:
        """How many of a shard's stars lie in the area and pass the cuts, and how many there each cut drops."""
        columns = (*KINEMATICS, "phot_g_mean_mag")
        stars = self.store.read(Cover.run(shard.start, shard.stop), columns=columns, inside=self.config.area.contains)
        kept, left_out = self.config.cuts(stars)
        return {"counts": pd.DataFrame([{"stars": len(kept), **left_out}])}

    def analyse(self, leads: list[Lead]) -> dict[str, pd.DataFrame]:
        return writing.tables(map(self._outcome, leads), self.figures, self.config)

    def _outcome(self, lead: Lead) -> Outcome:
        return analyse(lead, self.store, self.store.provenance, self.config)


@lru_cache(maxsize=1)
def _open(path: Path, _fingerprint: str) -> Store:
    return Store.open(path)


def _table(candidates: list[Candidate]) -> pd.DataFrame:
    table = pd.DataFrame(
        [[getattr(each, name) for name in _VALUES] for each in candidates], columns=_VALUES, dtype=float
    )
    return table.assign(source_ids=pd.Series([each.source_ids for each in candidates], dtype=object))


def candidates_in(table: pd.DataFrame) -> list[Candidate]:
    """The candidates that `SurveyTasks.search` stored."""
    return [
        Candidate(**{**row, "source_ids": np.asarray(row["source_ids"], np.int64)}) for row in table.to_dict("records")
    ]
