"""Synthetic colour-magnitude diagrams of single bursts of star formation.

They are sums over weighted points, not random draws, so a comparison of two carries no sampling noise.
"""

from dataclasses import dataclass, field
from math import exp, pi, sqrt

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.gaia.instrument import completeness, measured_bands
from ocsearch.photometry.isochrones import G, Isochrone, Isochrones
from ocsearch.photometry.models.synthetic import MIN_MASS_RATIO, apparent, imf_above, system_magnitudes
from ocsearch.stars import Floats

#: Bursts are made at multiples of this in log age, and mixed in between.
AGE_STEP = 0.04
#: The least blur in G, which closes the gaps between the points.
G_BLUR = 0.04
_SPACING = 1.6 * G_BLUR
#: Narrower towards 1, where the companion's light grows quickly.
_RATIO_EDGES = np.array([MIN_MASS_RATIO, 0.35, 0.48, 0.58, 0.66, 0.73, 0.79, 0.845, 0.9, 0.95, 1.0])
#: How far in colour the models may be off, beyond a smooth trend: for giants, red dwarfs and blue stragglers.
_GIANT_SLACK, _DWARF_SLACK, _STRAGGLER_SLACK = 0.035, 0.03, 0.06
_SIGMAS = np.linspace(-3.5, 3.5, 21)
_SIGMA_SHARES = np.exp(-(_SIGMAS**2) / 2) / np.exp(-(_SIGMAS**2) / 2).sum()


@dataclass(frozen=True, eq=False)
class Sequence:
    """Points in order of G, and their running total. The rows of ``points`` are G, colour, stars and slack."""

    points: Floats
    running: Floats

    def density(self, stars: Floats) -> Floats:
        """Stars a square magnitude at each of ``stars``, and its derivatives; see `blurred_density`."""
        return blurred_density(self.points, stars)

    def between(self, edges: Floats, g_variance: float) -> Floats:
        """Stars between neighbouring values of G.

        They are blurred as in `density`: otherwise a red clump just outside a bin would spill into it for nothing.
        """
        blurred = edges + sqrt(g_variance + 4 * _GIANT_SLACK**2) * _SIGMAS[:, None]
        return np.diff(_SIGMA_SHARES @ np.interp(blurred, self.points[0], self.running, left=0))


