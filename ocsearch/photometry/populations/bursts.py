"""The isochrone fit's posterior, widened to two bursts of star formation and several rates of rotation.

Every kind of population is given the same freedom to absorb what is not a second burst: blue stragglers, outliers,
differential reddening, extra scatter, and a smooth error of the models in colour.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ocsearch.photometry.fit.default_priors import AGE, BINARIES, N_PARAMETERS, ROTATION
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.posterior import SIX_SIGMAS, Posterior
from ocsearch.stars import Floats

#: The further parameters. AGE is the older burst's, GAP the younger one's lag in dex and YOUNG its share at birth.
#: SPIN tilts the mix of rotation rates. STRAGGLERS is the share of blue stragglers, and SCATTER the floor of
#: the colours' errors. From BEND on come the models' errors in colour at evenly spaced G, in units of their prior.
GAP, YOUNG, SPIN, STRAGGLERS, SCATTER, BEND = range(N_PARAMETERS, N_PARAMETERS + 6)
# The numbers below are judgements.
#: Neither of two bursts is younger than 20 Myr. Younger stars are scattered by their discs and by the length of one
#: episode of star formation, and a second burst would be fitted to that, or to field stars. The limit is this sharp.
MIN_BURST_LOG_AGE, _AGE_WALL = 7.3, 0.01
#: The ranges of GAP, SPIN, STRAGGLERS and SCATTER, and that of BINARIES, which gives fractions from 15% to 90%.
_MAX_GAP, _SPINS, _STRAGGLER_SHARES, _SCATTERS, _BINARIES = 1.2, (-1, 5), (0, 0.12), (0.006, 0.08), (-1.39, 3.52)
#: PARSEC follows real main sequences to about this much in colour, with errors that last for this many magnitudes.
#: Their knots begin at this quantile of G, so that a few giants get none of their own.
_BEND_PRIOR, _BEND_SPACING, _BEND_QUANTILE = 0.025, 1.5, 0.03
#: Blue stragglers are stars of up to twice the turn-off mass: blurred sequences that are younger by these dex.
_STRAGGLER_LAGS, _STRAGGLER_ERROR_SCALE = (0.3, 0.6, 0.9), 4.0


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
    """The posterior of one kind. ``min_age_gap`` and ``min_burst_share`` bound a second burst."""

    kind: Kind
    coarse: Tracks
    min_age_gap: float
    min_burst_share: float
    #: Bright field stars must be as cheap to treat as outliers as faint ones, or they would pass for an older burst.
    outlier_median, outlier_scatters = 0.05, (1.5, 1.5)

    @cached_property
    def bounds(self) -> Floats:
        """The range of each parameter; one that this kind does not have is held still."""
        second = [(self.min_age_gap, _MAX_GAP), (self.min_burst_share, 1 - self.min_burst_share)]
        spin = _SPINS if len(self.kind.tracks) > 1 else (0, 0)
        further = [*(second if self.kind.composite else [(0, 0)] * 2), spin, _STRAGGLER_SHARES, _SCATTERS]
        bounds = np.vstack([super().bounds.T, further, [SIX_SIGMAS] * len(self._bends)])
        bounds[BINARIES] = _BINARIES if self.kind.binaries else 0
        bounds[ROTATION] = bounds[ROTATION, 0]  # rotation is what the kinds are to tell apart
        if self.kind.composite:
            bounds[AGE, 0] = max(bounds[AGE, 0], MIN_BURST_LOG_AGE) + self.min_age_gap
        return bounds.T

    @cached_property
    def _bends(self) -> Floats:
        """How much each knot of the colour error moves each star."""
        g_mag = self.sample.magnitude
        first, last = np.quantile(g_mag, [_BEND_QUANTILE, 1])
        knots = np.linspace(first, last + 0.01, 2 + int((last - first) / _BEND_SPACING))
        return _BEND_PRIOR * np.array([np.interp(g_mag, knots, row) for row in np.eye(len(knots))])

    def expected(self, vectors: Floats, clusters: Floats) -> tuple[Floats, Floats]:
        """The sum over the bursts, their rates of rotation and their blue stragglers."""
        clusters, colours = clusters.copy(), self.sample.colour - vectors[:, BEND:] @ self._bends
        clusters[BINARIES] *= self.kind.binaries
        spins = np.exp(np.outer(np.linspace(0, 1, len(self.kind.tracks)), vectors[:, SPIN]))
        bursts = [(0 * vectors[:, GAP], 1 - vectors[:, YOUNG]), (vectors[:, GAP], vectors[:, YOUNG])]
        sequences = [
            (tracks, lag, born * spin, 1.0)
            for lag, born in bursts[: 1 + self.kind.composite]
            for tracks, spin in zip(self.kind.tracks, spins / spins.sum(axis=0), strict=True)
        ]
        stragglers = vectors[:, STRAGGLERS] / len(_STRAGGLER_LAGS)
        sequences += [
            (self.coarse, vectors[:, GAP] + lag, stragglers, _STRAGGLER_ERROR_SCALE) for lag in _STRAGGLER_LAGS
        ]
        density, counts = np.zeros(colours.shape), np.zeros((len(vectors), len(self.sample.edges)))
        for tracks, lag, share, error_scale in sequences:
            clusters[AGE] = vectors[:, AGE] - lag
            part = tracks.density(self.sample, clusters, error_scale, colours, vectors[:, SCATTER])
            density, counts = density + share[:, None] * part[0], counts + share[:, None] * part[1]
        return density, counts

    def prior_residuals(self, vectors: Floats, metallicity: Floats) -> list[Floats]:
        """Those of the isochrone fit, the models' errors in colour, and the youngest that a second burst may be."""
        too_young = np.maximum(MIN_BURST_LOG_AGE - vectors[:, AGE] + vectors[:, GAP], 0) * self.kind.composite
        return [*super().prior_residuals(vectors, metallicity), vectors[:, BEND:], too_young[:, None] / _AGE_WALL]
