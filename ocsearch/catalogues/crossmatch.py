"""Is a cluster in the published lists, and under what name?"""

from dataclasses import dataclass
from math import nan

import numpy as np

from ocsearch.catalogues.lists import Catalogue, name_key
from ocsearch.core.errors import InputError
from ocsearch.core.measures import measure
from ocsearch.sky.frames import separation_deg, unit_vectors
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Mask

#: Lists round their centres, and the centres of the most distant clusters differ by this much anyway.
SMALLEST_R50_DEG = 0.015
#: From this UTI up, an entry of the UCC is a cluster in its own right.
ESTABLISHED = 0.5


@dataclass(frozen=True)
class Sighting:
    """What the cross-match needs to know of a cluster, in degrees, mas/yr and mas. The last four may be unknown."""

    ra: float
    dec: float
    pmra: float
    pmdec: float
    parallax: float
    r50_deg: float = nan
    #: Of the members, along one axis.
    pm_dispersion: float = nan
    parallax_dispersion: float = nan
    n_members: int = 1


@dataclass(frozen=True)
class Match:
    """A cluster's counterpart in the lists."""

    known_name: str = measure("", "Best-established name of the matching listed cluster", "")
    match_status: str = measure("", "known, possible (by position alone), unmatched or not checked", "not checked")
    aliases: str = measure("", "Other names of the matching cluster, separated by semicolons", "")
    match_separation_deg: float = measure("deg", "Distance from the listed centre")
    match_catalogue: str = measure("", "List that gave the name", "")
    known_type: str = measure("", "Kind of object that the lists say it is, such as globular", "")
    known_trust: float = measure("", "The UCC's trust index (UTI) of the matching entry, from 0 to 1")
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class CrossMatch:
    """Matches on position, motion and parallax.

    Chi et al.'s rule is ``CrossMatch(radius_deg=0.5, sigmas=5, use_dispersion=True)``.

    Parameters
    ----------
    radius_deg
        The greatest separation. 0 scales it to the clusters: the sum of their half-member radii, but at most four
        times the smaller, so that a wide group does not claim every cluster behind it.
    sigmas
        The greatest difference in motion and in parallax.
    use_dispersion
        Take sigma as the members' dispersion, or the floor if that is larger. Otherwise it is the error of their
        mean together with the floor.
    motion_floor, velocity_floor_km_s
        In quadrature, the floor in motion: how far lists differ on one cluster through their release and members.
    parallax_floor, parallax_floor_share
        The same in parallax, in mas and as a share of the parallax.
    """

    radius_deg: float = 0.0
    sigmas: float = 3.5
    use_dispersion: bool = False
    motion_floor: float = 0.06
    velocity_floor_km_s: float = 0.4
    parallax_floor: float = 0.035
    parallax_floor_share: float = 0.02

    def __post_init__(self) -> None:
        if not (self.radius_deg >= 0 and min(self.sigmas, self.motion_floor, self.parallax_floor) > 0):
            raise InputError("the cross-match needs positive sigmas and floors, and a radius_deg of 0 or more")

    def __call__(self, cluster: Sighting, catalogue: Catalogue | None) -> Match:
        """The closest entry that agrees with ``cluster``, under the best-established of its names."""
        if catalogue is None or not np.isfinite(cluster.ra + cluster.dec):
            return Match()
        size = _size(cluster)
        reach = np.radians(min(self.radius_deg or 4 * size, 180))
        near = catalogue.records[catalogue.directions @ unit_vectors(cluster.ra, cluster.dec) >= np.cos(reach)]
        sizes = np.maximum(np.nan_to_num(near.r50_deg, nan=size), SMALLEST_R50_DEG)
        separation = separation_deg(cluster.ra, cluster.dec, near.ra, near.dec)
        radius = self.radius_deg or np.minimum(size + sizes, 4 * np.minimum(size, sizes))
        motion, parallax = _differences(near, cluster, self._sigmas(cluster))
        agrees = (separation <= radius) & ~(motion > self.sigmas) & ~(parallax > self.sigmas)
        known = agrees & np.isfinite(motion)
        chosen = known if known.any() else agrees & ~_ruled_out(near, agrees)
        if not chosen.any():
            return Match(match_status="unmatched")
        # Half the smaller radius, one sigma and a factor of two in size each count as one step.
        steps = [2 * separation / np.minimum(size, sizes), motion, parallax, np.log2(sizes / size)]
        distance = np.nansum(np.square(steps), axis=0)[chosen]
        near, separation = near[chosen], separation[chosen]
        same = self._same_cluster(near, sizes[chosen], int(distance.argmin()))
        if (established := same & (near.trust >= ESTABLISHED)).sum() > 1:
            # A doubtful entry may lie between two real clusters; it must not join them.
            same = self._same_cluster(near, sizes[chosen], int(np.where(established, distance, np.inf).argmin()))
        best = int(same.argmax())  # The catalogue has its best-established entries first.
        rivals = ~same & (distance < distance.min() + 4) & ~(near.trust < ESTABLISHED)
        names: dict[str, str] = {}
        for name in ";".join(near.names[same]).split(";"):
            names.setdefault(name_key(name), name)
        name, *aliases = names.values()
        return Match(
            known_name=name,
            match_status="known" if known.any() else "possible",
            aliases="; ".join(aliases),
            match_separation_deg=float(separation[best]),
            match_catalogue=near.catalogue[best],
            known_type=next(filter(None, near.kind[same]), ""),
            known_trust=float(near.trust[best]),
            flags=("ambiguous_match",) if rivals.any() else (),
        )

    def _floors(self, parallax: float) -> Floats:
        """The least sigma in motion and in parallax."""
        parallax = np.fmax(parallax, 0)
        relative = [self.velocity_floor_km_s * parallax / KM_S_PER_AU_YR, self.parallax_floor_share * parallax]
        return np.hypot([self.motion_floor, self.parallax_floor], relative)

    def _sigmas(self, cluster: Sighting) -> Floats:
        dispersions = np.nan_to_num([cluster.pm_dispersion, cluster.parallax_dispersion])
        if self.use_dispersion:
            return np.maximum(self._floors(cluster.parallax), dispersions)
        return np.hypot(self._floors(cluster.parallax), dispersions / np.sqrt(max(cluster.n_members, 1)))

    def _same_cluster(self, entries: np.recarray, sizes: Floats, closest: int) -> Mask:
        """Which entries are the closest one again, by their names or by their place and motion."""
        one = entries[closest]
        motion, parallax = _differences(entries, one, self._floors(one.parallax))
        apart = separation_deg(one.ra, one.dec, entries.ra, entries.dec) / np.maximum(sizes, sizes[closest])
        # An entry that the UCC doubts may be any part of another.
        limit = 1.5 if one.trust < ESTABLISHED else 1.0
        alike = (apart < limit) & ~(np.fmax(motion, parallax) > 2.5 * limit)
        itself = np.arange(len(entries)) == closest
        namesakes = _share_a_name(entries, itself)
        if not one.trust >= ESTABLISHED:
            return alike | namesakes | itself
        # Two entries that the UCC trusts are two clusters, however close, and each keeps its own namesakes.
        others = (entries.trust >= ESTABLISHED) & ~itself
        return (alike & ~_share_a_name(entries, others) | namesakes) & ~others | itself


