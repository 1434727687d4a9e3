"""The fit of Chi et al. 2023: the isochrone with the least mean squared distance d² from the members."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ocsearch.core.errors import InputError
from ocsearch.core.kernels import kernel
from ocsearch.photometry.fit.diagram import DIAGRAMS
from ocsearch.photometry.isochrones import BP, RP, G, Isochrone, Isochrones
from ocsearch.photometry.likelihood_fit import LikelihoodFit
from ocsearch.photometry.models.synthetic import apparent
from ocsearch.photometry.parameters import (
    FITTED,
    MAX_LOG_AGE,
    MIN_STARS,
    Parameters,
    Sightline,
    distance_pc,
)
from ocsearch.stars import Floats, Stars

#: More stars than this are thinned evenly in magnitude, which leaves the mean d² as it was.
MAX_STARS = 250


class _Solution(NamedTuple):
    d2: float
    log_age: float
    metallicity: float
    modulus: float
    a_v: float


@dataclass(frozen=True)
class NearestFit:
    """Minimise d² over a grid of ages and metal fractions, with distance and A_V free. It gives no errors.

    Having no likelihood, it takes a Gaussian prior as bounds at two errors from its value.

    Attributes
    ----------
    age_step, z_step
        The paper's grid, in dex and in metal fraction Z.
    refit_g
        An unphysical result is fitted again on the members with small errors: those brighter than this, or the
        brighter half if they are fewer.
    """

    age_step: float = 0.03
    z_step: float = 0.002
    refit_g: float = 17.0

    def __post_init__(self) -> None:
        if not (self.age_step > 0 and self.z_step > 0):
            raise InputError(f"age_step is {self.age_step} and z_step is {self.z_step}: both must be above zero")

    def __call__(self, members: Stars, weights: Floats, sightline: Sightline, isochrones: Isochrones) -> Parameters:
        """Fit the ``members`` whose ``weights`` are at least one half; d² counts them equally."""
        stars = diagram_points(members[np.asarray(weights) >= 0.5])
        if len(stars) < MIN_STARS:
            return Parameters(flags=("too_few_colours",))
        flags: tuple[str, ...] = ()
        best = self._search(stars, sightline, isochrones)
        if _unphysical(best, sightline, isochrones):
            precise = max(min(np.count_nonzero(stars[:, 0] < self.refit_g), len(stars) // 2), MIN_STARS)
            best, flags = self._search(stars[:precise], sightline, isochrones), ("refitted",)
        if _unphysical(best, sightline, isochrones):
            return Parameters(flags=(*flags, "unphysical_fit"))
        values = best.log_age, float(distance_pc(best.modulus)), best.a_v, best.metallicity
        priors = sightline.priors
        found: dict[str, Any] = {
            name: priors[name].value if priors[name].fixed else value
            for name, value in zip(FITTED, values, strict=True)
        }
        return Parameters(**found, flags=flags)

    def in_infrared(self) -> LikelihoodFit:
        """The paper has no fit in Ks against J - Ks, so that one is the likelihood fit."""
        return LikelihoodFit().in_infrared()

    def _search(self, stars: Floats, sightline: Sightline, isochrones: Isochrones) -> _Solution:
        """Every fifth age at a few metallicities, then the whole grid around the best of those."""
        ages = np.arange(isochrones.log_ages[0], isochrones.log_ages[-1] + 1e-6, self.age_step).round(6)
        ranges = sightline.ranges(isochrones.log_ages, isochrones.metallicities, sigmas=2)
        ages = _within(ages, ranges[0]) if sightline.priors["log_age"] else ages
        metals = _within(self._metallicities(), ranges[3])
        few = _thin(stars, 80)
        near, far = sightline.modulus_range(2)
        starts = np.array([(m, a) for m in np.linspace(near, far, 7)[1::2] for a in (0.2, 1, 2, 3.5, 6, 10)])
        bounds = ranges[1:3].T
        rough = _slide(few, isochrones, ages[::5], metals[len(metals) // 5 :: max(len(metals) // 3, 1)], starts, bounds)
        close = ages[np.abs(ages - rough.log_age) < 5.5 * self.age_step]
        return _slide(_thin(stars, MAX_STARS), isochrones, close, metals, np.array([rough[3:]]), bounds)

    def _metallicities(self) -> Floats:
        """[M/H] of the paper's metal fractions, with PARSEC's Y = 0.2485 + 1.78 Z and solar Z/X = 0.0207."""
        z = np.arange(self.z_step, 0.0421, self.z_step)
        return np.log10(z / (0.7515 - 2.78 * z) / 0.0207)


def diagram_points(members: Stars) -> Floats:
    """Rows of (G, BP - RP) for the members that have both, brightest first."""
    stars = np.column_stack(DIAGRAMS["gaia"].place(members))
    stars = stars[np.isfinite(stars).all(axis=1)]
    return stars[np.lexsort(stars.T[::-1])]


def mean_squared_distance(stars: Floats, isochrone: Isochrone, modulus: float, a_v: float) -> float:
    """The paper's d² in mag², measured to the curve itself so that it does not depend on the table's sampling."""
    return float(_Curves([isochrone]).measure(stars, np.array([[modulus, a_v]]))[0][0])


def _within(nodes: Floats, limits: Floats) -> Floats:
    """The nodes of a grid that lie within the limits, or else the lower limit alone."""
    inside = nodes[(nodes > limits[0] - 0.005) & (nodes < limits[1] + 0.005)]
    return inside.clip(*limits) if inside.size else limits[:1]


def _thin(stars: Floats, size: int) -> Floats:
    return stars[np.linspace(0, len(stars) - 1, min(size, len(stars))).round().astype(int)]


def _unphysical(solution: _Solution, sightline: Sightline, isochrones: Isochrones) -> bool:
    """At the grid's young edge, older than the universe, or at a distance that the parallax rules out."""
    near, far = sightline.modulus_range(3)
    aged = bool(sightline.priors["log_age"]) or isochrones.log_ages[0] + 1e-6 < solution.log_age < MAX_LOG_AGE
    return not (aged and (sightline.priors["distance_pc"] or near - 0.5 < solution.modulus < far + 0.5))


