"""Is a cluster in the published lists, and under what name?"""

from collections.abc import Callable
from dataclasses import dataclass
from math import nan

import numpy as np

from ocsearch.catalogues.lists import Catalogue, name_key
from ocsearch.core.errors import InputError
from ocsearch.core.measures import measure
from ocsearch.sky.frames import unit_vectors
from ocsearch.sky.match import ASSOCIATION, ASSOCIATION_PC, CORONA, GALAXY, Differences
from ocsearch.sky.scales import scale_parallax
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Integers, Mask

# These are judgements. scripts/measure/validate_crossmatch.py measures how often they give the right name.
#: Lists round their centres, and the centres of the most distant clusters differ by this much anyway.
MIN_R50_DEG = 0.015
#: A cluster of unknown size is given a typical half-member radius, at a distance of no more than 5 kpc.
TYPICAL_R50_PC, MIN_SIZE_PARALLAX = 3.0, 0.2
#: A match lies within this many of the smaller radius, so that a wide group does not claim every cluster behind it.
MAX_SEPARATION_RADII = 4.0
#: From this UTI up, the middle of its range, an entry of the UCC is a cluster in its own right.
MIN_TRUST = 0.5
#: Two lists of a loose cluster hold different subgroups, so their mean proper motions differ by this fraction of the
#: dispersion, however many the members. It adds no chance matches.
SUBGROUP_FRACTION = 0.2
#: In the likelihood, a listed centre and proper motion scatter by this fraction of the members' own spread, so that any
#: entry well inside a cluster fits it. The natural logarithm of a size scatters widely, since it follows the depth of a
#: member list: it serves only to tell a globular cluster from the galaxy around it.
SPREAD_FRACTION, LOG_SIZE_SCATTER = 0.5, 2.0
#: In the prior, the UCC's rating of an entry has this power, since it is a score and no probability. With a smaller
#: one, fewer published member lists get their own names.
RATING_POWER = 4
#: The UTI of an entry that has none. It is low, since the UCC compiles the other lists and has chosen another name.
UNRATED_TRUST = 0.1
#: The UCC rounds its UTI and its probability of a duplicate to this step, so a 0 is not impossible.
UCC_STEP = 0.01
#: A star at this many half-member radii from a listed centre counts half as that cluster's. Four fifths of a Plummer
#: profile lie within it.
EDGE_RADII = 2.0
#: A match is ambiguous if the odds against another cluster are under this, the likelihood ratio at two sigma.
AMBIGUOUS_ODDS = 7.4
#: A clump with a larger parallax is in front of any galaxy, whatever cut has raised its mean.
MAX_GALAXY_PARALLAX = 0.3


@dataclass(frozen=True)
class ObservedCluster:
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
    #: How far a place (ra, dec) lies outside the table of stars, where that is known.
    outside_deg: Callable[[float, float], float] = lambda ra, dec: 0.0


@dataclass(frozen=True)
class Match:
    """A cluster's counterpart in the lists."""

    known_name: str = measure(
        "", "Best-established name of the matching listed object; for outskirts, of the whole", ""
    )
    match_status: str = measure(
        "",
        "known, outskirts (a piece of another object), possible (by position alone), unmatched or not checked",
        "not checked",
    )
    aliases: str = measure("", "Other names of the matching cluster, separated by semicolons", "")
    match_separation_deg: float = measure("deg", "Distance from the listed centre")
    match_catalogue: str = measure("", "List that gave the name", "")
    known_type: str = measure("", "Kind of object that the lists say it is, such as globular", "")
    known_trust: float = measure("", "The UCC's trust index (UTI) of the matching entry, from 0 to 1")
    known_log_age: float = measure("dex", "The lists' log age of the matching cluster")
    known_distance_pc: float = measure("pc", "The lists' distance of the matching cluster")
    known_a_v: float = measure("mag", "The lists' extinction of the matching cluster")
    known_radial_velocity: float = measure("km/s", "The lists' radial velocity of the matching cluster")
    known_radial_velocity_error: float = measure("km/s", "Its uncertainty, given how few stars it may rest on")
    nearest_known: str = measure("", "For an unmatched row, the nearest listed cluster that moves like it", "")
    nearest_known_deg: float = measure("deg", "Distance from the centre of nearest_known")
    complex_id: str = measure("", "Shared by the groups of one association or pair: the cluster_id of its richest", "")
    flags: tuple[str, ...] = ()
    #: Roughly how many of the members are the listed cluster's, which ranks the rows that match one name.
    n_shared: float = 0.0
    #: The number of stars behind ``known_radial_velocity``, where its list says.
    n_velocities: float = nan


