"""The density of a cluster's stars in a colour-magnitude diagram, for many trial clusters at once.

Each short segment of the isochrone, and of its copies for binaries of several mass ratios, is one bell: its weight
comes from the mass function, and its shape from the segment's length, the errors and the differential reddening.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import exp, log1p, sqrt

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.photometry.fit.diagram import Diagram, PlacedStars
from ocsearch.photometry.grids.parsec import PHASE
from ocsearch.photometry.isochrones import BP, RP, Isochrones
from ocsearch.photometry.models.extinction import COLOUR_RANGE, extinction
from ocsearch.photometry.models.synthetic import MIN_MASS_RATIO, imf_above, system_magnitudes
from ocsearch.photometry.parameters import distance_pc
from ocsearch.stars import Floats

#: Scatter in magnitude that rotation, variability and the models leave.
MAGNITUDE_FLOOR = 0.05
#: PARSEC's colours drift away from real stars' beyond this intrinsic BP - RP.
COOL_COLOUR = 0.8
#: Depth of a cluster along the line of sight, which matters within 200 pc.
DEPTH_PC = 3.0
#: The bell is Student's t with 10 degrees of freedom, lowered so that it reaches zero at this chi².
REACH = 20.0
_RIM = (1 + REACH / 10) ** -6
_AREA = 2 * np.pi * (1 - (1 + REACH / 10) ** -5 - _RIM * REACH / 2)
_BLUEST, _REDDEST = COLOUR_RANGE
_KNOTS = np.linspace(*COLOUR_RANGE, 4)
_TO_CUBIC = np.linalg.inv(np.vander(_KNOTS, increasing=True)).T
_STEP = 0.02
_DWARF_SHARE = float(np.mean(PHASE == 1))


@dataclass(frozen=True, eq=False)
class Tracks:
    """The grid's isochrones in one diagram, each as a single-star track and several binary ones.

    ``points`` has the axes (age, metallicity, track, quantity, point); the quantities are absolute magnitude, colour,
    BP - RP and the number of heavier stars. ``shares`` says what part of the binaries lies on each track.
    """

    diagram: Diagram
    log_ages: Floats
    metallicities: Floats
    points: Floats
    shares: Floats

    @staticmethod
    @lru_cache(maxsize=16)
    def of(isochrones: Isochrones, diagram: Diagram, coarse: bool = False, rotation: float = 0.0) -> "Tracks":
        """Built once for each grid. Companions below the first mass ratio add too little light to matter."""
        ratio_edges = np.array([0.6, 1.0] if coarse else [0.45, 0.65, 0.8, 0.91, 1.0])
        ratios = np.r_[0, (ratio_edges[1:] + ratio_edges[:-1]) / 2]
        shares = np.diff(ratio_edges, prepend=MIN_MASS_RATIO) / (1 - MIN_MASS_RATIO)

        def node(log_age: float, metallicity: float) -> Floats:
            isochrone = isochrones.at(log_age, metallicity, rotation)
            # Masses repeat at the helium flash, and each point must find itself again.
            mass = isochrone.initial_mass * (1 + 1e-12 * np.arange(len(isochrone.phase)))
            isochrone = replace(isochrone, initial_mass=mass)
            light = system_magnitudes(isochrone, mass, ratios[:, None] * mass)
            colour, heavier = light[diagram.blue] - light[diagram.red], np.tile(imf_above(mass), (len(ratios), 1))
            quantities = np.stack([light[diagram.magnitude], colour, light[BP] - light[RP], heavier], axis=1)
            return quantities[..., :: 2 if coarse else 1]

        points = np.array([[node(age, z) for z in isochrones.metallicities] for age in isochrones.log_ages])
        return Tracks(diagram, isochrones.log_ages, isochrones.metallicities, points, shares)

    def density(
        self,
        sample: PlacedStars,
        clusters: Floats,
        blur: float = 1.0,
        colours: Floats | None = None,
        floor: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """The density at each star, and the number of stars in each of the sample's bins, on one arbitrary scale.

        The rows of ``clusters`` are log age, distance modulus, A_V, [M/H], differential A_V, binary fraction, and
        two errors of the models: the tint of cool dwarfs and an offset in magnitude. Its columns are the trials.
        ``blur`` multiplies the floors of the errors. Each trial may bring its own ``colours`` of the stars, and its
        own ``floor`` of their error.
        """
        log_age, modulus, a_v, metallicity, differential, binaries, tint, offset = clusters
        age_index = np.interp(log_age, self.log_ages, np.arange(len(self.log_ages)))
        metal_index = np.interp(metallicity, self.metallicities, np.arange(len(self.metallicities)))
        scatter = np.hypot(blur * MAGNITUDE_FLOOR, 5 / np.log(10) * DEPTH_PC / distance_pc(modulus))
        shares = np.outer(binaries, self.shares)
        shares[:, 0] += 1 - binaries
        dust = self._dust(a_v)
        spread = (self._dust(a_v + 0.1) - dust) / 0.1 * differential[:, None, None]
        steps = np.arange(sample.magnitude[0], sample.edges[-1] + 2 * _STEP, _STEP)
        density, brighter = np.zeros((len(a_v), len(sample.bin))), np.zeros((len(a_v), len(sample.edges)))
        errors = np.interp(steps, *sample.colour_errors)
        floor = np.full(len(a_v), self.diagram.floor) if floor is None else floor
        _add_bells(
            self.points,
            np.column_stack([age_index, metal_index, modulus + offset, scatter, tint, blur * floor]),
            shares,
            np.concatenate([dust, spread], axis=1),
            np.r_[self.diagram.blue_limit, self.diagram.cool_error, errors**2],
            sample.magnitude,
            np.tile(sample.colour, (len(a_v), 1)) if colours is None else colours,
            np.searchsorted(sample.magnitude, steps),
            sample.edges,
            density,
            brighter,
        )
        return density, np.diff(brighter, prepend=0)

    def turnoff(self, log_age: float, metallicity: float, a_v: float) -> float:
        """The absolute magnitude, dimmed by dust, at which the main sequence ends."""
        metal = np.argmin(np.abs(self.metallicities - metallicity))
        ends = self.points[:, metal, 0, :, round(self.points.shape[-1] * _DWARF_SHARE) - 1]
        magnitude, _, bp_rp, _ = (np.interp(log_age, self.log_ages, values) for values in ends.T)
        return float(magnitude + extinction(self.diagram.magnitude, bp_rp, a_v))

    def _dust(self, a_v: Floats) -> Floats:
        """Extinction and reddening of each trial as cubics in intrinsic BP - RP, which the law is."""
        magnitude, blue, red = (
            extinction(band, _KNOTS, a_v[:, None])
            for band in (self.diagram.magnitude, self.diagram.blue, self.diagram.red)
        )
        return np.stack([magnitude, blue - red], axis=1) @ _TO_CUBIC


@kernel
def _add_bells(
    points: np.ndarray,
    trials: np.ndarray,
    shares: np.ndarray,
    dust: np.ndarray,
    noise: np.ndarray,
    magnitude: np.ndarray,
    colours: np.ndarray,
    first_star: np.ndarray,
    edges: np.ndarray,
    density: np.ndarray,
    brighter: np.ndarray,
) -> None:
    """Fill ``density`` at the stars and ``brighter``, the stars above each edge. A bell visits only nearby stars."""
    n_ages, n_metals, n_tracks, _, n_points = points.shape
    blue_limit, cool_error, variances = noise[0], noise[1], noise[2:]
    n_dwarfs = round(n_points * _DWARF_SHARE)
    track, seen = np.empty((4, n_points)), np.empty((4, n_points))
    for trial in range(len(trials)):
        age, metal = int(trials[trial, 0]), int(trials[trial, 1])
        older, richer = min(age + 1, n_ages - 1), min(metal + 1, n_metals - 1)
        u, v = trials[trial, 0] - age, trials[trial, 1] - metal
        colour, colour_floor = colours[trial], trials[trial, 5]
        for t in range(n_tracks):
            for q in range(4):
                for k in range(n_points):
                    young = (1 - v) * points[age, metal, t, q, k] + v * points[age, richer, t, q, k]
                    old = (1 - v) * points[older, metal, t, q, k] + v * points[older, richer, t, q, k]
                    track[q, k] = (1 - u) * young + u * old
            for q in range(4):
                c0, c1, c2, c3 = dust[trial, q, 0], dust[trial, q, 1], dust[trial, q, 2], dust[trial, q, 3]
                for k in range(n_points):
                    x = min(max(track[2, k], _BLUEST), _REDDEST)
                    seen[q, k] = c0 + x * (c1 + x * (c2 + x * c3))
            for k in range(n_points):
                seen[0, k] += track[0, k] + trials[trial, 2]
                tint = trials[trial, 4] if k < n_dwarfs else 0.0
                seen[1, k] += track[1, k] + tint * min(max(track[2, k] - COOL_COLOUR, 0.0), 1.5)
                beyond = seen[0, k] + seen[1, k] * (0.33 + 0.08 * seen[1, k]) - blue_limit
                if beyond > -2 and seen[0, k] < edges[-1] + 2:
                    seen[1, k] -= log1p(exp(2.8 * min(beyond, 20.0))) / 2.8
            # Binary tracks are wider, to fill the gaps between them.
            floor = trials[trial, 3] ** 2 + (0.06**2 if t else 0.0)
            for k in range(n_points - 1):
                weight = shares[trial, t] * (track[3, k] - track[3, k + 1])
                m, dm = (seen[0, k + 1] + seen[0, k]) / 2, seen[0, k + 1] - seen[0, k]
                mm = floor + dm * dm / 6 + 0.85 * seen[2, k] ** 2  # 0.85: the bell's variance exceeds its scale
                reach = sqrt(REACH * mm)
                if weight < 1e-9 or m - reach > edges[-1]:
                    continue
                for e in range(len(edges) - 1, -1, -1):
                    z = min((edges[e] - m) / (0.6 * reach), 1.0)
                    if z <= -1:
                        break
                    brighter[trial, e] += weight * (0.5 + z * (15 - z * z * (10 - 3 * z * z)) / 16)
                c, dc = (seen[1, k + 1] + seen[1, k]) / 2, seen[1, k + 1] - seen[1, k]
                error = variances[min(max(int((m - magnitude[0]) / _STEP), 0), len(variances) - 1)]
                cool = cool_error * max(track[2, k] - COOL_COLOUR, 0.0)
                cc = colour_floor**2 + error + cool * cool + dc * dc / 6 + 0.85 * seen[3, k] ** 2
                mc = dm * dc / 6 + 0.85 * seen[2, k] * seen[3, k]
                inverse = 1 / (mm * cc - mc * mc)
                height = weight * sqrt(inverse) / _AREA
                a, b, d = cc * inverse / 10, -mc * inverse / 5, mm * inverse / 10
                low = min(max(int((m - reach - magnitude[0]) / _STEP), 0), len(first_star) - 1)
                high = min(max(int((m + reach - magnitude[0]) / _STEP) + 1, 0), len(first_star) - 1)
                # Unsigned indices spare the test for negative ones, which lets the loop vectorise.
                for i in range(np.uint64(first_star[low]), np.uint64(first_star[high])):
                    y, x = magnitude[i] - m, colour[i] - c
                    bell = 1 / (1 + y * (a * y + b * x) + d * x * x)
                    bell *= bell * bell
                    density[trial, i] += height * max(bell * bell - _RIM, 0.0)