class _Curves:
    """Several isochrones, each to be placed by its own distance modulus and A_V."""

    def __init__(self, isochrones: list[Isochrone]) -> None:
        self.absolute = {band: np.array([one.magnitudes[band] for one in isochrones]) for band in (G, BP, RP)}
        self.peopled = np.array([np.diff(one.initial_mass) > 0 for one in isochrones], dtype=float)

    def measure(self, stars: Floats, shifts: Floats) -> tuple[Floats, Floats, Floats]:
        """For each curve: d², every star's offset from it, and how the nearest point moves with A_V."""
        seen, dustier = (apparent(self.absolute, distance_pc(shifts[:, :1]), shifts[:, 1:] + a) for a in (0, 0.1))
        offsets, index = np.empty((len(shifts), len(stars), 2)), np.empty((len(shifts), len(stars)), np.int64)
        _nearest(np.ascontiguousarray(stars), seen[G], seen["bp_rp"], self.peopled, offsets, index)
        dust = [np.take_along_axis(dustier[name] - seen[name], index, axis=1) / 0.1 for name in (G, "bp_rp")]
        return (offsets**2).sum(axis=2).mean(axis=1), offsets, np.stack(dust, axis=-1)


def _slide(stars: Floats, grid: Isochrones, ages: Floats, metals: Floats, starts: Floats, bounds: Floats) -> _Solution:
    """The best of the isochrones, each slid by damped Gauss-Newton steps from the best of ``starts``."""
    starts = np.clip(starts, *bounds)
    nodes = [(float(age), float(metallicity)) for age in ages for metallicity in metals]
    curves = _Curves([grid.at(*node) for node in nodes])
    scouts = _thin(stars, 16)
    best = starts[np.argmin([curves.measure(scouts, np.tile(s, (len(nodes), 1)))[0] for s in starts], axis=0)]
    shifts, least, scale = best, np.full(len(nodes), np.inf), np.ones((len(nodes), 1))
    step = np.zeros_like(best)
    for _ in range(6):
        d2, offsets, dust = curves.measure(stars, shifts)
        lengths = np.linalg.norm(offsets, axis=2, keepdims=True)
        normals = offsets / np.maximum(lengths, 1e-9)
        slopes = np.stack([normals[..., 0], (normals * dust).sum(axis=2)], axis=1)
        proposed = np.linalg.solve(slopes @ slopes.mT + 1e-3 * len(stars) * np.eye(2), slopes @ lengths)[..., 0]
        better = (d2 < least)[:, None]
        best, step, least = np.where(better, shifts, best), np.where(better, proposed, step), np.minimum(d2, least)
        scale = np.where(better, 1.0, scale / 3)
        shifts = np.clip(best + scale * step, *bounds)
    winner = int(np.argmin(least))
    return _Solution(float(least[winner]), *nodes[winner], *best[winner].tolist())


@kernel
def _nearest(
    stars: np.ndarray, g: np.ndarray, colour: np.ndarray, peopled: np.ndarray, offsets: np.ndarray, index: np.ndarray
) -> None:
    """Each star's offset from the nearest peopled segment of each curve, and that segment's index."""
    n = len(stars)
    star_g, star_colour, least, along = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for i in range(n):
        star_g[i], star_colour[i] = stars[i, 0], stars[i, 1]
    for curve in range(len(g)):
        for i in range(n):
            least[i] = np.inf
        for k in range(g.shape[1] - 1):
            if not peopled[curve, k]:
                continue
            y0, x0 = g[curve, k], colour[curve, k]
            dy, dx = g[curve, k + 1] - y0, colour[curve, k + 1] - x0
            inverse = 1 / (dy * dy + dx * dx + 1e-12)
            for i in range(n):
                y, x = star_g[i] - y0, star_colour[i] - x0
                t = min(max((y * dy + x * dx) * inverse, 0.0), 1.0)
                squared = (y - t * dy) ** 2 + (x - t * dx) ** 2
                if squared < least[i]:
                    least[i], along[i], index[curve, i] = squared, t, k
        for i in range(n):
            k, t = index[curve, i], along[i]
            offsets[curve, i, 0] = star_g[i] - (1 - t) * g[curve, k] - t * g[curve, k + 1]
            offsets[curve, i, 1] = star_colour[i] - (1 - t) * colour[curve, k] - t * colour[curve, k + 1]
