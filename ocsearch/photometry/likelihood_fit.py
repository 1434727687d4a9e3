"""The default isochrone fit: the posterior of age, distance, extinction, metallicity, their spread and binaries."""

from dataclasses import dataclass, replace
from math import nan
from typing import Any

import numpy as np

from ocsearch.errors import InputError
from ocsearch.photometry.density import Tracks
from ocsearch.photometry.diagram import DIAGRAMS, select
from ocsearch.photometry.extinction import extinction
from ocsearch.photometry.isochrones import Isochrones
from ocsearch.photometry.parameters import Parameters, Sightline, distance_pc
from ocsearch.photometry.posterior import A_V, AGE, DIFFERENTIAL, MAX_A_V, MODULUS, Posterior
from ocsearch.photometry.sampling import DIMENSIONS, climb, weigh
from ocsearch.stars import Floats, Stars

NAMES = ("log_age", "distance_pc", "a_v", "metallicity", "differential_a_v", "binary_fraction")


@dataclass(frozen=True)
class LikelihoodFit:
    """Fit every member's place in the diagram, with the parallax and the disc's metallicity as priors.

    Attributes
    ----------
    bands
        "gaia" for G against BP - RP, or "2mass" for Ks against J - Ks.
    metallicity_scatter
        Width in dex of the prior about the disc's gradient. Zero fixes [M/H] to the gradient, as Cui et al. do.
    """

    bands: str = "gaia"
    metallicity_scatter: float = 0.1

    def __post_init__(self) -> None:
        if self.bands not in DIAGRAMS:
            raise InputError(f"bands is {self.bands!r}: choose one of {', '.join(DIAGRAMS)}")
        if not self.metallicity_scatter >= 0:
            raise InputError(f"metallicity_scatter is {self.metallicity_scatter}: give zero or more")

    def __call__(self, members: Stars, weights: Floats, sightline: Sightline, isochrones: Isochrones) -> Parameters:
        """Fit ``members``, whose membership probabilities are ``weights``."""
        diagram = DIAGRAMS[self.bands]
        if not {diagram.blue, diagram.red} <= set(isochrones.bands):
            return Parameters(flags=("isochrones_lack_bands",))
        if len(isochrones.log_ages) < 2:
            raise InputError("the isochrones have a single age: ask PARSEC for a range of ages")
        sample = select(diagram, members, np.asarray(weights, float), sightline.g_limit)
        if sample is None:
            return Parameters(flags=("too_few_colours",))
        fine = Posterior(Tracks.of(isochrones, diagram), sample, sightline, self.metallicity_scatter)
        coarse = replace(fine, tracks=Tracks.of(isochrones, diagram, True), sample=sample.thinned(100), blur=2.5)
        peaks, heights, covariances = _peaks(coarse, fine)
        trials, shares = weigh(fine, peaks, heights, covariances, rounds=5, size=260)
        values = self._summarise(fine.physical(trials), shares)
        flags = _flags(fine, trials, shares)
        if _parallax_disagrees(fine, peaks[0], heights[0]):
            flags.append("parallax_tension")
        return Parameters(**values, flags=tuple(flags))

    def _summarise(self, physical: Floats, shares: Floats) -> dict[str, Any]:
        physical[MODULUS] = distance_pc(physical[MODULUS])
        values = {}
        for name, row in zip(NAMES, physical, strict=True):
            low, values[name], high = _percentiles(row, shares).tolist()
            if name == "metallicity" and (self.metallicity_scatter == 0 or low == high):
                low = high = nan  # assumed, not measured
            values |= {f"{name}_error": (high - low) / 2, f"{name}_p16": low, f"{name}_p84": high}
        return values


def _percentiles(values: Floats, shares: Floats) -> Floats:
    return np.quantile(values, [0.16, 0.5, 0.84], weights=shares, method="inverted_cdf")


def _peaks(coarse: Posterior, fine: Posterior) -> tuple[Floats, Floats, Floats]:
    """The distinct peaks, highest first: scan a blurred model, climb it, then climb the sharp one."""
    points, heights, _ = climb(coarse, _scan(coarse), iterations=6)
    points, heights, covariances = climb(fine, points[_distinct(points, heights, 0.12, 15)[:6]], iterations=10)
    keep = _distinct(points, heights, 0.05, 9)
    return points[keep], heights[keep], covariances[keep]


def _scan(posterior: Posterior) -> Floats:
    """The best distance and extinction on a grid, for each stretch of ages."""
    low, high = posterior.bounds
    near, far = posterior.sightline.modulus_range(2.5)
    moduli = np.linspace(near, far, 2 * min(int((far - near) / 0.4 + 1), 15) + 1)[1::2]
    ages = np.linspace(low[AGE], high[AGE], 28)
    axes = np.meshgrid(ages, moduli, _extinctions(posterior), indexing="ij")
    trials = np.zeros((axes[0].size, DIMENSIONS))
    trials[:, [AGE, MODULUS, A_V]] = np.stack(axes, axis=-1).reshape(-1, 3)
    trials[:, DIFFERENTIAL] = np.log(0.25 / (0.03 + 0.07 * trials[:, A_V]) + 1) / 0.7 - 0.5  # bridges the grid's steps
    values = (posterior(trials) + trials[:, DIFFERENTIAL] ** 2 / 2).reshape(len(ages) // 2, -1)
    return trials.reshape(*values.shape, DIMENSIONS)[np.arange(len(values)), values.argmax(axis=1)]


def _extinctions(posterior: Posterior) -> Floats:
    """The values of A_V that leave the bluer stars with a colour that stars can have."""
    diagram, a_v = posterior.tracks.diagram, np.linspace(0, MAX_A_V, 100)
    reddening = extinction(diagram.blue, 0.5, a_v) - extinction(diagram.red, 0.5, a_v)
    blue = np.quantile(posterior.sample.colour, 0.15)
    least, most = np.interp([blue - 1.6, blue + 0.35], reddening, a_v)
    return np.linspace(least, most, min(int((most - least) / 0.3) + 2, 16))


def _distinct(points: Floats, heights: Floats, apart: float, depth: float) -> list[int]:
    """The points within ``depth`` of the highest, without those that repeat a higher one."""
    kept: list[int] = []
    places = points[:, [AGE, MODULUS, A_V]] / (apart * np.array([1, 2, 2]))
    for index in np.argsort(-heights, kind="stable"):
        if heights[index] > heights.max() - depth and (np.abs(places[kept] - places[index]).max(axis=1) > 1).all():
            kept.append(int(index))
    return kept


def _parallax_disagrees(posterior: Posterior, peak: Floats, height: float) -> bool:
    """Whether the photometry alone much prefers a distance that the parallax and the models' error rule out."""
    sightline = posterior.sightline
    free = replace(posterior, sightline=replace(sightline, parallax=nan))
    (point,), (free_height,), _ = climb(free, peak[None], iterations=6)
    near, far = sightline.modulus_range(3)
    return bool(free_height - height > 4.5 and not near - 0.25 < point[MODULUS] < far + 0.25)


def _flags(posterior: Posterior, trials: Floats, shares: Floats) -> list[str]:
    low, high = posterior.bounds
    young, age, old = _percentiles(trials[:, AGE], shares)
    doubts = {
        "age_at_grid_edge": young < low[AGE] + 0.1 or old > high[AGE] - 0.05,
        "poor_isochrone_fit": shares @ posterior.outlier_share(trials) > 0.3,
        "fit_not_converged": 1 / (shares**2).sum() < 20,
    }
    return [flag for flag, raised in doubts.items() if raised]
