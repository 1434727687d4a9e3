"""From stars to candidates, by the recipe's detector."""

from collections.abc import Iterable
from dataclasses import replace
from math import hypot, isnan

import numpy as np
import pandas as pd

from ocsearch.candidates import Candidate, Field
from ocsearch.cuts import NO_CUTS
from ocsearch.detect.distinct import distinct, neighbours
from ocsearch.detect.merge import merge
from ocsearch.detect.search import LEAST_STARS
from ocsearch.detect.significance import significance
from ocsearch.pipeline.config import Config
from ocsearch.sky.frames import mean_position, separation_deg
from ocsearch.stars import Mask, Stars
from ocsearch.tiles import Tier

#: Friends-of-friends ignores the errors, so beside the scan it is given only stars whose errors are small.
FOF_CUTS = replace(NO_CUTS, max_g=19.0)
#: Tiers overlap by this share of the parallax, so that a cluster on their border is seen whole by one of them.
TIER_OVERLAP = 0.1
#: A position by hand may be off by this much; a motion (mas/yr) and a parallax (mas), by the first plus a share.
HINT_DEG, HINT_MOTION, HINT_PARALLAX = 0.07, (0.35, 0.05), (0.15, 0.1)

REPEAT = "its members are those of a stronger cluster"


def search_tier(stars: Stars, tier: Tier, config: Config, seeding: Mask | None = None) -> list[Candidate]:
    """The tested peaks and FoF groups of one tier, among the stars that it selects; peaks only where ``seeding``."""
    if len(stars) < LEAST_STARS:
        return []
    low, high = tier.min_parallax * (1 - TIER_OVERLAP), tier.max_parallax * (1 + TIER_OVERLAP)
    groups = [group for group in config.fof(FOF_CUTS(stars)[0]) if low < group.parallax < high]
    return config.search(Field.around(stars, *mean_position(stars["ra"], stars["dec"])), groups, (low, high), seeding)


def detect(stars: Stars, config: Config) -> list[Candidate]:
    """The candidates of one table that has been through the cuts, strongest first."""
    if config.candidates == "fof":
        return config.fof(stars)
    tiers = ((stars[np.asarray(tier.selection.keeps(stars))], tier) for tier in config.tiling.tiers)
    return united((candidate for each in tiers for candidate in search_tier(*each, config)), config)


def united(candidates: Iterable[Candidate], config: Config) -> list[Candidate]:
    """One candidate for each cluster, from those of overlapping regions, strongest first.

    Peaks that the evidence is against are too many to list, so they go, unless there is nothing better to show.
    """
    if config.candidates == "fof":
        return merge(candidates)
    ranked = sorted(candidates, key=lambda each: (-each.evidence, each.ra))
    return distinct([each for each in ranked if each.evidence > 0 or not is_weak(each, config)] or ranked[:1])


def is_weak(candidate: Candidate, config: Config) -> bool:
    """Whether it was tested, and fell short."""
    return significance(candidate.evidence) < config.min_significance


def rivals(candidates: list[Candidate], config: Config) -> list[list[Candidate]]:
    """For each candidate, the clusters that may hold some of the stars that look like its own."""
    return [
        [candidates[other] for other in near if _competes(candidates[other], candidate, config)]
        for candidate, near in zip(candidates, neighbours(candidates), strict=True)
    ]


def _competes(other: Candidate, candidate: Candidate, config: Config) -> bool:
    apart = hypot(other.pmra - candidate.pmra, other.pmdec - candidate.pmdec)
    return apart < 1.5 + abs(candidate.parallax) and not is_weak(other, config)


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
    kept = set(map(id, distinct(found)))
    return [id(candidate) not in kept for candidate in found]
