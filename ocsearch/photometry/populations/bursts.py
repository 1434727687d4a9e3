"""The isochrone fit's posterior, widened to two bursts of star formation and several rates of rotation.

Every kind of population is given the same freedom to absorb what is not a second burst: blue stragglers, outliers,
differential reddening, extra scatter, and a smooth error of the models in colour.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from ocsearch.photometry.fit.beliefs import AGE, BINARIES, DIMENSIONS, OUTLIERS, ROTATION
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.posterior import Posterior
from ocsearch.stars import Floats

#: The further coordinates. AGE is the older burst's, GAP the younger one's lag in dex and YOUNG its share at birth.
#: SPIN tilts the mix of rotation rates. STRAGGLERS is the share of stars that look reborn, and SCATTER the floor of
#: the colours' errors. From BEND on come the models' errors in colour at evenly spaced G, in units of their prior.
GAP, YOUNG, SPIN, STRAGGLERS, SCATTER, BEND = range(DIMENSIONS, DIMENSIONS + 6)
#: Neither of two bursts is younger than 20 Myr. Younger stars are scattered by their discs and by the length of one
#: episode of star formation, and a second burst would be fitted to that, or to field stars.
MIN_BURST_LOG_AGE = 7.3
#: PARSEC follows real main sequences to about this much in colour, with errors that last for this many magnitudes.
_BEND_PRIOR, _BEND_SPACING = 0.025, 1.5
#: Blue stragglers are stars of up to twice the turn-off mass: blurred sequences that are younger by these dex.
_STRAGGLER_LAGS, _STRAGGLER_BLUR = (0.3, 0.6, 0.9), 4.0


@dataclass(frozen=True)
class Kind:
    """A kind of population. ``tracks`` has one entry for each rate of rotation."""

    binaries: bool
    composite: bool
    tracks: tuple[Tracks, ...]

    @property
    def name(self) -> str:
        """Its name in Chi et al. 2023."""
        stars = "sbr" if len(self.tracks) > 1 else "bs" if self.binaries else "ss"
        return stars + ("CSP" if self.composite else "SSP")


@dataclass(frozen=True, eq=False, kw_only=True)
class Bursts(Posterior):
    """The posterior of one kind. The last two attributes bound a second burst."""

    kind: Kind
    coarse: Tracks
    min_age_gap: float
    min_burst_share: float

    @cached_property
    def bounds(self) -> Floats:
        """The range of each coordinate; one that this kind does not have is held still."""
        second = [(self.min_age_gap, 1.2), (self.min_burst_share, 1 - self.min_burst_share)]
        spin = (-1, 5) if len(self.kind.tracks) > 1 else (0, 0)
        further = [*(second if self.kind.composite else [(0, 0)] * 2), spin, (0, 0.12), (0.006, 0.08)]
        bounds = np.vstack([super().bounds.T, further, [(-6, 6)] * len(self._bends)])
        bounds[BINARIES] = (-1.66, 3.25) if self.kind.binaries else 0
        bounds[ROTATION] = bounds[ROTATION, 0]  # rotation is what the kinds are to tell apart
        if self.kind.composite:
            bounds[AGE, 0] = max(bounds[AGE, 0], MIN_BURST_LOG_AGE) + self.min_age_gap
        return bounds.T

    @cached_property
    def _bends(self) -> Floats:
        """How much each knot of the colour error moves each star."""
        g_mag = self.sample.magnitude
        first, last = np.quantile(g_mag, [0.03, 1])
        knots = np.linspace(first, last + 0.01, 2 + int((last - first) / _BEND_SPACING))
        return _BEND_PRIOR * np.array([np.interp(g_mag, knots, row) for row in np.eye(len(knots))])

    def outlier_shares(self, trials: Floats) -> Floats:
        """The same in every bin: bright field stars must be cheap to disown, or they would pass for an older burst."""
        return expit(logit(0.05) + np.outer(trials[:, OUTLIERS], np.full(len(self.sample.counts), 1.5)))

    def expected(self, trials: Floats) -> tuple[Floats, Floats]:
        """The sum over the bursts, their rates of rotation and their blue stragglers."""
        clusters, colours = self.physical(trials), self.sample.colour - trials[:, BEND:] @ self._bends
        clusters[BINARIES] *= self.kind.binaries
        spins = np.exp(np.outer(np.linspace(0, 1, len(self.kind.tracks)), trials[:, SPIN]))
        bursts = [(0 * trials[:, GAP], 1 - trials[:, YOUNG]), (trials[:, GAP], trials[:, YOUNG])]
        sequences = [
            (tracks, lag, born * spin, 1.0)
            for lag, born in bursts[: 1 + self.kind.composite]
            for tracks, spin in zip(self.kind.tracks, spins / spins.sum(axis=0), strict=True)
        ]
        reborn = trials[:, STRAGGLERS] / len(_STRAGGLER_LAGS)
        sequences += [(self.coarse, trials[:, GAP] + lag, reborn, _STRAGGLER_BLUR) for lag in _STRAGGLER_LAGS]
        density, counts = np.zeros(colours.shape), np.zeros((len(trials), len(self.sample.edges)))
        for tracks, lag, share, blur in sequences:
            clusters[AGE] = trials[:, AGE] - lag
            part = tracks.density(self.sample, clusters, blur, colours, trials[:, SCATTER])
            density, counts = density + share[:, None] * part[0], counts + share[:, None] * part[1]
        return density, counts

    def priors(self, trials: Floats) -> list[Floats]:
        """Those of the isochrone fit, the models' errors in colour, and the youngest that a second burst may be."""
        too_young = np.maximum(MIN_BURST_LOG_AGE - trials[:, AGE] + trials[:, GAP], 0) * self.kind.composite
        return [*super().priors(trials), trials[:, BEND:], too_young / 0.01]
