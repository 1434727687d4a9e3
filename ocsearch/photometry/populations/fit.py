"""The likelihood of a kind of population, and the search for its best parameters.

Every kind is given the same freedom to absorb what is not a second burst: blue stragglers, outliers, differential
reddening, extra scatter, and a smooth error of the models in colour.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from math import exp, floor

import numpy as np

from ocsearch.gaia.instrument import band_errors, measured_bands
from ocsearch.photometry.fit.diagram import PlacedStars
from ocsearch.photometry.isochrones import BP, RP, G
from ocsearch.photometry.models.extinction import extinction
from ocsearch.photometry.parameters import MAX_LOG_AGE, Sightline
from ocsearch.photometry.populations.models import AGE_STEP, G_BLUR, Bursts, Sequence
from ocsearch.stars import Floats

#: Places in a vector of parameters. AGE is the older burst's, GAP the younger one's lag in dex and YOUNG its share at
#: birth. SPIN tilts the mix of rotation rates. MODULUS and DUST are changes from the isochrone fit. NOISE scales the
#: photometric errors. From BEND on come the models' errors in colour at evenly spaced G.
AGE, GAP, YOUNG, BINARIES, SPIN, STRAGGLERS, OUTLIERS, MODULUS, DUST, DIFFERENTIAL, SCATTER, NOISE, BEND = range(13)
#: Each one's start, bounds and natural step.
_TABLE = np.array(
    [
        [8.5, 6.3, MAX_LOG_AGE, 0.03],
        [0.0, 0.0, 1.2, 0.03],
        [0.0, 0.0, 1.0, 0.1],
        [0.35, 0.15, 0.9, 0.1],
        [1.0, -1.0, 5.0, 1.0],
        [0.02, 0.0, 0.12, 0.03],
        [0.04, 0.01, 0.5, 0.03],
        [0.0, -1.5, 1.5, 0.05],
        [0.0, -1.5, 1.5, 0.05],
        [0.05, 0.01, 1.5, 0.03],
        [0.015, 0.006, 0.08, 0.005],
        [1.0, 0.7, 3.0, 0.3],
    ]
)
#: Neither of two bursts is younger than 20 Myr. Younger stars are scattered by their discs and by the length of one
#: episode of star formation, and a second burst would be fitted to that, or to field stars.
MIN_BURST_LOG_AGE = 7.3
_BEND_ROW = [0.0, -0.15, 0.15, 0.01]
#: PARSEC follows real main sequences to about this much in colour, and its distances are good to this much in modulus.
_BEND_PRIOR, _MODULUS_SLACK = 0.025, 0.1
_BEND_SPACING = 1.5
#: Each bin in G is scaled to its own stars, which allows for mass segregation and lost members. A model that has less
#: than this share of a bin's stars is not scaled up to explain them.
_LEAST_FILL = 0.15


@dataclass(frozen=True)
class Kind:
    """A kind of population. ``rotation_rates`` has one entry unless its stars rotate."""

    binaries: bool
    composite: bool
    rotation_rates: tuple[float, ...]

    @property
    def name(self) -> str:
        """Its name in Chi et al. 2023."""
        stars = "sbr" if len(self.rotation_rates) > 1 else "bs" if self.binaries else "ss"
        return stars + ("CSP" if self.composite else "SSP")


@dataclass(frozen=True, eq=False)
class Solution:
    """Parameters, and their log likelihood: one term a star, and the prior."""

    values: Floats
    terms: Floats
    prior: float

    @property
    def height(self) -> float:
        """The log of likelihood times prior."""
        return float(self.terms.sum() + self.prior)


@dataclass(frozen=True, eq=False)
class Comparison:
    """The members against synthetic diagrams. ``depth_mag`` is the spread in G that the cluster's depth causes."""

    sample: PlacedStars
    bursts: Bursts
    sightline: Sightline
    depth_mag: float

    @cached_property
    def table(self) -> Floats:
        """Rows of starts, lower bounds, upper bounds and steps, by parameter."""
        table = np.vstack([_TABLE, [_BEND_ROW] * len(self._bends)]).T
        ages = self.bursts.isochrones.log_ages
        table[1:3, AGE] = np.clip(table[1:3, AGE], ages[0], ages[-1])
        table[1, DUST] = max(table[1, DUST], -self.bursts.a_v - 0.1)
        return table

    @cached_property
    def _bends(self) -> Floats:
        """How much each knot of the colour error moves each star."""
        g_mag = self.sample.magnitude
        first, last = np.quantile(g_mag, [0.03, 1])
        knots = np.linspace(first, last + 0.01, 2 + int((last - first) / _BEND_SPACING))
        return np.array([np.interp(g_mag, knots, row) for row in np.eye(len(knots))])

    @cached_property
    def _per_star(self) -> tuple[Floats, Floats, Floats]:
        """How a magnitude of A_V moves each star in G and in colour, and the variance of its colour."""
        g_mag, colour, a_v = self.sample.magnitude, self.sample.colour, self.bursts.a_v
        in_g, in_bp, in_rp = (
            extinction(band, colour - 0.43 * a_v, a_v + 1) - extinction(band, colour - 0.43 * a_v, a_v)
            for band in (G, BP, RP)
        )
        _, bp_error, rp_error = band_errors(g_mag, *measured_bands(g_mag, colour))
        return in_g, in_bp - in_rp, bp_error**2 + rp_error**2

    def _shift(self, values: Floats) -> float:
        """How much fainter the stars are than the models were made."""
        return float(values[MODULUS] + values[DUST] * self._per_star[0].mean())

    def _placed(self, values: Floats) -> Floats:
        """The stars moved onto the models, with their covariances, as `blurred_density` takes them."""
        in_g, in_colour, noise = self._per_star
        patchy = values[DIFFERENTIAL] ** 2
        return np.array(
            [
                self.sample.magnitude - self._shift(values),
                self.sample.colour - values[DUST] * in_colour - values[BEND:] @ self._bends,
                G_BLUR**2 + self.depth_mag**2 + patchy * in_g**2,
                patchy * in_g * in_colour,
                values[SCATTER] ** 2 + values[NOISE] ** 2 * noise + patchy * in_colour**2,
            ]
        )

    def about(self, kind: Kind, centre: Floats) -> Callable[[Floats], Solution]:
        """The likelihood, exact in the population's parameters and to first order about ``centre`` in the others.

        The costly sums over the models are then made once for a whole gradient, or a whole scan in age.
        """
        stars = self._placed(centre)
        expansion = cache(lambda sequence: sequence.density(stars))
        edges = np.append(-np.inf, self.sample.edges)
        totals = cache(lambda sequence, shift, g_variance: sequence.between(edges - shift, g_variance))

        def evaluate(values: Floats) -> Solution:
            mixture, placed, shift = self._mixture(kind, values), self._placed(values), self._shift(values)
            density = np.sum([share * expansion(sequence) for share, sequence in mixture], axis=0)
            density = density[0] + (density[1:] * (placed - stars)).sum(axis=0)
            g_variance = placed[2].mean()
            total = np.sum([share * totals(sequence, shift, g_variance) for share, sequence in mixture], axis=0)
            total = np.maximum(total, _LEAST_FILL * total.sum() * self.sample.counts / self.sample.counts.sum() + 1e-30)
            model = np.maximum(density, 0) / total[self.sample.bin]
            belongs, pulls = (1 - values[OUTLIERS]) * self.sample.probability, self._pulls(values)
            terms = np.log(belongs * model + (1 - belongs) * self.sample.background)
            return Solution(values, terms, -0.5 * float(pulls @ pulls))

        return evaluate

    def _mixture(self, kind: Kind, values: Floats) -> list[tuple[float, Sequence]]:
        """The sequences that make up a population, each with its share."""
        rates = kind.rotation_rates
        spins = [exp(values[SPIN] * (rate - rates[0]) / (rates[-1] - rates[0] or 1)) for rate in rates]
        binaries = values[BINARIES] * kind.binaries
        bursts = [(values[AGE], 1 - values[YOUNG]), (values[AGE] - values[GAP], values[YOUNG])]
        mixture = []
        for log_age, born in bursts[: 1 + kind.composite]:
            node = floor(log_age / AGE_STEP + 1e-9)
            later = log_age / AGE_STEP - node
            for at, share in ((node, born * (1 - later)), (node + 1, born * later)):
                mixture.append((share * values[STRAGGLERS], at, rates[0], "stragglers"))
                for rate, spin in zip(rates, (share * each / sum(spins) for each in spins), strict=True):
                    mixture += [(spin * (1 - binaries), at, rate, "singles"), (spin * binaries, at, rate, "binaries")]
        return [(share, self.bursts.sequence(at, rate, part)) for share, at, rate, part in mixture if share > 1e-9]

    def _pulls(self, values: Floats) -> Floats:
        """The priors, in sigmas: on the models' errors, the distance, and the age of a second burst."""
        miss = 0.0
        if self.sightline.has_parallax:
            parallax = 1000 / self.bursts.distance_pc * 10 ** (-values[MODULUS] / 5)
            error = np.hypot(self.sightline.parallax_error, 0.46 * _MODULUS_SLACK * 1000 / self.bursts.distance_pc)
            miss = (parallax - self.sightline.parallax) / error
        too_young = max(MIN_BURST_LOG_AGE - values[AGE] + values[GAP], 0) if values[GAP] else 0.0
        return np.append(values[BEND:] / _BEND_PRIOR, (miss, too_young / 0.01))

    def climb(self, kind: Kind, start: Floats, low: Floats, high: Floats, rounds: int = 25) -> Solution:
        """The nearest peak, by damped steps that take the curvature from the stars' gradients (Berndt et al. 1974)."""
        steps, start = self.table[3], np.clip(start, low, high)
        local = self.about(kind, start)
        best, damping = local(start), 1.0
        for _ in range(rounds):
            free = np.flatnonzero(high > low)
            nudged = best.values + 1e-3 * np.diag(steps)[free]
            scores = np.array([local(values).terms - best.terms for values in nudged]) / 1e-3
            pulls = self._pulls(best.values)
            slopes = np.array([self._pulls(values) - pulls for values in nudged]) / 1e-3
            gradient, curvature = scores.sum(axis=1) - slopes @ pulls, scores @ scores.T + slopes @ slopes.T
            moving = np.where(gradient > 0, (best.values < high)[free], (best.values > low)[free])
            free, gradient, curvature = free[moving], gradient[moving], curvature[moving][:, moving]
            for _ in range(5):
                trial = best.values.copy()
                trial[free] += steps[free] * np.linalg.solve(curvature + damping * np.eye(len(free)), gradient)
                trial = np.clip(trial, low, high)
                local = self.about(kind, trial)
                if (found := local(trial)).height > best.height:
                    break
                damping = 5 * damping + 0.5
            gain, damping = found.height - best.height, damping / 3
            best = found if gain > 0 else best
            if gain < 0.05:
                break
        return best
