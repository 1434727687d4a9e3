"""The colour-magnitude diagrams that can be fitted, and the members placed in one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ocsearch.core.kernels import for_kernels_too
from ocsearch.core.quantiles import median, quantile
from ocsearch.gaia.instrument import BP_FLOOR, colour_error
from ocsearch.photometry.isochrones import BP, KS, RP, G, J
from ocsearch.photometry.parameters import MIN_FITTED_STARS, Sightline
from ocsearch.stars import Floats, Integers, Stars, column


@dataclass(frozen=True)
class Diagram:
    """A magnitude against a colour, with a model of the colour's error, since star tables carry none."""

    magnitude: str
    blue: str
    red: str
    #: The instrument's error at a magnitude and a colour, and what is added to it in quadrature.
    error: Callable[[Floats, Floats], Floats]
    floor: float
    #: Beyond the first `blue_magnitude` a colour says more of the instrument than of the star. The second is its floor.
    faint: float
    blue_limit: float
    #: How far the models' colours may be off, for each magnitude by which a star is redder than the Sun. It is what
    #: old, near clusters show; any more, and it would pass for a pre-main sequence.
    cool_error: float
    #: Down to this magnitude, members are not lost for being faint.
    complete: float
    #: That of a star of 0.35 solar masses, below which the models are too poor to be fitted.
    faintest_absolute: float
    #: A change of temperature moves this colour by about so much, for each magnitude in BP - RP.
    colour_scale: float = 1.0

    def place(self, stars: Stars) -> tuple[Floats, Floats]:
        """Each star's magnitude and colour, NaN where it has none."""
        colour = column(stars, self.blue) - column(stars, self.red)
        if self.blue == BP:
            colour = np.where(np.isnan(colour), column(stars, "bp_rp"), colour)
        return column(stars, self.magnitude), colour


#: BP - G is about a c + b c² at the colour c: a rough fit to the stellar locus, which 2MASS's J - Ks borrows.
_BLUE_A, _BLUE_B = 0.33, 0.08
#: Judgement: the error of J - Ks is a exp(b min(m - c, d)) at the blue magnitude m, in round figures for 2MASS.
_2MASS_ERROR = 0.077, 0.75, 15, 1.5


@for_kernels_too
def blue_magnitude(magnitude: Any, colour: Any) -> Any:
    return magnitude + colour * (_BLUE_A + _BLUE_B * colour)


def _error_in_2mass(ks: Floats, j_ks: Floats) -> Floats:
    a, b, c, d = _2MASS_ERROR
    return a * np.exp(b * np.minimum(blue_magnitude(ks, j_ks) - c, d))


#: The floors and the limits are judgements, in round figures for each survey.
DIAGRAMS = {
    "gaia": Diagram(G, BP, RP, colour_error, 0.015, 21.0, BP_FLOOR, 0.035, complete=17.5, faintest_absolute=10.5),
    "2mass": Diagram(KS, J, KS, _error_in_2mass, 0.03, 15.7, np.inf, 0.02, 13.5, 6.5, colour_scale=0.4),
}
#: Judgement: stars less likely than this add time and no information.
MIN_PROBABILITY = 0.2
#: Judgement: faint stars are kept until there are the first. More than the second sharpen the fit beyond its models.
MIN_SAMPLE, MAX_SAMPLE = 40, 300
#: Judgement: the bins are this wide, too narrow for incompleteness to change much within one. The open bin holds the
#: larger number of the brightest members, or as few as the smaller if the rest may be incomplete.
BIN_WIDTH, OPEN_BIN_STARS = 0.75, (10, 30)
#: The background is a sum of Student-t kernels (4 degrees of freedom) of this width, at these quantiles of a bin's
#: colours. Judgement: a broader one would leave the field's main sequence to the isochrone, which would be too old.
BACKGROUND_WIDTH, BACKGROUND_QUANTILES = 0.1, np.linspace(0.05, 0.95, 10)
#: Judgement: a cluster is more crowded than the usual field, and its colours scatter more by this factor.
CROWDING = 1.3
#: Judgements, finer than a sequence is wide: the colour errors are found at this many magnitudes and tabulated in this
#: step, and the bins end this far beyond the brightest and the faintest star.
ERROR_LEVELS, LOOKUP_STEP, END_MARGINS = 30, 0.02, (0.02, 0.01)
#: Judgement: in the open bin the background thins out over at least this many magnitudes.
MIN_BACKGROUND_SCALE = 0.5


class SortedStars(NamedTuple):
    """`PlacedStars` in single precision, as the kernels read them, with one row of colours or one for each model."""

    magnitude: Floats
    colours: Floats
    edges: Floats
    #: That of a colour, at each `LOOKUP_STEP` from the brightest star.
    variances: Floats
    #: The magnitudes and then the edges, and the order that sorts them.
    levels: Floats
    order: Integers


