"""What a survey's workers do: search a region, count what the cuts drop, and analyse candidates."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from ocsearch.candidates import Candidate
from ocsearch.jobs.runner import task_rng
from ocsearch.pipeline import writing
from ocsearch.pipeline.analysis import Analysis
from ocsearch.pipeline.config import Config
from ocsearch.pipeline.detection import search_tier
from ocsearch.pipeline.field_search import Outcome
from ocsearch.regions import Region
from ocsearch.results.cluster import Label
from ocsearch.sky.pixels import Cover
from ocsearch.sources.store import Store
from ocsearch.sources.store.manifest import Shard
from ocsearch.sources.store.parts import Selection
from ocsearch.stars import KINEMATICS, REQUIRED
from ocsearch.tiles import Tile, separate_fields

#: All that the search reads.
SEARCHED = (*REQUIRED, "bp_rp", "pmra_pmdec_corr", "parallax_pmra_corr", "parallax_pmdec_corr")
_VALUES = ("ra", "dec", "pmra", "pmdec", "parallax", "r50_deg", "evidence")
_THINNED = {"faint_stars_not_read": "The cone was too wide and crowded to read its faintest stars."}


@dataclass(frozen=True)
class Lead:
    """A candidate as it is handed out."""

    cluster_id: str
    candidate: Candidate
    rivals: tuple[Candidate, ...]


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
        found = [
            replace(each, source_ids=each.source_ids[:0])
            for field in separate_fields(stars)
            for each in search_tier(field, region.tier, self.config, region.seeds(field))
        ]
        table = _table(found)
        return {"candidates": table[region.owns(table["ra"], table["dec"], region.slack_deg)].reset_index(drop=True)}

    def count(self, shard: Shard) -> dict[str, pd.DataFrame]:
        """How many of a shard's stars lie in the area and pass the cuts, and how many there each cut drops."""
        columns = (*KINEMATICS, "phot_g_mean_mag")
        stars = self.store.read(Cover.run(shard.start, shard.stop), columns=columns, inside=self.config.area.contains)
        kept, left_out = self.config.cuts(stars)
        return {"counts": pd.DataFrame([{"stars": len(kept), **left_out}])}

    def analyse(self, leads: list[Lead]) -> dict[str, pd.DataFrame]:
        return writing.tables(map(self._outcome, leads), self.figures, self.config)

    def _outcome(self, lead: Lead) -> Outcome:
        config, provenance, candidate = self.config, self.store.provenance, lead.candidate
        # The plane's radii are a little short of angles on the sky.
        cover = Cover.cone(candidate.ra, candidate.dec, 1.03 * Analysis(config, provenance).radius_deg(candidate))
        selection = Selection(max_g=config.cuts.max_g)
        if self.store.holds_more(cover, selection, most_around(config)):
            selection = self._thinned(cover, candidate)
            provenance = replace(provenance, notes={**provenance.notes, **_THINNED})
        stars, _ = config.cuts(self.store.read(cover, selection))
        rng = task_rng(config.seed, f"{candidate.ra:.4f} {candidate.dec:.4f}")
        return Analysis(config, provenance)(stars, candidate, lead.rivals, Label(lead.cluster_id), rng)

    def _thinned(self, cover: Cover, candidate: Candidate) -> Selection:
        """The brightest of the stars that the candidate's tier reads, which leaves out the background of a near one."""
        tiers = self.config.tiling.tiers
        tier = next((tier for tier in tiers if candidate.parallax < tier.max_parallax), tiers[-1])
        selection = replace(tier.selection, max_g=self.config.cuts.max_g)
        return replace(selection, max_g=self.store.depth(cover, selection, most_around(self.config)))


def most_around(config: Config) -> int:
    """The most stars among which a candidate is analysed. Analysis takes more memory and time a star than a search."""
    return config.tiling.max_stars // 3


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
