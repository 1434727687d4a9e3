"""The probability of a trial cluster, given its members' photometry, its parallax and its place in the disc."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from ocsearch.photometry.fit.beliefs import (
    A_V,
    AGE,
    DIMENSIONS,
    METAL_UNIT,
    MODULUS,
    OUTLIERS,
    Known,
    metallicities,
    usual_residuals,
)
from ocsearch.photometry.fit.counts import Binned, weighed
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.diagram import PlacedStars
from ocsearch.photometry.parameters import FITTED, Sightline, distance_pc
from ocsearch.photometry.priors import Prior
from ocsearch.sky.frames import unit_vectors
from ocsearch.stars import Floats

#: How far the models' magnitudes may be off as a whole, the law of dust included: 4% in distance.
MODEL_OFFSET = 0.08
#: The usual spread in colour that rotation gives a turn-off.
USUAL_ROTATION = 0.028
#: The prior on the differential A_V is this wide in its logarithm. A wider one lets it absorb field stars.
DIFFERENTIAL_SCATTER = 0.35
#: A list that was cut at the bright end may have been cut anywhere within this many magnitudes.
CUT_RANGE = 8.0


@dataclass(frozen=True, eq=False)
class Posterior:
    """The log posterior as a sum of one term for each star, less half the squares of some residuals.

    A star is compared with the model only within its own magnitude bin. The bins' counts enter loosely, because
    completeness, mass segregation and the membership method all change them. Either the stars that the model has above
    the brightest member count against it, or the members were cut there: the posterior is the sum of both cases.
    """

    tracks: Tracks
    sample: PlacedStars
    sightline: Sightline
    metallicity_scatter: float
    blur: float = 1.0

    @cached_property
    def bounds(self) -> Floats:
        """The lowest and the highest value of each coordinate."""
        *ranges, metals = self.sightline.ranges(self.tracks.log_ages, self.tracks.metallicities)
        metals = metals / METAL_UNIT if self.sightline.priors["metallicity"] else np.array([-50, 20])
        return np.array([*ranges, metals, (-8, 8), *[(-6, 6)] * 5]).T

    def metallicity(self, trials: Floats) -> Floats:
        """Each trial's [M/H], which the isochrones may not reach."""
        return metallicities(np.ascontiguousarray(trials), self.known)

    @cached_property
    def known(self) -> Known:
        line = self.sightline
        parallax = (line.parallax, line.parallax_error) if line.has_parallax else (0.0, np.inf)
        scatter = np.nan if line.priors["metallicity"] else self.metallicity_scatter
        return Known._make(map(float, (*unit_vectors(line.l, line.b), *parallax, scatter)))

    def physical(self, trials: Floats) -> Floats:
        """The trials as `Tracks.density` takes them."""
        log_age, modulus, a_v, _, differential, binaries, _, tint, offset, rotation = trials.T[:DIMENSIONS]
        metallicity = np.clip(self.metallicity(trials), *self.tracks.metallicities[[0, -1]])
        spread = usual_differential_a_v(a_v) * np.exp(DIFFERENTIAL_SCATTER * differential)
        cluster = [log_age, modulus, a_v, metallicity, spread, expit(logit(0.4) + 0.8 * binaries)]
        slack = [self.tracks.diagram.cool_error * tint, MODEL_OFFSET * offset, USUAL_ROTATION * np.exp(0.9 * rotation)]
        return np.array([*cluster, *slack])

    def outlier_shares(self, trials: Floats) -> Floats:
        """For each trial and bin, the share of supposed members that follow no isochrone.

        It is mostly the faint bins that follow the coordinate: their field stars must not make it cheap to disown
        the few bright stars that set the age.
        """
        return expit(logit(0.07) + trials[:, OUTLIERS, None] * self._faintness)

    @cached_property
    def _faintness(self) -> Floats:
        return np.linspace(0.4, 2.0, len(self.sample.counts))

    def expected(self, trials: Floats) -> tuple[Floats, Floats]:
        """For each trial: the model's density at every star, and its stars above the first edge and in every bin."""
        return self.tracks.density(self.sample, self.physical(trials), self.blur)

    def priors(self, trials: Floats) -> list[Floats]:
        """By how many sigmas each trial misses what was known before."""
        residuals = [usual_residuals(np.ascontiguousarray(trials), self.known)]
        if self._gaussians:
            values = trials[:, AGE], distance_pc(trials[:, MODULUS]), trials[:, A_V], self.metallicity(trials)
            residuals += [prior.sigmas(values[index]) for index, prior in self._gaussians.items()]
        return residuals

    @cached_property
    def _gaussians(self) -> dict[int, Prior]:
        """The user's, by their places in `FITTED`."""
        priors = self.sightline.priors
        return {index: priors[name] for index, name in enumerate(FITTED) if priors[name].error}

    def parts(self, trials: Floats) -> tuple[Floats, Floats]:
        """For each trial: every star's log likelihood over the background's, and the residuals."""
        return self.cases(trials)[:2]

    def cases(self, trials: Floats) -> tuple[Floats, Floats, Floats]:
        """`parts` of the likelier case, raised to the sum of both; and the probability that the members were cut."""
        outliers = self.outlier_shares(trials)
        ratios, steps, odds = weighed(*self.expected(trials), outliers, self._binned, self._cut_log_odds)
        return np.log(ratios), np.ascontiguousarray(np.column_stack([*self.priors(trials), steps])), expit(odds)

    @cached_property
    def _binned(self) -> Binned:
        sample, is_incomplete = self.sample, self.sample.edges[2:] > self.tracks.diagram.complete
        return Binned(sample.probability, sample.background, sample.bin, sample.counts + 0.5, is_incomplete)

    @cached_property
    def _cut_log_odds(self) -> float:
        """A cut must also have fallen in the gap above the brightest member, which is like those just below it."""
        gap = max(float(np.ptp(self.sample.magnitude[:5])) / 4, 0.02)
        return float(logit(self.sightline.cut_chance) + np.log(gap / CUT_RANGE))

    def reached(self, trial: Floats) -> Floats:
        """Each star's probability of membership where the isochrone of this trial comes near it, and else zero."""
        density, counts = self.expected(trial[None])
        near = density[0] > 0.1 * (counts[0, 1:] + 1e-9)[self.sample.bin] * self.sample.background
        return near * self.sample.probability

    def __call__(self, trials: Floats) -> Floats:
        """The log posterior of each trial, up to a constant."""
        stars, residuals = self.parts(trials)
        return stars.sum(axis=1) - (residuals**2).sum(axis=1) / 2


def usual_differential_a_v(a_v: Floats) -> Floats:
    """The centre of the prior: the more dust, the more it varies across a cluster."""
    return 0.03 + 0.05 * a_v