@dataclass(frozen=True, eq=False)
class PlacedStars:
    """The stars to fit, in order of magnitude, and the magnitude bins within which they are compared with a model."""

    magnitude: Floats
    colour: Floats
    probability: Floats
    #: The density at each star of stars that follow no isochrone, normalised within the star's bin.
    background: Floats
    bin: Integers
    #: The bins' edges, of which the first lies just above the brightest star; and their members before any thinning.
    edges: Floats
    counts: Floats
    #: Rows of magnitudes, and of the colours' usual error there.
    colour_errors: Floats

    @cached_property
    def sorted_stars(self) -> SortedStars:
        steps = np.arange(self.magnitude[0], self.edges[-1] + 2 * LOOKUP_STEP, LOOKUP_STEP)
        variances, levels = np.interp(steps, *self.colour_errors) ** 2, np.concatenate([self.magnitude, self.edges])
        arrays = self.magnitude, self.colour[None], self.edges, variances, levels
        return SortedStars._make([*(each.astype(np.float32) for each in arrays), levels.argsort()])

    def thinned(self, size: int) -> "PlacedStars":
        """At most about ``size`` stars: the fullest bins are thinned evenly, and the sparse bright ones kept whole."""
        sizes = np.bincount(self.bin)
        caps = np.arange(1, sizes.max() + 1)
        cap = max(int(np.count_nonzero(np.minimum(sizes, caps[:, None]).sum(axis=1) <= size)), 1)
        ends = np.cumsum(sizes)
        keep = np.concatenate([np.linspace(end - n, end - 1, min(n, cap)) for n, end in zip(sizes, ends, strict=True)])
        names = ("magnitude", "colour", "probability", "background", "bin")
        return replace(self, **{name: getattr(self, name)[keep.round().astype(int)] for name in names})


def select(diagram: Diagram, members: Stars, weights: Floats, sightline: Sightline) -> PlacedStars | None:
    """The members worth fitting, or None where too few have colours."""
    magnitude, colour = diagram.place(members)
    usable = np.isfinite(magnitude + colour) & (weights >= MIN_PROBABILITY) & ~(column(members, G) > sightline.g_limit)
    order = np.flatnonzero(usable)[np.lexsort((weights[usable], colour[usable], magnitude[usable]))]
    probability = np.minimum(weights[order], 1.0)
    if probability.sum() < MIN_FITTED_STARS:
        return None
    magnitude, colour = magnitude[order], colour[order]
    # The cut is made in magnitude alone, so that it does not bend the sequence, and always leaves some stars.
    measured = blue_magnitude(magnitude, colour) < diagram.faint
    modelled = magnitude < diagram.faintest_absolute + sightline.modulus_range()[1]
    reliable = int(np.count_nonzero(measured & modelled))
    n = max(reliable, int(np.searchsorted(np.cumsum(probability), MIN_SAMPLE)) + 1)
    magnitude, colour, probability = magnitude[:n], colour[:n], probability[:n]
    edges = _edges(magnitude, probability, diagram.complete)
    bins = np.searchsorted(edges, magnitude)
    background = _background(magnitude, colour, probability, edges, bins)
    counts = np.bincount(bins, probability).astype(float)
    middles = [(median(magnitude[bins == index]), median(colour[bins == index])) for index in np.unique(bins)]
    levels = np.linspace(magnitude[0], edges[-1], ERROR_LEVELS)
    errors = np.array([levels, CROWDING * diagram.error(levels, np.interp(levels, *np.transpose(middles)))])
    edges = np.r_[magnitude[0] - END_MARGINS[0], edges]
    return PlacedStars(magnitude, colour, probability, background, bins, edges, counts, errors).thinned(MAX_SAMPLE)


def _edges(magnitude: Floats, probability: Floats, complete: float) -> Floats:
    """One open bin for the brightest members, then even bins."""
    first = np.clip(complete, *np.interp(OPEN_BIN_STARS, np.cumsum(probability), magnitude))
    last = magnitude[-1] + END_MARGINS[1]
    return np.linspace(last, first, round((last - first) / BIN_WIDTH) + 1)[::-1].copy()


def _background(magnitude: Floats, colour: Floats, probability: Floats, edges: Floats, bins: Integers) -> Floats:
    """Field stars, blue stragglers and bad photometry: spread in colour about each bin's own stars."""
    density = np.empty(len(magnitude))
    for index in np.unique(bins):
        here = bins == index
        z = (colour[here, None] - quantile(colour[here], BACKGROUND_QUANTILES)) / BACKGROUND_WIDTH
        density[here] = np.mean(3 / 8 * (1 + z**2 / 4) ** -2.5, axis=1) / BACKGROUND_WIDTH
    # In the open bin they thin out towards the bright end, as the stars themselves do.
    depth = edges[0] - magnitude
    scale = max(np.average(depth[bins == 0], weights=probability[bins == 0]), MIN_BACKGROUND_SCALE)
    widths = np.diff(edges, prepend=edges[0] - 1)
    return density * np.where(bins == 0, np.exp(-depth / scale) / scale, 1 / widths[bins])
