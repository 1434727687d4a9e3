"""The colours of a cluster's blue stragglers and white dwarfs, which are too few for a kernel density estimate."""

import numpy as np

from ocsearch.core.quantiles import weighted_quantile
from ocsearch.gaia.instrument import colour_error
from ocsearch.gaia.quality import white_dwarf_colour
from ocsearch.stars import Floats

#: Their shares of the members of their magnitudes. Judgement: round figures for old clusters such as M67.
STRAGGLER_SHARE, WHITE_DWARF_SHARE = 0.1, 0.05
#: Judgement, generous: stragglers are up to this much bluer than the turn-off, and this far above and below it in G.
STRAGGLER_COLOURS, STRAGGLER_MAGS = 0.8, (4.0, 0.5)
#: Judgement: the absolute G of the brightest white dwarfs, and the scatter in colour from their masses and from dust.
BRIGHTEST_WHITE_DWARF, WHITE_DWARF_WIDTH = 9.0, 0.25
#: Judgement: the turn-off's colour is this quantile of the brighter half's, which leaves room for the stragglers; its
#: G is the median of the stars within this much of that colour.
TURN_OFF_QUANTILE, TURN_OFF_COLOURS = 0.15, 0.1


def off_sequence_colours(g_mag: Floats, colour: Floats, probability: Floats, parallax: float) -> tuple[Floats, Floats]:
    """At each star's G, the share of members that are of these kinds; and that times their density at its colour."""

    def quantile(values: Floats, level: float, among: Floats | float = 1.0) -> float:
        return float(weighted_quantile(values, among * (probability**2 + 1e-12), level))

    is_bright = 1.0 * (g_mag <= quantile(g_mag, 0.5))
    blue = quantile(colour, TURN_OFF_QUANTILE, is_bright)
    below = g_mag - quantile(g_mag, 0.5, is_bright * (np.abs(colour - blue) < TURN_OFF_COLOURS))
    stragglers = STRAGGLER_SHARE * ((below > -STRAGGLER_MAGS[0]) & (below < STRAGGLER_MAGS[1]))
    density = stragglers * ((colour < blue) & (colour > blue - STRAGGLER_COLOURS)) / STRAGGLER_COLOURS

    absolute = g_mag + 5 * np.log10(max(parallax, 1e-3)) - 10
    white_dwarfs = WHITE_DWARF_SHARE * (absolute > BRIGHTEST_WHITE_DWARF)
    width = np.hypot(WHITE_DWARF_WIDTH, colour_error(g_mag, colour))
    gaussian = np.exp(-(((colour - white_dwarf_colour(absolute)) / width) ** 2) / 2) / (np.sqrt(2 * np.pi) * width)
    return stragglers + white_dwarfs, density + white_dwarfs * gaussian
