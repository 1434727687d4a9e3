"""Ids that stay with their clusters when a run is repeated with more or mended files."""

from collections.abc import Mapping, Sequence
from itertools import chain, count

import numpy as np
from scipy.spatial import KDTree

from ocsearch.candidates import Candidate
from ocsearch.pipeline.detection import agrees
from ocsearch.sky.frames import to_galactic, unit_vectors

_PLACE = ("ra", "dec", "pmra", "pmdec", "parallax", "r50_deg")


def place_of(candidate: Candidate) -> dict[str, float]:
    """What a candidate is known by in the next job."""
    return {name: float(getattr(candidate, name)) for name in _PLACE}


def cluster_ids(found: Sequence[Candidate], earlier: Mapping[str, Mapping[str, float]]) -> list[str]:
    """A survey's ids, such as ``c243.12-01.23``: the Galactic position, with a number where several share one.

    Other stars nearby can move a candidate a little, so the one nearest to an ``earlier`` place that agrees with it
    keeps that place's id.
    """
    if not found:
        return []
    ra, dec = np.array([(each.ra, each.dec) for each in found]).T
    tree, pairs = KDTree(unit_vectors(ra, dec)), []
    for name, place in earlier.items():
        old = Candidate(**place)  # type: ignore[arg-type]
        apart, nearest = tree.query(unit_vectors(old.ra, old.dec), range(1, min(len(found), 5) + 1))
        pairs += [
            (chord, k, name) for chord, k in zip(apart, nearest, strict=True) if not chord or agrees(found[k], old)
        ]
    ids: dict[int, str] = {}
    taken: set[str] = set()
    for _, k, name in sorted(pairs):
        if k not in ids and name not in taken:
            ids[k] = name
            taken.add(name)
    # An id that has lost its cluster must not pass to another.
    taken |= earlier.keys()
    for k, (lon, lat) in enumerate(zip(*to_galactic(ra, dec), strict=True)):
        if k not in ids:
            stem = f"c{lon:06.2f}{lat:+06.2f}"
            ids[k] = next(name for name in chain([stem], (f"{stem}_{n}" for n in count(2))) if name not in taken)
            taken.add(ids[k])
    return [ids[k] for k in range(len(found))]


def field_ids(names: Sequence[str], earlier: Mapping[str, str]) -> dict[str, str]:
    """The prefix of each task of `ocsearch field`: its ``earlier`` one, else its place in the list, else the next."""
    ids, width = {name: earlier[name] for name in names if name in earlier}, len(str(len(names)))
    taken = {int(prefix[1:]) for prefix in ids.values()}
    for place, name in enumerate(names, 1):
        if name not in ids:
            taken.add(number := next(n for n in count(place) if n not in taken))
            ids[name] = f"f{number:0{width}}"
    return ids