@dataclass(frozen=True)
class CrossMatch:
    """Matches on position, proper motion and parallax.

    Chi et al.'s rule is ``CrossMatch(radius_deg=0.5, sigmas=5, use_dispersion=True)``.

    Parameters
    ----------
    radius_deg
        The greatest separation. 0 scales it to the clusters: the sum of their half-member radii, but at most
        four times the smaller.
    sigmas
        The greatest difference in motion and in parallax.
    use_dispersion
        Take sigma as the members' dispersion, or the floor if that is larger. Otherwise it is the error of their
        mean together with the floor and, in proper motion, a fifth of the dispersion.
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

    def __call__(self, cluster: ObservedCluster, catalogue: Catalogue | None) -> Match:
        """Of the listed clusters that agree with ``cluster``, the one with the highest posterior probability."""
        if catalogue is None or not np.isfinite(cluster.ra + cluster.dec):
            return Match()
        size = _size(cluster)
        reach = np.radians(min(self.radius_deg or MAX_SEPARATION_RADII * size, 180))
        near = catalogue.records[catalogue.directions @ unit_vectors(cluster.ra, cluster.dec) >= np.cos(reach)]
        sizes = np.maximum(np.nan_to_num(near.r50_deg, nan=size), MIN_R50_DEG)
        pair, sigmas = Differences(near, cluster), self._sigmas(cluster)
        radius = self.radius_deg or np.minimum(size + sizes, MAX_SEPARATION_RADII * np.minimum(size, sizes))
        agrees = (pair.deg <= radius) & ~(np.fmax(pair.mas_yr / sigmas[0], pair.mas / sigmas[1]) > self.sigmas)
        known = agrees & np.isfinite(pair.mas_yr)
        chosen = known if known.any() else agrees & ~_has_proper_motion(near)
        if not known.any() and ((other := _not_listed(cluster, catalogue)).known_name or not chosen.any()):
            return other

        near, sizes, separation = near[chosen], sizes[chosen], pair.deg[chosen]
        motion_sigma = np.hypot(sigmas[0], SPREAD_FRACTION * np.nan_to_num(cluster.pm_dispersion))
        centre_sigma = size * np.hypot(SPREAD_FRACTION, max(cluster.n_members, 1) ** -0.5)
        in_sigmas = [
            separation / centre_sigma,
            pair.mas_yr[chosen] / motion_sigma,
            pair.mas[chosen] / sigmas[1],
            np.log(sizes / size) / LOG_SIZE_SCATTER,
        ]
        likelihood = np.exp(-np.nansum(np.square(in_sigmas), axis=0) / 2)
        # Each list that has a cluster adds to its posterior, so a name counts for more the more it is used.
        main = _main_entries(near)
        posterior = np.bincount(main, _prior(near[main]) * likelihood, len(near))
        best = int(posterior.argmax())
        entry = near[best]
        # A cluster that the UCC trusts is one of its own, however close. Any other that overlaps is a duplicate.
        overlaps = Differences(near, entry).deg < np.maximum(sizes, sizes[best])
        same = (main == best) | overlaps & ~(near.trust[main] >= MIN_TRUST)
        is_alternative = ~same & ~(near.trust < MIN_TRUST) & (posterior * AMBIGUOUS_ODDS > posterior[best])
        entries = near[[best, *np.flatnonzero(same)]]
        names: dict[str, str] = {}
        for name in ";".join(entries.names).split(";"):
            names.setdefault(name_key(name), name)
        name, *aliases = names.values()
        # The fitted centre may lie outside the table too, so its nearness alone does not show that the table holds it.
        outside = cluster.outside_deg(entry.ra, entry.dec)
        is_piece = outside > 0 and max(separation[best], outside) > sizes[best] / 2
        velocity = entries[np.nan_to_num(entries.radial_velocity_error, nan=np.inf).argmin()]
        return Match(
            known_name=name,
            match_status="possible" if not known.any() else "outskirts" if is_piece else "known",
            aliases="; ".join(aliases),
            match_separation_deg=float(separation[best]),
            match_catalogue=entry.catalogue,
            known_type=next(filter(None, entries.kind), ""),
            known_trust=float(entry.trust),
            known_log_age=_first(entries.log_age),
            known_distance_pc=_first(entries.distance_pc),
            known_a_v=_first(entries.a_v),
            known_radial_velocity=float(velocity.radial_velocity),
            known_radial_velocity_error=float(velocity.radial_velocity_error),
            n_velocities=float(velocity.n_velocities),
            flags=("ambiguous_match",) if is_alternative.any() else (),
            n_shared=float(cluster.n_members * _overlap(size, sizes[best], separation[best])),
        )

    def _sigmas(self, cluster: ObservedCluster) -> Floats:
        """In proper motion and in parallax."""
        parallax = np.fmax(cluster.parallax, 0)
        relative = [self.velocity_floor_km_s * parallax / KM_S_PER_AU_YR, self.parallax_floor_share * parallax]
        floors = np.hypot([self.motion_floor, self.parallax_floor], relative)
        dispersions = np.nan_to_num([cluster.pm_dispersion, cluster.parallax_dispersion])
        if self.use_dispersion:
            return np.maximum(floors, dispersions)
        fractions = np.hypot([SUBGROUP_FRACTION, 0], max(cluster.n_members, 1) ** -0.5)
        return np.hypot(floors, fractions * dispersions)


def _main_entries(entries: np.recarray) -> Integers:
    """For each entry, the first, and so best-established, that gives its main name or whose main name it gives."""
    by_any: dict[str, int] = {}
    by_main: dict[str, int] = {}
    main = np.arange(len(entries))
    for index, names in enumerate(entries.names):
        keys = [name_key(name) for name in names.split(";")]
        first = by_any.get(keys[0], min(by_main.get(key, index) for key in keys))
        main[index] = main[first]
        by_main.setdefault(keys[0], index)
        for key in keys:
            by_any.setdefault(key, index)
    return main


def _has_proper_motion(entries: np.recarray) -> Mask:
    """Which entries are of a cluster whose proper motion some list gives."""
    main = _main_entries(entries)
    return np.isin(main, main[np.isfinite(entries.pmra)])


def _prior(entries: np.recarray) -> Floats:
    """The chance that an entry is no duplicate, times a power of its rating, times its number of members.

    The UTI is the first of these times a rating of the entry's members and literature. Globular clusters and galaxies
    have the top rating. Without a count, an entry is as rich as any other.
    """
    distinct = 1 - np.nan_to_num(entries.duplicate_probability) + UCC_STEP
    trust = np.where(np.isin(entries.kind, ["globular", "galaxy"]), 1, np.nan_to_num(entries.trust, nan=UNRATED_TRUST))
    richness = np.where(entries.n_members > 0, entries.n_members, np.nanmax(entries.n_members, initial=1))
    return distinct * ((trust + UCC_STEP / 2) / distinct) ** RATING_POWER * richness


def _overlap(r50_deg: float, listed_r50_deg: float, separation_deg: float) -> float:
    """The fraction of a Gaussian cluster's members that lie within a listed cluster, whose edge is Gaussian too."""
    squared = r50_deg**2 + (EDGE_RADII * listed_r50_deg) ** 2
    return (1 - r50_deg**2 / squared) * 0.5 ** (separation_deg**2 / squared)


