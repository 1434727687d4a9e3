"""The posterior of a model cluster, given its members' photometry, its parallax and its place in the disc."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from ocsearch.photometry.fit import default_priors, nuisance
from ocsearch.photometry.fit.default_priors import (
    A_V,
    AGE,
    BINARIES,
    DIFFERENTIAL,
    GLOBULAR_ODDS,
    METAL_UNIT,
    METALS,
    MODULUS,
    N_PARAMETERS,
    OUTLIERS,
    R_V,
)
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.diagram import PlacedStars
from ocsearch.photometry.fit.likelihood import Binned, likelihood_terms
from ocsearch.photometry.parameters import FITTED, Sightline, distance_pc
from ocsearch.photometry.priors import Prior
from ocsearch.sky.frames import unit_vectors
from ocsearch.stars import Floats

#: Judgement: a list that was cut at the bright end may have been cut anywhere within this many magnitudes. The gap in
#: which the cut fell is like those between so many of the brightest members, and at least this wide.
CUT_RANGE, BRIGHTEST_STARS, MIN_GAP = 8.0, 5, 0.02
#: The bounds of METALS, of DIFFERENTIAL and of each later parameter, so far out in their priors as not to matter.
METALS_BOUNDS, DIFFERENTIAL_BOUNDS, SIX_SIGMAS = (-50, 20), (-5, 4.2), (-6, 6)
#: The default priors that a user's bounds truncate. That of DIFFERENTIAL depends on the other parameters.
_USUAL: dict[int, nuisance.Binaries | nuisance.DustLaw] = {BINARIES: nuisance.Binaries(), R_V: nuisance.DustLaw()}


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
    error_scale: float = 1.0
    #: Judgement: the share of outliers has a logit-normal prior of this median, whose width grows from the brightest
    #: bin to the faintest. Faint field stars must not make it cheap to lose the few bright stars that set the age.
    outlier_median: ClassVar[float] = 0.07
    outlier_scatters: ClassVar[tuple[float, float]] = 0.4, 2.0

    @cached_property
    def bounds(self) -> Floats:
        """The lowest and the highest value of each parameter."""
        *ranges, metals = self.sightline.ranges(self.tracks.log_ages, self.tracks.metallicities)
        metals = metals / METAL_UNIT if self.sightline.priors["metallicity"] else np.array(METALS_BOUNDS)
        return np.array([*ranges, metals, DIFFERENTIAL_BOUNDS, *[SIX_SIGMAS] * (N_PARAMETERS - BINARIES)]).T

    @cached_property
    def _prior_inputs(self) -> default_priors.PriorInputs:
        line = self.sightline
        parallax = (line.parallax, line.parallax_error) if line.has_parallax else (0.0, np.inf)
        scatter = np.nan if line.priors["metallicity"] else self.metallicity_scatter
        return default_priors.PriorInputs._make(map(float, (*unit_vectors(line.l, line.b), *parallax, scatter)))

    def physical(self, vectors: Floats) -> Floats:
        """The parameter vectors as the clusters that `Tracks.density` takes. Their [M/H] may lie beyond the grid."""
        values = self._default_values(vectors)
        for index, name in self._given_nuisances.items():
            usual = _USUAL.get(index) or nuisance.Spread(values[-1])
            values[index] = nuisance.value_under(self.sightline.priors[name], name, usual, vectors[:, index])
        return values[:-1]

    def spread_prior(self, vectors: Floats) -> nuisance.Spread:
        """The default prior on the spread of A_V at each vector's age, distance and A_V."""
        return nuisance.Spread(self._default_values(vectors)[-1])

    def _default_values(self, vectors: Floats) -> Floats:
        diagram, vectors = self.tracks.diagram, np.ascontiguousarray(vectors)
        return nuisance.default_values(vectors, self._prior_inputs, diagram.cool_error, diagram.colour_scale)

    @cached_property
    def _given_nuisances(self) -> dict[int, str]:
        """The names of those that have a prior of the user's, by their places."""
        names = {DIFFERENTIAL: "differential_a_v", BINARIES: "binary_fraction", R_V: "r_v"}
        return {index: name for index, name in names.items() if self.sightline.priors[name]}

    def outlier_shares(self, vectors: Floats) -> Floats:
        """For each vector and bin, the share of supposed members that follow no isochrone."""
        return expit(logit(self.outlier_median) + vectors[:, OUTLIERS, None] * self._outlier_scatters)

    @cached_property
    def _outlier_scatters(self) -> Floats:
        return np.linspace(*self.outlier_scatters, len(self.sample.counts))

    def expected(self, vectors: Floats, clusters: Floats) -> tuple[Floats, Floats]:
        """`Tracks.density` for the vectors, whose `physical` values are ``clusters``."""
        return self.tracks.density(self.sample, clusters, self.error_scale)

    def prior_residuals(self, vectors: Floats, metallicity: Floats) -> list[Floats]:
        """By how many sigmas each vector misses the default priors, and then each of the user's, in columns."""
        residuals = [default_priors.default_residuals(np.ascontiguousarray(vectors), metallicity, self._prior_inputs)]
        if self._gaussians:
            values = vectors[:, AGE], distance_pc(vectors[:, MODULUS]), vectors[:, A_V], metallicity
            residuals += [(values[k][:, None] - prior.value) / prior.error for k, prior in self._gaussians.items()]
        return residuals

    @cached_property
    def _gaussians(self) -> dict[int, Prior]:
        """The user's, by their places in `FITTED`."""
        priors = self.sightline.priors
        return {index: priors[name] for index, name in enumerate(FITTED) if priors[name].error}

    def terms(self, vectors: Floats) -> tuple[Floats, Floats, Floats]:
        """For each vector: the stars' log likelihood ratios, the residuals, and the probability of a bright-end cut."""
        clusters, outliers = self.physical(vectors), self.outlier_shares(vectors)
        priors = self.prior_residuals(vectors, clusters[METALS])
        density, counts = self.expected(vectors, clusters)
        globular = GLOBULAR_ODDS * self.sightline.globular_ratio * default_priors.of_halo_age(clusters[AGE])
        ratios, steps, odds = likelihood_terms(density, counts, outliers, globular, self._binned, self._cut_log_odds)
        return np.log(ratios), np.concatenate([*priors, steps], axis=1), expit(odds)

    @cached_property
    def _binned(self) -> Binned:
        sample, is_incomplete = self.sample, self.sample.edges[2:] > self.tracks.diagram.complete
        return Binned(sample.probability, sample.background, sample.bin, sample.counts + 0.5, is_incomplete)

    @cached_property
    def _cut_log_odds(self) -> float:
        gap = max(float(np.ptp(self.sample.magnitude[:BRIGHTEST_STARS])) / (BRIGHTEST_STARS - 1), MIN_GAP)
        return float(logit(self.sightline.cut_chance) + np.log(gap / CUT_RANGE))

    def __call__(self, vectors: Floats) -> Floats:
        """The log posterior of each parameter vector, up to a constant."""
        stars, residuals, _ = self.terms(vectors)
        return stars.sum(axis=1) - np.vecdot(residuals, residuals) / 2
