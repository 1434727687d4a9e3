"""Every single star and binary that a fitted cluster can hold, as a cloud of points in its colour-magnitude diagram."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ocsearch.gaia.instrument import measured_bands
from ocsearch.photometry.fitted import as_seen, fitted_isochrone
from ocsearch.photometry.isochrones import G, Isochrones
from ocsearch.photometry.models.synthetic import (
    MIN_MASS_RATIO,
    binary_share,
    imf_above,
    relative_binary_odds,
    system_magnitudes,
)
from ocsearch.photometry.parameters import Parameters
from ocsearch.stars import Floats, Integers, Mask

#: The edges of the bins of mass ratio. The first holds the single stars too, since so light a companion does not show.
RATIO_EDGES = np.array([MIN_MASS_RATIO, 0.3, 0.4, *np.linspace(0.5, 1, 11)])
RATIOS = np.append(0, (RATIO_EDGES[1:-1] + RATIO_EDGES[2:]) / 2)
#: The share of the binaries in each.
RATIO_SHARES = np.diff(RATIO_EDGES) / (1 - MIN_MASS_RATIO)
#: Judgement: points lie this many magnitudes apart, less than a sequence is wide. Colour counts this many times.
SPACING, COLOUR_WEIGHT = 0.04, 4
#: Judgement: a subgiant counts as a giant once it is this much redder than the end of the main sequence.
GIANT_COLOUR = 0.1


@dataclass(frozen=True, eq=False)
class Systems:
    """In order of G. Masses are the primary's, and ``number`` follows Kroupa's mass function for each of `RATIOS`."""

    g_mag: Floats
    colour: Floats
    number: Floats
    initial_mass: Floats
    mass: Floats
    phase: Integers
    is_giant: Mask
    ratio_bin: Integers

    @classmethod
    def of(cls, parameters: Parameters, isochrones: Isochrones, spacing: float = SPACING) -> Self:
        isochrone = fitted_isochrone(parameters, isochrones)
        born, places = isochrone.initial_mass, np.arange(len(isochrone.phase))
        # No star lies on a jump, and the bright giants are too few, and too unsure, to need many points.
        steps = np.hypot(np.diff(isochrone.magnitudes[G]), COLOUR_WEIGHT * np.diff(isochrone.bp_rp))
        along = np.append(0, np.cumsum(steps * (np.diff(born) > 0) / np.where(isochrone.phase[1:] > 2, 2, 1) + 1e-9))
        edges = np.interp(np.linspace(0, along[-1], int(along[-1] / spacing) + 2), along, places)
        middles = (edges[1:] + edges[:-1]) / 2
        primary = np.interp(middles, places, born)
        light = system_magnitudes(isochrone, primary, RATIOS[:, None] * primary)
        seen = as_seen(light, parameters)
        bp, rp = measured_bands(seen[G], seen["bp_rp"])
        reddened = isochrone.bp_rp > isochrone.bp_rp[isochrone.phase == 1][-1] + GIANT_COLOUR
        is_giant = (isochrone.phase > 2) | ((isochrone.phase == 2) & reddened)
        columns = np.broadcast_arrays(
            seen[G],
            bp - rp,
            np.maximum(-np.diff(imf_above(np.interp(edges, places, born))), 0),
            primary,
            np.interp(middles, places, isochrone.mass),
            isochrone.phase[middles.astype(int)],
            is_giant[middles.astype(int)],
            np.arange(len(RATIOS))[:, None],
        )
        order = np.argsort(seen[G], axis=None)
        return cls(*(values.ravel()[order] for values in columns))

    def numbers(self, binary_fraction: float) -> Floats:
        """How many systems each point stands for, where this share of Sun-like stars have a companion."""
        odds, if_single, gained = self._by_pairing
        return if_single + binary_share(binary_fraction, odds) * gained

    @cached_property
    def _by_pairing(self) -> tuple[Floats, Floats, Floats]:
        """Each point's `relative_binary_odds`, its number if no star has a companion, and its gain if all have one."""
        if_single = self.number * (self.ratio_bin == 0)
        return (
            relative_binary_odds(self.initial_mass),
            if_single,
            self.number * RATIO_SHARES[self.ratio_bin] - if_single,
        )

    @cached_property
    def dwarfs(self) -> Integers:
        """The single stars of the main sequence, from the brightest to the faintest."""
        return np.flatnonzero((self.ratio_bin == 0) & (self.phase == 1))

    def dwarf_mass(self, g_mag: Floats) -> Floats:
        """The mass of a single dwarf of each G; the turn-off's for a brighter star."""
        return np.interp(g_mag, self.g_mag[self.dwarfs], self.initial_mass[self.dwarfs])
