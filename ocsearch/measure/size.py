"""The stars that lie beyond the table's edges, and the radii that hold half of a cluster."""

from dataclasses import dataclass, replace
from math import hypot, log, sqrt

import numpy as np

from ocsearch.candidates import Field
from ocsearch.core.measures import measure
from ocsearch.core.quantiles import median, weighted_quantile
from ocsearch.measure.king import King
from ocsearch.measure.rings import MemberHull, Rings, parsecs_per_arcmin, radii_arcmin
from ocsearch.sky.profiles import king_profile
from ocsearch.stars import Floats

#: Judgement: the profile is summed in this many rings, from this fraction of the Jacobi radius outwards.
APERTURE_RINGS, FIRST_RING = 80, 0.003
#: Judgement: a ring of which the table covers this much shows its own density; in the others it is extrapolated.
MIN_RING_COVERED = 0.25
#: Judgement: the fractional errors of the stars that are added in the first kind of ring, since clusters are not round,
#: and in the second, since they do not follow King's profile. At most this fraction of a cluster may be extrapolated.
ASYMMETRY_ERROR, PROFILE_ERROR, MAX_EXTRAPOLATED = 0.2, 0.4, 0.5
#: Judgement: heavy stars sink to the centre, so the missing stars weigh what this outer fraction of the counted do.
OUTER_FRACTION = 0.25


@dataclass(frozen=True)
class Size:
    """Radii on the sky, in parsecs."""

    r50_pc: float = measure("pc", "Projected radius that holds half of the members: r50_deg at the cluster's distance")
    r50_pc_error: float = measure("pc", "1-sigma uncertainty of r50_pc")
    half_mass_radius_pc: float = measure("pc", "Projected radius that holds half of mass")
    half_mass_radius_pc_error: float = measure("pc", "1-sigma uncertainty of half_mass_radius_pc")


@dataclass(frozen=True, eq=False)
class Aperture:
    """The stars within the Jacobi radius that lie on sky which the table does not cover, by the King profile."""

    radii_arcmin: Floats
    #: For each draw of the profile (rows), those within each radius, for each star on the covered sky.
    missing: Floats
    #: The fraction of the cluster's stars that lie in rings which the table hardly covers.
    extrapolated: float = 0.0

    @classmethod
    def whole(cls) -> "Aperture":
        """One that misses nothing."""
        return cls(np.zeros(1), np.zeros((1, 1)))

    @classmethod
    def of(cls, field: Field, centre: tuple[float, float], king: King, jacobi_arcmin: float) -> "Aperture":
        """``field`` is the one to which ``king`` was fitted."""
        outermost = max(jacobi_arcmin, float(radii_arcmin(field, centre).max()))
        edges = np.append(0, np.geomspace(FIRST_RING * min(jacobi_arcmin, king.model[0]), outermost, APERTURE_RINGS))
        rings = Rings.count(field, np.zeros(len(field.x), bool), centre, edges)
        whole = np.pi * np.diff(edges**2)
        uncovered = (whole - rings.areas) * np.clip((jacobi_arcmin - edges[:-1]) / np.diff(edges), 0, 1)
        density = king_profile(rings.radii, king.draws[:, :1], king.draws[:, 1:])
        missing = np.cumsum(density * uncovered, axis=1) / (density @ rings.areas)[:, None]
        unseen = density @ (uncovered * (rings.areas < MIN_RING_COVERED * whole)) / (density @ uncovered + 1e-300)
        if isinstance(field, MemberHull):
            # The hull's corners are members that were counted, and stand for as many beyond it.
            inside = field.inside.mean()
            missing = np.maximum((1 + missing) * inside - 1, 0)
        return cls(edges[1:], missing, float(median(unseen * missing[:, -1] / (1 + missing[:, -1]))))

    def by_mass(self, radius: Floats, weights: Floats, mass: Floats) -> "Aperture":
        """The missing mass for each unit on the covered sky, from the stars' ``weights`` and the mass of each."""
        weights = weights * (mass > 0)
        outer = radius >= weighted_quantile(radius, weights, 1 - OUTER_FRACTION)
        ratio = mass[outer].sum() / mass.sum() * weights.sum() / weights[outer].sum()
        return replace(self, missing=self.missing * min(ratio, 1))

    @property
    def factor(self) -> float:
        """All of the cluster's stars, over those on the covered sky."""
        return float(np.exp(np.log1p(self.missing[:, -1]).mean()))

    @property
    def ln_error(self) -> float:
        """That of `factor`."""
        filled = max(1 - 1 / self.factor - self.extrapolated, 0)
        return hypot(np.log1p(self.missing[:, -1]).std(), PROFILE_ERROR * self.extrapolated, ASYMMETRY_ERROR * filled)

    def half_radius(self, radius: Floats, weights: Floats) -> tuple[float, float]:
        """The radius that holds half of the weight, with that of the missing stars; and its fractional error."""
        order = np.argsort(radius)
        radius, weights = radius[order], weights[order] / weights.sum()
        nodes = np.union1d(radius, self.radii_arcmin)
        seen = np.interp(nodes, radius, np.cumsum(weights) - weights / 2, left=0, right=1)
        missing = np.interp(nodes, self.radii_arcmin, self.missing.mean(axis=0))

        def ln_radius(fraction: float, scale: float = 1.0) -> float:
            within = seen + scale * missing
            return log(np.interp(fraction * within[-1], within, nodes) + 1e-9)

        # The weight within a given radius is binomial.
        noise = min(sqrt(weights @ weights) / 2, 0.45)
        from_sampling = (ln_radius(0.5 + noise) - ln_radius(0.5 - noise)) / 2
        more = 1 + self.ln_error * self.factor / max(self.factor - 1, 1e-3)
        return float(np.exp(ln_radius(0.5))), hypot(from_sampling, ln_radius(0.5, more) - ln_radius(0.5))


def measure_size(
    members_arcmin: Floats, stars_arcmin: Floats, mass: Floats, aperture: Aperture, distance: tuple[float, float]
) -> Size:
    """From the radii of the members, and of the stars that each stand for a ``mass``, which may be empty.

    ``distance`` is in pc, with its error.
    """
    scale, scale_error = parsecs_per_arcmin(distance[0]), np.nan_to_num(distance[1] / distance[0])
    if np.isnan(scale + members_arcmin.sum()):
        return Size()
    halves = [Aperture.whole().half_radius(members_arcmin, np.ones(len(members_arcmin)))]
    if len(mass):
        halves.append(aperture.half_radius(stars_arcmin[mass > 0], mass[mass > 0]))
    return Size(*(scale * radius * each for radius, error in halves for each in (1, hypot(error, scale_error))))
