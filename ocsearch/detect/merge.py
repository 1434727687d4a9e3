"""Joining the groups that overlapping regions find in the same stars (Liu & Pang 2019)."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ocsearch.candidates import Candidate
from ocsearch.sky.frames import mean_position, separation_deg
from ocsearch.stars import Integers


def merge(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Unite candidates that share more than half of the smaller one's stars, until no two do.

    Returns
    -------
    The candidates, largest first. Neither they nor their order depend on the order given.
    """
    pieces = sorted(candidates, key=_rank)
    groups = [[piece] for piece in pieces]
    while len(groups) > 1:
        count, labels = connected_components(_shared([_stars(group) for group in groups]), directed=False)
        if count == len(groups):
            break
        united: list[list[Candidate]] = [[] for _ in range(count)]
        for label, group in zip(labels, groups, strict=True):
            united[label] += group
        groups = united
    return sorted(map(_unite, groups), key=_rank)


def _rank(candidate: Candidate) -> tuple[int, bytes, float, float]:
    return -len(candidate.source_ids), candidate.source_ids.tobytes(), candidate.ra, candidate.dec


def _stars(pieces: list[Candidate]) -> Integers:
    return np.unique(np.concatenate([piece.source_ids for piece in pieces]))


def _shared(groups: list[Integers]) -> sparse.coo_array:
    """The graph of the groups that share more than half of the smaller one."""
    sizes = np.array([len(ids) for ids in groups])
    ids, star = np.unique(np.concatenate(groups), return_inverse=True)
    holds = sparse.csr_array((np.ones(len(star)), star, np.r_[0, sizes.cumsum()]), shape=(len(groups), len(ids)))
    common = (holds @ holds.T).tocoo()
    common.data = 2 * common.data > np.minimum(sizes[common.row], sizes[common.col])
    common.eliminate_zeros()
    return common


def _unite(pieces: list[Candidate]) -> Candidate:
    """One candidate from its pieces, weighted by their sizes, since the stars themselves are not at hand."""
    if len(pieces) == 1:
        return pieces[0]
    sizes = np.array([len(piece.source_ids) for piece in pieces], float)
    values = np.array([(p.ra, p.dec, p.pmra, p.pmdec, p.parallax, p.r50_deg) for p in pieces])
    ra, dec = mean_position(values[:, 0], values[:, 1], sizes)
    values[:, 5] = np.hypot(values[:, 5], separation_deg(ra, dec, values[:, 0], values[:, 1]))
    pmra, pmdec, parallax, r50_deg = np.average(values[:, 2:], axis=0, weights=sizes).tolist()
    return Candidate(ra, dec, pmra, pmdec, parallax, r50_deg, _stars(pieces))
