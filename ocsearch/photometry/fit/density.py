"""The density of a cluster's stars in a colour-magnitude diagram, for many trial clusters at once.

Each short segment of the isochrone, and of its copies for binaries of several mass ratios, is one bell: its weight
comes from the mass function, and its shape from the segment's length, the errors and the differential reddening.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import exp, log1p, sqrt

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.photometry.fit.diagram import Diagram, PlacedStars
from ocsearch.photometry.grids.phases import PHASE
from ocsearch.photometry.isochrones import BP, RP, Isochrones
from ocsearch.photometry.models.extinction import COLOUR_RANGE, MAX_A_V, extinction
from ocsearch.photometry.models.synthetic import MIN_MASS_RATIO, imf_above, system_magnitudes
from ocsearch.photometry.parameters import distance_pc
from ocsearch.stars import Floats

#: Scatter in magnitude that rotation, variability and the models leave.
MAGNITUDE_FLOOR = 0.05
#: Discs, spots and the length of one episode of star formation scatter the stars that are still contracting: by this
#: many magnitudes at the first log age, falling to nothing at the second.
CONTRACTING_SCATTER, CONTRACTING_LOG_AGES = 0.55, (6.6, 7.5)
#: PARSEC's colours drift away from real stars' beyond this intrinsic BP - RP.
COOL_COLOUR = 0.8
#: The models of giants are the less sure the brighter they are: by this much in colour for each magnitude above
#: M = 1, and by 2.5 times as much in magnitude.
GIANT_SLACK = 0.02
#: Rotation reddens and spreads the hot stars within this many magnitudes of the end of the main sequence. The mean
#: reddening is this multiple of the spread. An isochrone through their middle would be 0.1 dex too old.
ROTATION_DEPTH, ROTATION_SHIFT = 4.0, 1.3
#: Depth of a cluster along the line of sight, which matters within 200 pc.
DEPTH_PC = 3.0
#: The bell is Student's t with 10 degrees of freedom, lowered so that it reaches zero at this chi².
REACH = 20.0
_RIM = (1 + REACH / 10) ** -6
_AREA = 2 * np.pi * (1 - (1 + REACH / 10) ** -5 - _RIM * REACH / 2)
_BLUEST, _REDDEST = COLOUR_RANGE
_KNOTS = np.linspace(*COLOUR_RANGE, 4)
_TO_CUBIC = np.linalg.inv(np.vander(_KNOTS, increasing=True)).T
_DUST_STEP = 0.1
_DWARF_SHARE = float(np.mean(PHASE == 1))
#: The quantities of a track's points; what the kernel is told of a trial; and the rows of its bells.
MAGNITUDE, COLOUR, BP_RP, HEAVIER = range(4)
_AGE, _METALS, _MODULUS, _SCATTER, _CONTRACTING, _TINT, _FLOOR, _ROTATION = range(8)
_M, _C, _WEIGHT, _REACH, _HEIGHT, _YY, _XY, _XX = range(8)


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
        """The density at each star, and the number of stars above the sample's first edge and in each of its bins.

        Both are for each star that was born above 0.5 solar masses. The rows of ``clusters`` are log age, distance
        modulus, A_V, [M/H], differential A_V, binary fraction, and three errors of the models: the tint of cool dwarfs,
        an offset in magnitude, and the spread in colour from rotation. Its columns are the trials. ``blur`` multiplies
        the floors of the errors. Each trial may bring its own ``colours`` of the stars, and its own ``floor`` of their
        error.
        """
        log_age, modulus, a_v, metallicity, differential, binaries, tint, offset, rotation = clusters
        trials = np.empty((len(a_v), 8))
        trials[:, _AGE] = np.interp(log_age, self.log_ages, np.arange(len(self.log_ages)))
        trials[:, _METALS] = np.interp(metallicity, self.metallicities, np.arange(len(self.metallicities)))
        trials[:, _SCATTER] = np.hypot(blur * MAGNITUDE_FLOOR, 5 / np.log(10) * DEPTH_PC / distance_pc(modulus))
        trials[:, _CONTRACTING] = np.interp(log_age, CONTRACTING_LOG_AGES, (CONTRACTING_SCATTER, 0))
        trials[:, _FLOOR] = blur * (self.diagram.floor if floor is None else floor)
        trials[:, _MODULUS], trials[:, _TINT], trials[:, _ROTATION] = modulus + offset, tint, rotation
        shares = binaries[:, None] * self.shares
        shares[:, 0] += 1 - binaries
        node = np.minimum(a_v / _DUST_STEP, len(self._dust) - 1).astype(int)
        dust = self._dust[node]
        dust[:, :2] += dust[:, 2:] * (a_v - _DUST_STEP * node)[:, None, None]
        dust[:, 2:] *= differential[:, None, None]
        colours = sample.colour[None] if colours is None else colours
        stars = sample.magnitude, colours, *sample.lookup, sample.edges
        return _bells(self.points, trials, shares, dust, (self.diagram.blue_limit, self.diagram.cool_error), stars)

    def turnoff(self, metallicity: float, a_v: float) -> Floats:
        """At each of `log_ages`, the absolute magnitude, dimmed by dust, at which the main sequence ends."""
        metal = np.argmin(np.abs(self.metallicities - metallicity))
        ends = self.points[:, metal, 0, :, round(self.points.shape[-1] * _DWARF_SHARE) - 1]
        return ends[:, MAGNITUDE] + extinction(self.diagram.magnitude, ends[:, BP_RP], a_v)

    def lost(self, a_v: float) -> float:
        """The magnitudes that a hot star loses behind this much dust."""
        return float(extinction(self.diagram.magnitude, 0.0, a_v))

    @cached_property
    def _dust(self) -> Floats:
        """At steps of A_V: extinction, reddening and the slopes of both, as cubics in BP - RP, which the law is."""
        a_v, diagram = np.arange(0, MAX_A_V + 1, _DUST_STEP)[:, None], self.diagram
        lost, blue, red = (extinction(band, _KNOTS, a_v) for band in (diagram.magnitude, diagram.blue, diagram.red))
        cubics = np.stack([lost, blue - red], axis=1) @ _TO_CUBIC
        return np.concatenate([cubics[:-1], np.diff(cubics, axis=0) / _DUST_STEP], axis=1)


@kernel
def _beyond(z: float) -> float:
    """The share of the curve (1 - z²)², which runs from -1 to 1, that lies beyond z."""
    return 0.5 - z * (15 - z * z * (10 - 3 * z * z)) / 16


@kernel
def _bells(
    points: Floats, trials: Floats, shares: Floats, dust: Floats, instrument: tuple[float, float], stars: tuple
) -> tuple[Floats, Floats]:
    """Sum w / sqrt(det S) (1 + d' S⁻¹ d / 10)⁻⁶ over the segments, at each star's offset d; and the w in each bin.

    A segment's covariance S is its own length, the floors, the colours' errors and its differential reddening.
    """
    magnitude, colours, step, first_star, variances, edges = stars
    blue_limit, cool_error = instrument
    n_ages, n_metals, n_tracks, _, n_points = points.shape
    n_dwarfs, last = round(n_points * _DWARF_SHARE), len(first_star) - 1
    densities, counts = np.zeros((len(trials), len(magnitude))), np.zeros((len(trials), len(edges) + 1))
    track, seen, bells = np.empty((4, n_points)), np.empty((4, n_points)), np.empty((8, n_points))
    spun = np.empty(n_points)
    for index in range(len(trials)):
        trial, colour, density, count = trials[index], colours[index % len(colours)], densities[index], counts[index]
        age, metal = int(trial[_AGE]), int(trial[_METALS])
        older, richer = min(age + 1, n_ages - 1), min(metal + 1, n_metals - 1)
        u, v = trial[_AGE] - age, trial[_METALS] - metal
        for t in range(n_tracks):
            for q in range(4):
                for k in range(n_points):
                    young = (1 - v) * points[age, metal, t, q, k] + v * points[age, richer, t, q, k]
                    old = (1 - v) * points[older, metal, t, q, k] + v * points[older, richer, t, q, k]
                    track[q, k] = (1 - u) * young + u * old
            # The rows of seen: magnitude, colour, and how far the differential reddening moves each.
            for q in range(4):
                c0, c1, c2, c3 = dust[index, q, 0], dust[index, q, 1], dust[index, q, 2], dust[index, q, 3]
                for k in range(n_points):
                    x = min(max(track[BP_RP, k], _BLUEST), _REDDEST)
                    seen[q, k] = c0 + x * (c1 + x * (c2 + x * c3))
            modulus, tint, contracting, share = trial[_MODULUS], trial[_TINT], trial[_CONTRACTING], shares[index, t]
            for k in range(n_points):
                seen[0, k] += track[MAGNITUDE, k] + modulus
                seen[1, k] += track[COLOUR, k] + (k < n_dwarfs) * tint * min(max(track[BP_RP, k] - COOL_COLOUR, 0), 1.5)
            end, rotation = track[MAGNITUDE, n_dwarfs - 1], trial[_ROTATION]
            for k in range(n_points):
                hot = min(max((0.6 - track[BP_RP, k]) * 5, 0.0), 1.0) * min(max((track[BP_RP, k] + 0.35) * 4, 0.0), 1.0)
                spun[k] = rotation * hot * min(max(1 - (track[MAGNITUDE, k] - end) / ROTATION_DEPTH, 0.0), 1.0)
                seen[1, k] += ROTATION_SHIFT * spun[k]
            for k in range(n_points):
                beyond = seen[0, k] + seen[1, k] * (0.33 + 0.08 * seen[1, k]) - blue_limit
                if beyond > -2 and seen[0, k] < edges[-1] + 1:  # no fitted star is shifted by more than the cap
                    seen[1, k] -= log1p(exp(2.8 * min(beyond, 0.7))) / 2.8
                bells[_XX, k] = variances[min(max(int((seen[0, k] - magnitude[0]) / step), 0), last)]
            # Binary tracks are wider, to fill the gaps between them. 0.85: the bell's variance exceeds its scale.
            floor, colour_floor = trial[_SCATTER] ** 2 + (0.06**2 if t else 0.0), trial[_FLOOR] ** 2
            for k in range(n_points - 1):
                dm, dc = seen[0, k + 1] - seen[0, k], seen[1, k + 1] - seen[1, k]
                cool = cool_error * max(track[BP_RP, k] - COOL_COLOUR, 0.0)
                unsettled = (k < n_dwarfs) * contracting * min(max(2 * track[BP_RP, k], 0.0), 1.0)
                giant = (k >= n_dwarfs) * GIANT_SLACK * min(max(1 - track[MAGNITUDE, k], 0.0), 6.0)
                mm = floor + unsettled * unsettled + 6 * giant * giant + dm * dm / 6 + 0.85 * seen[2, k] ** 2
                cc = (
                    colour_floor
                    + bells[_XX, k]
                    + cool * cool
                    + giant * giant
                    + spun[k] ** 2
                    + dc * dc / 6
                    + 0.85 * seen[3, k] ** 2
                )
                mc = dm * dc / 6 + 0.85 * seen[2, k] * seen[3, k]
                inverse, weight = 1 / (mm * cc - mc * mc), share * (track[HEAVIER, k] - track[HEAVIER, k + 1])
                bells[_M, k], bells[_C, k] = seen[0, k] + dm / 2, seen[1, k] + dc / 2
                bells[_WEIGHT, k], bells[_REACH, k] = weight, sqrt(REACH * mm)
                bells[_HEIGHT, k] = weight * sqrt(inverse) / _AREA
                bells[_YY, k], bells[_XY, k], bells[_XX, k] = cc * inverse / 10, -mc * inverse / 5, mm * inverse / 10
            e = 0
            for k in range(n_points - 1):
                m, c, weight, reach = bells[_M, k], bells[_C, k], bells[_WEIGHT, k], bells[_REACH, k]
                if weight < 1e-9 or m - reach > edges[-1]:
                    continue
                # Its weight goes to the first bin that it reaches, and what lies beyond each edge to the next.
                while e > 0 and edges[e - 1] > m - reach:
                    e -= 1
                while e < len(edges) and edges[e] <= m - reach:
                    e += 1
                count[e] += weight
                while e < len(edges) and edges[e] < m + reach:
                    # A core and wings. A bin must count every bell that can reach its stars, or one would come free.
                    z = (edges[e] - m) / reach
                    passed = weight * (0.85 * _beyond(min(max(z / 0.55, -1.0), 1.0)) + 0.15 * _beyond(z))
                    count[e] -= passed
                    count[e + 1] += passed
                    e += 1
                low = min(max(int((m - reach - magnitude[0]) / step), 0), last)
                high = min(max(int((m + reach - magnitude[0]) / step) + 1, 0), last)
                height, yy, xy, xx = bells[_HEIGHT, k], bells[_YY, k], bells[_XY, k], bells[_XX, k]
                # Unsigned indices spare the test for negative ones, which lets the loop vectorise.
                for i in range(np.uint64(first_star[low]), np.uint64(first_star[high])):
                    y, x = magnitude[i] - m, colour[i] - c
                    bell = 1 / (1 + y * (yy * y + xy * x) + xx * x * x)
                    bell *= bell * bell
                    density[i] += height * max(bell * bell - _RIM, 0.0)
    return densities, counts[:, :-1]
