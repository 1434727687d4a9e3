"""The probability of a trial cluster, given its members' photometry, its parallax and its place in the disc."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from ocsearch.photometry.density import Tracks
from ocsearch.photometry.diagram import Sample
from ocsearch.photometry.parameters import MAX_LOG_AGE, MODULUS_RANGE, Sightline
from ocsearch.stars import Floats

#: The coordinates of a trial. The last four are in units of their priors' widths, and zero at their priors' centres.
AGE, MODULUS, A_V, METALS, DIFFERENTIAL, BINARIES, OUTLIERS = range(7)
MAX_A_V = 25.0
#: How far a real luminosity function strays from the model's between neighbouring bins, in natural logarithms.
COUNT_SCATTER = 0.3


@dataclass(frozen=True, eq=False)
class Posterior:
    """The log posterior as a sum of one term for each star, less half the squares of some residuals.

    A star is compared with the model only within its own magnitude bin. The bins' counts enter loosely, because
    completeness, mass segregation and the membership method all change them.
    """

    tracks: Tracks
    sample: Sample
    sightline: Sightline
    metallicity_scatter: float
    blur: float = 1.0

    @property
    def bounds(self) -> Floats:
        """The lowest and the highest value of each coordinate."""
        ages = self.tracks.log_ages[0], min(self.tracks.log_ages[-1], MAX_LOG_AGE)
        return np.array([ages, MODULUS_RANGE, (0, MAX_A_V), (-20, 20), (-5, 4), (-5, 5), (-5, 5)]).T

    def physical(self, trials: Floats) -> Floats:
        """Rows of log age, distance modulus, A_V, [M/H], differential A_V and binary fraction."""
        log_age, modulus, a_v, metals, differential, binaries, _ = trials.T
        metallicity = self.sightline.disc_metallicity(modulus) + self.metallicity_scatter * metals
        metallicity = np.clip(metallicity, *self.tracks.metallicities[[0, -1]])
        spread = (0.03 + 0.07 * a_v) * np.exp(0.7 * differential)
        return np.array([log_age, modulus, a_v, metallicity, spread, expit(logit(0.4) + 0.8 * binaries)])

    @staticmethod
    def outlier_share(trials: Floats) -> Floats:
        """The share of supposed members that follow no isochrone."""
        return expit(logit(0.04) + trials[..., OUTLIERS])

    def parts(self, trials: Floats) -> tuple[Floats, Floats]:
        """For each trial: every star's log likelihood over the background's, and the residuals."""
        sample = self.sample
        density, counts = self.tracks.density(sample, self.physical(trials), self.blur)
        counts += 1e-7
        on_sequence = np.outer(1 - self.outlier_share(trials), sample.probability)
        stars = np.log1p(on_sequence * (density / (counts[:, sample.bin] * sample.background) - 1))
        residuals = [
            self.sightline.parallax_sigmas(trials[:, MODULUS]),
            _heavy_tailed(trials[:, METALS]),  # globular clusters lie far below the disc's gradient
            trials[:, DIFFERENTIAL:],
            self._count_residuals(counts),
        ]
        return stars, np.column_stack(residuals)

    def __call__(self, trials: Floats) -> Floats:
        """The log posterior of each trial, up to a constant."""
        stars, residuals = self.parts(trials)
        return stars.sum(axis=1) - (residuals**2).sum(axis=1) / 2

    def _count_residuals(self, expected: Floats) -> Floats:
        """Steps in the log ratio of seen to expected stars. Where stars may be missing, a fall costs little."""
        seen = self.sample.counts + 0.5
        steps = np.diff(np.log(seen / expected), axis=1)
        incomplete = self.sample.edges[1:] > self.tracks.diagram.complete
        scatter = np.where(incomplete & (steps < 0), 1.0, COUNT_SCATTER)
        return steps / np.sqrt(1 / seen[1:] + 1 / seen[:-1] + scatter**2)


def _heavy_tailed(z: Floats) -> Floats:
    """The residual whose Gaussian is Student's t of ``z``, with 8 degrees of freedom."""
    return np.sign(z) * np.sqrt(9 * np.log1p(z**2 / 8))
