"""From stars to candidates, by the recipe's detector."""

from dataclasses import fields
from math import hypot, isnan

import numpy as np
import pandas as pd

from ocsearch.candidates import Candidate
from ocsearch.detect.distinct import are_twins, distinct, neighbours
from ocsearch.detect.significance import significance
from ocsearch.pipeline.config import Config
from ocsearch.sky.area import Area
from ocsearch.sky.frames import separation_deg
from ocsearch.sources.loaded import Sky

#: A position by hand may be off by this much; a motion (mas/yr) and a parallax (mas), by the first plus a share.
HINT_DEG, HINT_MOTION, HINT_PARALLAX = 0.07, (0.35, 0.05), (0.15, 0.1)


def detect(sky: Sky, config: Config) -> list[Candidate]:
    """The candidates of a whole sky, one region after another, strongest first."""
    detector = config.detector
    searches = (detector.search(detector.read(sky, region), region) for region in detector.regions(sky, Area()))
    return detector.united(each for found in searches for each in found)


def is_weak(candidate: Candidate, config: Config) -> bool:
    """Whether it was tested, and fell short."""
    return significance(candidate.evidence) < config.detector.min_significance


def rivals(candidates: list[Candidate], config: Config) -> list[list[Candidate]]:
    """For each candidate, the clusters that may hold some of the stars that look like its own."""
    return [
        [candidates[other] for other in near if _competes(candidates[other], candidate, config)]
        for candidate, near in zip(candidates, neighbours(candidates), strict=True)
    ]


def _competes(other: Candidate, candidate: Candidate, config: Config) -> bool:
    reach = 1.5 + abs(candidate.parallax) + 3 * np.nan_to_num(other.dispersion_mas_yr)
    is_near = hypot(other.pmra - candidate.pmra, other.pmdec - candidate.pmdec) < reach
    return is_near and (other.is_diffuse or not is_weak(other, config))


def agrees(candidate: Candidate, hint: Candidate) -> bool:
    """Whether a candidate is where a hint says, in whatever the hint gives."""
    apart = separation_deg(candidate.ra, candidate.dec, hint.ra, hint.dec)
    motion = hypot(*np.nan_to_num([candidate.pmra - hint.pmra, candidate.pmdec - hint.pmdec]))
    parallax = 0.0 if isnan(hint.parallax) else abs(candidate.parallax - hint.parallax)
    return bool(
        apart < HINT_DEG + 1.5 * candidate.r50_deg
        and motion < HINT_MOTION[0] + HINT_MOTION[1] * hypot(candidate.pmra, candidate.pmdec)
        and parallax < HINT_PARALLAX[0] + HINT_PARALLAX[1] * abs(candidate.parallax)
    )


def repeats(clusters: pd.DataFrame) -> list[bool]:
    """Which rows of ``clusters.ecsv`` are a stronger row again: two candidates may settle on the same members."""
    values = clusters[["ra", "dec", "pmra", "pmdec", "parallax", "r50_deg", "evidence"]].fillna(0)
    found = [Candidate(**each) for each in values.to_dict("records")]
    kept = set(map(id, distinct(found, are_twins)))
    return [id(candidate) not in kept for candidate in found]


def as_table(candidates: list[Candidate]) -> pd.DataFrame:
    """Candidates as a task stores them."""
    return pd.DataFrame([vars(each) for each in candidates], columns=[item.name for item in fields(Candidate)])


def candidates_in(table: pd.DataFrame) -> list[Candidate]:
    """The candidates that `as_table` gave."""
    return [
        Candidate(**{**row, "source_ids": np.asarray(row["source_ids"], np.int64)}) for row in table.to_dict("records")
    ]