def _size(cluster: Sighting) -> float:
    """Its half-member radius or, failing that, the angle of a typical 3 pc at its distance."""
    typical = np.degrees(3 * np.fmax(cluster.parallax, 0.2) / 1000)
    return float(max(cluster.r50_deg if cluster.r50_deg > 0 else typical, SMALLEST_R50_DEG))


def _differences(entries: np.recarray, one: Sighting, sigmas: Floats) -> tuple[Floats, Floats]:
    """How many sigmas each entry's motion and parallax lie from ``one``'s; NaN where either lacks them."""
    motion = np.hypot(entries.pmra - one.pmra, entries.pmdec - one.pmdec)
    return motion / sigmas[0], np.abs(entries.parallax - one.parallax) / sigmas[1]


def _share_a_name(entries: np.recarray, others: Mask) -> Mask:
    """Which entries share a name with one of the entries ``others``, and it is the main name of either."""
    theirs = [names.split(";") for names in entries.names[others]]
    main, every = {name_key(names[0]) for names in theirs}, {name_key(name) for names in theirs for name in names}
    keys = ([name_key(name) for name in names.split(";")] for names in entries.names)
    return np.array([own[0] in every or not main.isdisjoint(own) for own in keys], bool)


def _ruled_out(entries: np.recarray, agrees: Mask) -> Mask:
    """Which entries name a cluster whose motion, known from another list, does not agree."""
    return _share_a_name(entries, ~agrees & np.isfinite(entries.pmra)) if agrees.any() else agrees
