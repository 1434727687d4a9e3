"""The default isochrone fit: the posterior of age, distance, extinction, metallicity, their spread and binaries."""

from dataclasses import dataclass, replace
from math import nan
from typing import Any

import numpy as np

from ocsearch.core.errors import InputError
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.diagram import DIAGRAMS, select
from ocsearch.photometry.fit.doubts import doubts
from ocsearch.photometry.fit.peaks import find_peaks
from ocsearch.photometry.fit.posterior import MODULUS, Posterior
from ocsearch.photometry.fit.sampling import quantiles, weigh
from ocsearch.photometry.isochrones import Isochrones
from ocsearch.photometry.parameters import Parameters, Sightline, distance_pc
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
        Width in dex of the prior above the disc's gradient; below it, 0.4 times that. Zero fixes [M/H] to the
        gradient, as the recipe of Cui et al. does.
    """

    bands: str = "gaia"
    metallicity_scatter: float = 0.15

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
        sample = select(diagram, members, np.asarray(weights, float), sightline)
        if sample is None:
            return Parameters(flags=("too_few_colours",))
        posterior = Posterior(Tracks.of(isochrones, diagram), sample, sightline, self.metallicity_scatter)
        coarse = Tracks.of(isochrones, diagram, coarse=True)
        trials, shares = weigh(posterior, *find_peaks(posterior, coarse))
        values = self._summarise(posterior.physical(trials)[: len(NAMES)], shares)
        return Parameters(**values, flags=doubts(posterior, coarse, trials, shares))

    def in_infrared(self) -> "LikelihoodFit":
        """The same fit in Ks against J - Ks."""
        return replace(self, bands="2mass")

    def _summarise(self, physical: Floats, shares: Floats) -> dict[str, Any]:
        physical[MODULUS] = distance_pc(physical[MODULUS])
        values = {}
        for name, row in zip(NAMES, physical, strict=True):
            low, values[name], high = quantiles(row, shares, [0.16, 0.5, 0.84]).tolist()
            if name == "metallicity" and (self.metallicity_scatter == 0 or low == high):
                low = high = nan  # assumed, not measured
            values |= {f"{name}_error": (high - low) / 2, f"{name}_p16": low, f"{name}_p84": high}
        return values