def _first(values: Floats) -> float:
    return float(next(iter(values[np.isfinite(values)]), nan))


def _not_listed(cluster: ObservedCluster, catalogue: Catalogue) -> Match:
    """The outskirts of the nearest listed object that reaches it and moves like it; or else unmatched."""
    within = np.minimum(ASSOCIATION_PC * scale_parallax(cluster.parallax) / 1000, 1.0)
    is_near = catalogue.directions @ unit_vectors(cluster.ra, cluster.dec) >= np.cos(within)
    near = catalogue.records[(is_near | (catalogue.records.kind == "galaxy")) & np.isfinite(catalogue.records.pmra)]
    pair = Differences(cluster, near)
    in_galaxy = pair.within(GALAXY) & np.isfinite(pair.mas_yr) & (cluster.parallax < MAX_GALAXY_PARALLAX)
    reaches = np.where(near.kind == "galaxy", in_galaxy, pair.within(CORONA) & ~(near.trust < MIN_TRUST))
    separation, is_alike = pair.deg, pair.within(ASSOCIATION)
    if not (reaches | is_alike).any():
        return Match(match_status="unmatched")
    best = int(np.where(reaches if reaches.any() else is_alike, separation, np.inf).argmin())
    entry, apart_deg = near[best], float(separation[best])
    name = entry.names.split(";")[0]
    if not reaches.any():
        return Match(match_status="unmatched", nearest_known=name, nearest_known_deg=apart_deg)
    listed = {f"known_{column}": entry[column].item() for column in ("trust", "log_age", "distance_pc", "a_v")}
    return Match(name, "outskirts", "", apart_deg, entry.catalogue, entry.kind, **listed)


def _size(cluster: ObservedCluster) -> float:
    """Its half-member radius or, failing that, the angle of a typical one at its distance."""
    typical = np.degrees(TYPICAL_R50_PC * np.fmax(cluster.parallax, MIN_SIZE_PARALLAX) / 1000)
    return float(max(cluster.r50_deg if cluster.r50_deg > 0 else typical, MIN_R50_DEG))
