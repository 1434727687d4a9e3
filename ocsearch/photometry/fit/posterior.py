"""The probability of a trial cluster, given its members' photometry, its parallax and its place in the disc."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.diagram import PlacedStars
from ocsearch.photometry.parameters import MAX_LOG_AGE, MODULUS_RANGE, Sightline
from ocsearch.stars import Floats

DIMENSIONS = 9
#: The coordinates of a trial. From METALS on they are in units of their priors' widths, and zero at their centres.
AGE, MODULUS, A_V, METALS, DIFFERENTIAL, BINARIES, OUTLIERS, TINT, OFFSET = range(DIMENSIONS)
MAX_A_V = 25.0
#: The prior on [M/H] is narrower below the disc's gradient by this factor. Migration strews metal-rich clusters
#: outwards, whereas a fit far below the gradient is nearly always PARSEC's turn-off failing to match the real one.
NARROWER_BELOW = 0.4
#: Mean and spread of the globular clusters' [M/H].
HALO_METALLICITY, HALO_SCATTER = -1.2, 0.5
#: How far the models' magnitudes may be off as a whole, so that they cannot overrule a precise parallax.
MODEL_OFFSET = 0.04
#: How far a real luminosity function strays from the model's between neighbouring bins, in natural logarithms.
COUNT_SCATTER = 0.4


@dataclass(frozen=True, eq=False)
class Posterior:
    """The log posterior as a sum of one term for each star, less half the squares of some residuals.

    A star is compared with the model only within its own magnitude bin. The bins' counts enter loosely, because
    completeness, mass segregation and the membership method all change them.
    """

    tracks: Tracks
    sample: PlacedStars
    sightline: Sightline
    metallicity_scatter: float
    blur: float = 1.0

    @property
    def bounds(self) -> Floats:
        """The lowest and the highest value of each coordinate."""
        ages = self.tracks.log_ages[0], min(self.tracks.log_ages[-1], MAX_LOG_AGE)
        return np.array([ages, MODULUS_RANGE, (0, MAX_A_V), (-50, 20), (-5, 4), *[(-6, 6)] * 4]).T

    def physical(self, trials: Floats) -> Floats:
        """The trials as `Tracks.density` takes them."""
        log_age, modulus, a_v, metals, differential, binaries, _, tint, offset = trials.T[:DIMENSIONS]
        metallicity = self.sightline.disc_metallicity(modulus) + self.metallicity_scatter * metals
        metallicity = np.clip(metallicity, *self.tracks.metallicities[[0, -1]])
        spread = usual_differential_a_v(a_v) * np.exp(0.7 * differential)
        cluster = [log_age, modulus, a_v, metallicity, spread, expit(logit(0.4) + 0.8 * binaries)]
        return np.array([*cluster, self.tracks.diagram.cool_error * tint, MODEL_OFFSET * offset])

    def outlier_shares(self, trials: Floats) -> Floats:
        """For each trial and bin, the share of supposed members that follow no isochrone.

        It is mostly the faint bins that follow the coordinate: their field stars must not make it cheap to disown
        the few bright stars that set the age.
        """
        return expit(logit(0.03) + np.outer(trials[:, OUTLIERS], np.linspace(0.2, 1, len(self.sample.edges))))

    def expected(self, trials: Floats) -> tuple[Floats, Floats]:
        """For each trial: the model's density at every star, and its stars in every bin."""
        return self.tracks.density(self.sample, self.physical(trials), self.blur)

    def priors(self, trials: Floats) -> list[Floats]:
        """By how many sigmas each trial misses what was known before."""
        parallax = self.sightline.parallax_sigmas(trials[:, MODULUS])
        return [parallax, self._metal_residual(trials), trials[:, DIFFERENTIAL:DIMENSIONS]]

    def parts(self, trials: Floats) -> tuple[Floats, Floats]:
        """For each trial: every star's log likelihood over the background's, and the residuals."""
        sample = self.sample
        density, counts = self.expected(trials)
        counts += 1e-7
        on_sequence = (1 - self.outlier_shares(trials))[:, sample.bin] * sample.probability
        stars = np.log1p(on_sequence * (density / (counts[:, sample.bin] * sample.background) - 1))
        return stars, np.column_stack([*self.priors(trials), _heavy_tailed(self._count_residuals(counts))])

    def on_sequence(self, trial: Floats) -> Floats:
        """For each star, the probability that it lies on the isochrone of this trial and is no outlier."""
        prior = (1 - self.outlier_shares(trial[None]))[0, self.sample.bin] * self.sample.probability
        return 1 - (1 - prior) * np.exp(-self.parts(trial[None])[0][0])

    def __call__(self, trials: Floats) -> Floats:
        """The log posterior of each trial, up to a constant."""
        stars, residuals = self.parts(trials)
        return stars.sum(axis=1) - (residuals**2).sum(axis=1) / 2

    def _metal_residual(self, trials: Floats) -> Floats:
        """The prior on [M/H]: the disc's, or for the oldest ages just as likely the globular clusters'."""
        metals, scatter = trials[:, METALS], self.metallicity_scatter
        if scatter == 0:
            return metals
        disc = -((metals / np.where(metals < 0, NARROWER_BELOW, 1)) ** 2) / 2
        metallicity = self.sightline.disc_metallicity(trials[:, MODULUS]) + scatter * metals
        height = min(scatter * (1 + NARROWER_BELOW) / 2 / HALO_SCATTER, 1)
        halo = np.log(height) - ((metallicity - HALO_METALLICITY) / HALO_SCATTER) ** 2 / 2
        share = expit((trials[:, AGE] - 9.97) / 0.02) / 2
        return np.sqrt(np.abs(2 * np.logaddexp(np.log1p(-share) + disc, np.log(share) + halo)))

    def _count_residuals(self, expected: Floats) -> Floats:
        """Steps in the log ratio of seen to expected stars. Where stars may be missing, a fall costs little."""
        seen = self.sample.counts + 0.5
        steps = np.diff(np.log(seen / expected), axis=1)
        incomplete = self.sample.edges[1:] > self.tracks.diagram.complete
        scatter = np.where(incomplete & (steps < 0), 1.0, COUNT_SCATTER)
        return steps / np.sqrt(1 / seen[1:] + 1 / seen[:-1] + scatter**2)


def usual_differential_a_v(a_v: Floats) -> Floats:
    """The centre of the prior: the more dust, the more it varies across a cluster."""
    return 0.03 + 0.07 * a_v


def _heavy_tailed(z: Floats) -> Floats:
    """The residual whose Gaussian is Student's t of ``z``, with 8 degrees of freedom."""
    return np.sign(z) * np.sqrt(9 * np.log1p(z**2 / 8))
