"""What a survey's workers do: search a region, count what the cuts drop, and analyse candidates."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from ocsearch import results
from ocsearch.analysis import Analysis
from ocsearch.candidates import Candidate
from ocsearch.cluster import Label
from ocsearch.config import Config
from ocsearch.detection import search_tier
from ocsearch.field_search import Outcome
from ocsearch.pixels import Cover
from ocsearch.regions import Region
from ocsearch.runner import task_rng
from ocsearch.sources.parts import Selection
from ocsearch.sources.store import Store
from ocsearch.stars import REQUIRED, Stars
from ocsearch.tiles import Tile

#: All that the search reads.
SEARCHED = (*REQUIRED, "bp_rp", "pmra_pmdec_corr", "parallax_pmra_corr", "parallax_pmdec_corr")
_VALUES = ("ra", "dec", "pmra", "pmdec", "parallax", "r50_deg", "evidence")


@dataclass(frozen=True)
class Lead:
    """A candidate as it is handed out."""

    cluster_id: str
    candidate: Candidate
    rivals: tuple[Candidate, ...]
    #: The stars to read around it, where all would be too many.
    selection: Selection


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
        """A region's candidates. Only FoF groups keep their stars, by which they are merged."""
        if isinstance(region, Region):
            return {"candidates": _table(self.config.fof(region.read(self.store), region))}
        stars, _ = self.config.cuts(region.read(self.store, SEARCHED))
        # Both tiles keep a cluster near their border, since each may place its centre in the other.
        slack_deg = region.tier.margin_deg / 4
        found = [
            each for each in search_tier(stars, region.tier, self.config) if region.owns(each.ra, each.dec, slack_deg)
        ]
        return {"candidates": _table([replace(each, source_ids=each.source_ids[:0]) for each in found])}

    def count(self, tile: Tile) -> dict[str, pd.DataFrame]:
        """How many of a tile's own stars lie in the area, and how many of those each cut drops."""
        stars = tile.read(self.store, tuple(REQUIRED))
        stars = stars[tile.owns(stars["ra"], stars["dec"]) & self.config.area.contains(stars["ra"], stars["dec"])]
        kept, left_out = self.config.cuts(stars)
        return {"counts": pd.DataFrame([{"stars": len(kept), **left_out}])}

    def analyse(self, leads: list[Lead]) -> dict[str, pd.DataFrame]:
        return results.tables(map(self._outcome, leads), self.figures, self.config)

    def _outcome(self, lead: Lead) -> Outcome:
        provenance, candidate = self.store.provenance, lead.candidate
        if lead.selection != Selection():
            note = {"faint_stars_not_read": "The cone was too wide and crowded to read its faintest stars."}
            provenance = replace(provenance, notes={**provenance.notes, **note})
        analysis = Analysis(self.config, provenance)
        stars = self._around(candidate, analysis.radius_deg(candidate), lead.selection)
        rng = task_rng(self.config.seed, f"{candidate.ra:.4f} {candidate.dec:.4f}")
        return analysis(stars, candidate, lead.rivals, Label(lead.cluster_id), rng)

    def _around(self, candidate: Candidate, radius_deg: float, selection: Selection) -> Stars:
        cuts = self.config.cuts
        selection = replace(selection, max_g=min(selection.max_g, cuts.max_g))
        return cuts(self.store.read(Cover.cone(candidate.ra, candidate.dec, 1.03 * radius_deg), selection))[0]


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