@dataclass(frozen=True, eq=False)
class Bursts:
    """The bursts of one metallicity, as Gaia sees them from afar and through dust. Each is made when first used."""

    isochrones: Isochrones
    metallicity: float
    distance_pc: float
    a_v: float
    g_limit: float
    _made: dict[tuple[int, float, str], Sequence] = field(default_factory=dict)

    def sequence(self, node: int, rotation: float, part: str) -> Sequence:
        """The "singles", "binaries" or "stragglers" of the burst of log age ``node * AGE_STEP``."""
        key = node, rotation, part
        if key not in self._made:
            points = getattr(self, f"_{part}")(node * AGE_STEP, rotation)
            points = np.ascontiguousarray(points[:, np.argsort(points[0])])
            self._made[key] = Sequence(points, np.cumsum(points[2]) - points[2] / 2)
        return self._made[key]

    def _singles(self, log_age: float, rotation: float) -> Floats:
        return self._systems(self.isochrones.at(log_age, self.metallicity, rotation), np.zeros(1), np.ones(1))

    def _binaries(self, log_age: float, rotation: float) -> Floats:
        ratios, shares = (_RATIO_EDGES[1:] + _RATIO_EDGES[:-1]) / 2, np.diff(_RATIO_EDGES) / np.ptp(_RATIO_EDGES)
        return self._systems(self.isochrones.at(log_age, self.metallicity, rotation), ratios, shares)

    def _stragglers(self, log_age: float, rotation: float) -> Floats:
        """Unevolved stars of up to twice the turn-off mass, as many as there are stars from 0.7 of that mass to it."""
        isochrone = self.isochrones.at(log_age, self.metallicity, rotation)
        turn_off = isochrone.initial_mass[isochrone.phase == 1][-1]
        parts = []
        for younger in (0.2, 0.35, 0.5, 0.7, 1.0):
            reborn = self.isochrones.at(log_age - younger, self.metallicity, rotation)
            mass = np.linspace(0.85 * turn_off, min(2 * turn_off, reborn.initial_mass[reborn.phase == 1][-1]), 20)
            parts.append(self._seen(reborn, mass, 0 * mass, mass**-2, _STRAGGLER_SLACK))
        points = np.hstack(parts)
        points[2] *= (imf_above(0.7 * turn_off) - imf_above(turn_off)) / sum(np.sum(part[2]) + 1e-30 for part in parts)
        return points

    def _systems(self, isochrone: Isochrone, ratios: Floats, shares: Floats) -> Floats:
        """Primaries at even steps along the visible isochrone, each with companions of every mass ratio."""
        seen = apparent(isochrone.magnitudes, self.distance_pc, self.a_v)
        evolved = np.clip((isochrone.phase - 1) / 2, 0, 1)
        slack = np.hypot(_GIANT_SLACK * evolved, _DWARF_SLACK * np.clip(isochrone.bp_rp - 1.2, 0, 1) * (1 - evolved))
        steps = np.hypot(np.diff(seen[G]), 3 * np.diff(seen["bp_rp"])) / np.hypot(_SPACING, 4 * slack[1:])
        steps[(np.diff(isochrone.initial_mass) <= 0) | (seen[G][1:] > self.g_limit + 2)] = 1e-6
        length = np.concatenate([[0], np.cumsum(steps + 1e-9)])
        marks = np.linspace(0, length[-1], 2 * int(length[-1]) + 3)
        edges, mass = (np.interp(marks[start::2], length, isochrone.initial_mass) for start in (0, 1))
        # The first step takes in every star too faint to matter.
        edges[0] = max(edges[0], 2 * mass[0] - edges[1])
        stars = np.outer(shares, -np.diff(imf_above(edges))).ravel()
        slack = np.tile(np.interp(marks[1::2], length, slack), len(ratios))
        return self._seen(isochrone, np.tile(mass, len(ratios)), np.outer(ratios, mass).ravel(), stars, slack)

    def _seen(
        self, isochrone: Isochrone, mass: Floats, companion: Floats, stars: Floats, slack: Floats | float
    ) -> Floats:
        seen = apparent(system_magnitudes(isochrone, mass, companion), self.distance_pc, self.a_v)
        bp, rp = measured_bands(seen[G], seen["bp_rp"])
        return np.array([seen[G], bp - rp, stars * completeness(seen[G]), slack + 0 * mass])


@kernel
def blurred_density(points: Floats, stars: Floats) -> Floats:
    """The density of a `Sequence`'s points, each blurred by a star's own covariance and its own slack.

    The rows of ``stars`` are G, colour, and the variance of G, the covariance and the variance of colour. The rows of
    the result are the density and its derivatives by those five.
    """
    result = np.zeros((6, stars.shape[1]))
    for star in range(stars.shape[1]):
        g, colour, covariance = stars[0, star], stars[1, star], stars[3, star]
        reach = 4.0 * sqrt(stars[2, star] + 4.0 * _GIANT_SLACK**2)
        for point in range(np.searchsorted(points[0], g - reach), np.searchsorted(points[0], g + reach)):
            slack = points[3, point] ** 2
            g_variance, colour_variance = stars[2, star] + 4.0 * slack, stars[4, star] + slack
            inverse = 1.0 / (g_variance * colour_variance - covariance**2)
            g_gap, colour_gap = points[0, point] - g, points[1, point] - colour
            g_pull = (colour_variance * g_gap - covariance * colour_gap) * inverse
            colour_pull = (g_variance * colour_gap - covariance * g_gap) * inverse
            chi2 = g_gap * g_pull + colour_gap * colour_pull
            if chi2 < 25.0:
                value = points[2, point] * exp(-chi2 / 2) * sqrt(inverse) / (2 * pi)
                result[0, star] += value
                result[1, star] += value * g_pull
                result[2, star] += value * colour_pull
                result[3, star] += value * (g_pull**2 - colour_variance * inverse) / 2
                result[4, star] += value * (g_pull * colour_pull + covariance * inverse)
                result[5, star] += value * (colour_pull**2 - g_variance * inverse) / 2
    return result
