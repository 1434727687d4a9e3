"""What passes between methods: a `Candidate`, the `Field` around it, and its `Membership`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import nan
from typing import Self

import numpy as np

from ocsearch.core.quantiles import median
from ocsearch.gaia.release import DR3, Release
from ocsearch.sky.footprint import Footprint
from ocsearch.sky.frames import Plane, length, mean_position, separation_deg
from ocsearch.sky.scales import is_diffuse
from ocsearch.stars import KINEMATICS, Floats, Integers, Mask, Stars, columns


@dataclass(frozen=True)
class Candidate:
    """A place where there may be a cluster. A user's hint may leave all but the position unknown (NaN)."""

    ra: float
    dec: float
    pmra: float = nan
    pmdec: float = nan
    parallax: float = nan
    r50_deg: float = nan
    #: The stars that proposed it, sorted.
    source_ids: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    #: ln of the likelihood ratio against there being no cluster; NaN until it is tested.
    evidence: float = nan
    #: Its other parameters, where the mixture has fitted it; `mixture.model.Model` describes them.
    dispersion_mas_yr: float = nan
    receding_mas_yr: float = 0.0
    slope: float = 3.0
    inflation: tuple[float, ...] = (0.0,) * 4
    #: One value for all the components of a fit that was split, which are never duplicates of each other; else NaN.
    family: float = nan
    #: Whether it is the diffuse population around such components, and no density peak itself.
    is_envelope: bool = False

    @property
    def is_diffuse(self) -> bool:
        """Whether it is an association, a stream or a spiral arm: part of the field of the clusters within it."""
        return self.is_envelope or is_diffuse(self.r50_deg, self.parallax, self.dispersion_mas_yr)

    @classmethod
    def of(cls, stars: Stars) -> Self:
        """The candidate that a group of stars makes."""
        ra, dec = mean_position(stars["ra"], stars["dec"])
        pmra, pmdec, parallax = median(columns(stars, KINEMATICS).T).tolist()
        r50_deg = float(median(separation_deg(ra, dec, stars["ra"], stars["dec"])))
        return cls(ra, dec, pmra, pmdec, parallax, r50_deg, np.sort(stars["source_id"].to_numpy()))


@dataclass(frozen=True)
class Field:
    """The stars around a candidate, on a plane centred on it."""

    stars: Stars
    plane: Plane
    x: Floats
    y: Floats
    release: Release = DR3

    @classmethod
    def around(cls, stars: Stars, ra: float, dec: float, radius_deg: float = np.inf) -> Self:
        """The stars within ``radius_deg`` of a position, in their order."""
        plane = Plane(ra, dec)
        x, y = plane.project(stars["ra"], stars["dec"])
        near = length(x, y) <= radius_deg
        return cls((stars if near.all() else stars[near]).reset_index(drop=True), plane, x[near], y[near])

    def outside_deg(self, ra: float, dec: float) -> float:
        """How far a place lies beyond the sky that the stars cover; 0 within it."""
        x, y = self.plane.project(ra, dec)
        return 0.0 if self.footprint.contains(x, y) else float(np.hypot(self.x - x, self.y - y).min())

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint.of(self.x, self.y)


@dataclass(frozen=True)
class Membership:
    """A method's membership of each star of a `Field`, in the field's order."""

    probability: Floats
    is_member: Mask
    #: Further columns of ``members.parquet``.
    columns: Mapping[str, Floats] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    #: Why the candidate is no cluster; empty when the method accepts it.
    rejection: str = ""
    #: Where a radial profile set the members' boundary: its stars, its centre as (ra, dec), and its distance in pc.
    profiled: tuple[Mask, tuple[float, float], float] | None = None
    #: Whether the members are those of the user's list, so that no method chose them.
    is_given: bool = False
