"""The colour-magnitude diagrams that can be fitted, and the members placed in one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ocsearch.gaia.instrument import colour_error
from ocsearch.photometry.isochrones import BP, KS, RP, G, J
from ocsearch.photometry.parameters import MIN_STARS, Sightline
from ocsearch.stars import Floats, Integers, Stars, column


@dataclass(frozen=True)
class Diagram:
    """A magnitude against a colour, with a model of the colour's error, since star tables carry none.

    Attributes
    ----------
    error, floor
        The instrument's error at a magnitude and a colour, and what is added to it in quadrature.
    faint
        Beyond this blue magnitude, taken as magnitude + 0.33 colour + 0.08 colour², a colour says more of the
        instrument than of the star.
    blue_limit
        Measured blue magnitudes level off here: Gaia drops the transits with least flux (Riello et al. 2021).
    cool_error
        How far the models' colours may be off, for each magnitude by which a star is redder than the Sun. It is
        what old, near clusters show; any more, and it would pass for a pre-main sequence.
    complete
        Down to this magnitude, members are not lost for being faint.
    faintest_absolute
        That of a star of 0.35 solar masses, below which the models are too poor to be fitted.
    """

    magnitude: str
    blue: str
    red: str
    error: Callable[[Floats, Floats], Floats]
    floor: float
    faint: float
    blue_limit: float
    cool_error: float
    complete: float
    faintest_absolute: float

    def place(self, stars: Stars) -> tuple[Floats, Floats]:
        """Each star's magnitude and colour, NaN where it has none."""
        colour = column(stars, self.blue) - column(stars, self.red)
        if self.blue == BP:
            colour = np.where(np.isnan(colour), column(stars, "bp_rp"), colour)
        return column(stars, self.magnitude), colour


def _error_in_2mass(ks: Floats, j_ks: Floats) -> Floats:
    return 0.077 * np.exp(0.75 * np.minimum(ks + j_ks * (0.33 + 0.08 * j_ks) - 15, 1.5))


DIAGRAMS = {
    "gaia": Diagram(
        G, BP, RP, colour_error, 0.015, 21.0, 21.7, cool_error=0.035, complete=17.5, faintest_absolute=10.5
    ),
    "2mass": Diagram(
        KS, J, KS, _error_in_2mass, 0.03, 15.7, np.inf, cool_error=0.02, complete=13.5, faintest_absolute=6.5
    ),
}

#: Stars less likely than this add time and no information.
MIN_PROBABILITY = 0.2
BIN_WIDTH = 0.75
#: More stars than this sharpen the fit only beyond what the models can be trusted with.
MAX_STARS = 300
#: Field stars follow the members' colours this closely. A broader background would leave their main sequence to be
#: explained by the isochrone, which then comes out too old.
BACKGROUND_WIDTH = 0.1
#: A cluster is more crowded than the usual field, and its colours scatter more by this factor.
CROWDING = 1.3


@dataclass(frozen=True, eq=False)
class PlacedStars:
    """The stars to fit, in order of magnitude, and the magnitude bins within which they are compared with a model.

    Attributes
    ----------
    background
        Density at each star of stars that follow no isochrone, normalised within the star's bin.
    edges
        Of the bins. The first lies just above the brightest star.
    counts
        Expected members in each bin, before any thinning.
    colour_errors
        Rows of magnitudes, and of the colours' usual error there.
    """

    magnitude: Floats
    colour: Floats
    probability: Floats
    background: Floats
    bin: Integers
    edges: Floats
    counts: Floats
    colour_errors: Floats

    @cached_property
    def lookup(self) -> tuple[float, Floats]:
        """A step in magnitude; and at each step from the brightest star, the variance of a colour."""
        step = 0.02
        levels = np.arange(self.magnitude[0], self.edges[-1] + 2 * step, step)
        return step, np.interp(levels, *self.colour_errors) ** 2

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
    if probability.sum() < MIN_STARS:
        return None
    magnitude, colour = magnitude[order], colour[order]
    # The cut is made in magnitude alone, so that it does not bend the sequence, and always leaves some stars.
    measured = magnitude + colour * (0.33 + 0.08 * colour) < diagram.faint
    modelled = magnitude < diagram.faintest_absolute + sightline.modulus_range(3)[1]
    reliable = int(np.count_nonzero(measured & modelled))
    n = max(reliable, int(np.searchsorted(np.cumsum(probability), 40)) + 1)
    magnitude, colour, probability = magnitude[:n], colour[:n], probability[:n]
    edges = _edges(magnitude, probability, diagram.complete)
    bins = np.searchsorted(edges, magnitude)
    background = _background(magnitude, colour, probability, edges, bins)
    counts = np.bincount(bins, probability).astype(float)
    middles = [(np.median(magnitude[bins == index]), np.median(colour[bins == index])) for index in np.unique(bins)]
    levels = np.linspace(magnitude[0], edges[-1], 30)
    errors = np.array([levels, CROWDING * diagram.error(levels, np.interp(levels, *np.transpose(middles)))])
    return PlacedStars(
        magnitude, colour, probability, background, bins, np.r_[magnitude[0] - 0.02, edges], counts, errors
    ).thinned(MAX_STARS)


def _edges(magnitude: Floats, probability: Floats, complete: float) -> Floats:
    """One open bin for the 30 brightest members, or as few as 10 if the rest may be incomplete, then even bins."""
    tenth, thirtieth = np.interp([10, 30], np.cumsum(probability), magnitude)
    first, last = np.clip(complete, tenth, thirtieth), magnitude[-1] + 0.01
    return np.linspace(last, first, round((last - first) / BIN_WIDTH) + 1)[::-1].copy()


def _background(magnitude: Floats, colour: Floats, probability: Floats, edges: Floats, bins: Integers) -> Floats:
    """Field stars, blue stragglers and bad photometry: spread in colour about each bin's own stars."""
    density = np.empty(len(magnitude))
    for index in np.unique(bins):
        here = bins == index
        others = np.quantile(colour[here], np.linspace(0.05, 0.95, 10))
        density[here] = (
            np.mean(3 / 8 * (1 + ((colour[here, None] - others) / BACKGROUND_WIDTH) ** 2 / 4) ** -2.5, axis=1)
            / BACKGROUND_WIDTH
        )
    # In the open bin they thin out towards the bright end, as the stars themselves do.
    depth = edges[0] - magnitude
    scale = max(np.average(depth[bins == 0], weights=probability[bins == 0]), 0.5)
    widths = np.diff(edges, prepend=edges[0] - 1)
    return density * np.where(bins == 0, np.exp(-depth / scale) / scale, 1 / widths[bins])
