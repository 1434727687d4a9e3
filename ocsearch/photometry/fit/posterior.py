"""The probability of a trial cluster, given its members' photometry, its parallax and its place in the disc."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from ocsearch.photometry.fit.counts import Binned, heavy_tailed, weighed
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.diagram import PlacedStars
from ocsearch.photometry.parameters import FITTED, Sightline, distance_pc
from ocsearch.stars import Floats

DIMENSIONS = 10
#: The coordinates of a trial. From METALS on they are in units of their priors' widths, and zero at their centres.
AGE, MODULUS, A_V, METALS, DIFFERENTIAL, BINARIES, OUTLIERS, TINT, OFFSET, ROTATION = range(DIMENSIONS)
#: The prior on [M/H] is narrower below the disc's gradient by this factor. Migration strews metal-rich clusters
#: outwards, whereas a fit far below the gradient is nearly always PARSEC's turn-off failing to match the real one.
NARROWER_BELOW = 0.2
#: Only old clusters, born farther in, are much richer than the Sun: at these log ages, [M/H] seldom exceeds these.
RICH_LOG_AGES, RICH_METALLICITIES, RICH_SCATTER = (8.5, 9.3), (0.1, 0.3), 0.05
#: Mean and spread of the globular clusters' [M/H].
HALO_METALLICITY, HALO_SCATTER = -1.2, 0.5
#: How far the models' magnitudes may be off as a whole, the law of dust included: 4% in distance.
MODEL_OFFSET = 0.08
#: The usual spread in colour that rotation gives a turn-off.
USUAL_ROTATION = 0.028
#: The prior on the differential A_V is this wide in its logarithm. A wider one lets it absorb field stars.
DIFFERENTIAL_SCATTER = 0.35
#: A list that was cut at the bright end may have been cut anywhere within this many magnitudes.
CUT_RANGE = 8.0
#: The unit of the coordinate METALS under a user's own prior.
_METAL_UNIT = 0.1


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
        metals = metals / _METAL_UNIT if self.sightline.priors["metallicity"] else np.array([-50, 20])
        return np.array([*ranges, metals, (-8, 8), *[(-6, 6)] * 5]).T

    def metallicity(self, trials: Floats) -> Floats:
        """Each trial's [M/H], which the isochrones may not reach."""
        if self.sightline.priors["metallicity"]:
            return _METAL_UNIT * trials[:, METALS]
        if self.metallicity_scatter == 0:
            return self.sightline.disc_metallicity(trials[:, MODULUS])
        usual = self.sightline.disc_metallicity(trials[:, MODULUS], trials[:, AGE])
        return usual + self.metallicity_scatter * trials[:, METALS]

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
        sightline, log_age, modulus, a_v = self.sightline, *trials.T[:3]
        metallicity = self.metallicity(trials)
        values = zip(FITTED, (log_age, distance_pc(modulus), a_v, metallicity), strict=True)
        return [
            sightline.parallax_sigmas(modulus),
            self._metal_residual(trials, metallicity),
            # Clusters dissolve, and the youngest are hidden in their clouds.
            np.maximum(log_age - 9.0, 0) / 0.5 + np.maximum(6.8 - log_age, 0) / 0.3,
            heavy_tailed(2 * a_v / sightline.dusty_a_v(modulus)),
            trials[:, DIFFERENTIAL:DIMENSIONS],
            np.maximum(metallicity - np.interp(log_age, RICH_LOG_AGES, RICH_METALLICITIES), 0) / RICH_SCATTER,
            *(sightline.priors[name].sigmas(value) for name, value in values if sightline.priors[name].error),
        ]

    def parts(self, trials: Floats) -> tuple[Floats, Floats]:
        """For each trial: every star's log likelihood over the background's, and the residuals."""
        return self.cases(trials)[:2]

    def cases(self, trials: Floats) -> tuple[Floats, Floats, Floats]:
        """`parts` of the likelier case, raised to the sum of both; and the probability that the members were cut."""
        sample, (density, counts) = self.sample, self.expected(trials)
        is_incomplete = sample.edges[2:] > self.tracks.diagram.complete
        seen = Binned(sample.probability, sample.background, sample.bin, sample.counts + 0.5, is_incomplete)
        ratios, steps, odds = weighed(density, counts, self.outlier_shares(trials), seen, self._cut_log_odds)
        return np.log(ratios), np.column_stack([*self.priors(trials), steps]), expit(odds)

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

    def _metal_residual(self, trials: Floats, metallicity: Floats) -> Floats:
        """The prior on [M/H]: the disc's, or for the oldest ages just as likely the globular clusters'."""
        metals, scatter = trials[:, METALS], self.metallicity_scatter
        if self.sightline.priors["metallicity"]:
            return 0 * metals
        if scatter == 0:
            return metals
        disc = -((metals / np.where(metals < 0, NARROWER_BELOW, 1)) ** 2) / 2
        height = min(scatter * (1 + NARROWER_BELOW) / 2 / HALO_SCATTER, 1)
        halo = np.log(height) - ((metallicity - HALO_METALLICITY) / HALO_SCATTER) ** 2 / 2
        share = expit((trials[:, AGE] - 9.97) / 0.02) / 2
        return np.sqrt(np.abs(2 * np.logaddexp(np.log1p(-share) + disc, np.log(share) + halo)))


def usual_differential_a_v(a_v: Floats) -> Floats:
    """The centre of the prior: the more dust, the more it varies across a cluster."""
    return 0.03 + 0.05 * a_v
