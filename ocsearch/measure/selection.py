"""Which of a cluster's stars its table lacks: by its depth, by crowding, and by cuts in parallax or proper motion."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtr, softmax

from ocsearch.candidates import Field
from ocsearch.core.quantiles import median, quantile, weighted_quantile
from ocsearch.measure.astrometry import Astrometry
from ocsearch.measure.rings import radii_arcmin
from ocsearch.measure.sightline import G_LIMIT_QUANTILE
from ocsearch.photometry.isochrones import G
from ocsearch.photometry.members.selection import SelectionFunction
from ocsearch.sky.frames import length
from ocsearch.stars import KINEMATICS, Floats, Mask, column

#: Judgement: the depth at a place is the faintest G among so many stars around it, taken at up to so many of the
#: brighter members. The table's depth is that which all but this fraction of them have.
DEPTH_STARS, DEPTH_PLACES, SHALLOW_FRACTION = 40, 60, 0.1
#: A place is shallower than the table if the gap is this many times the span of its faintest few stars. Chance makes it
#: so at 1 place in 10,000.
EDGE_STARS, EDGE_RATIO = 10, 1.5
#: Judgement: the core is each of these fractions of the members in turn, if it has at least so many.
CORE_FRACTIONS, MIN_CORE_STARS = (0.05, 0.1, 0.2, 0.4), 20
#: Judgement: a core is crowded if the odds of its faint stars against its bright ones are under a fraction of those
#: outside, by these sigmas. Mass segregation lowers them too, but loses no star, so the fraction depends on the stars
#: per arcmin²: the first pair is a sparse core, or a dense one in a table that was cut, and the second is a third of
#: the most that Gaia records.
CROWDED_SIGMAS, CROWDED_DENSITIES, CROWDED_ODDS = 3.5, (10.0, 100.0), (0.15, 0.5)
#: Judgement: where a core is complete for under this fraction of the members, too few are left to test its centre.
MIN_UNCROWDED_FRACTION = 0.25
#: Judgement: a core is lost if it is under this fraction as dense as the ring around it, by these sigmas. A ring with
#: fewer members per arcmin² may be the shape of a loose group. The loss is taken to reach this many times as far as
#: the densest ring.
HOLE_RATIO, HOLE_SIGMAS, HOLE_DENSITY, HOLE_REACH = 0.5, 5.0, 3.0, 1.5
#: The extremes of a sample that was never cut leave out about one star each. Judgement: a cut leaves out this many.
MIN_LOST_STARS = 15.0
#: Judgement: the zero point varies by this much from star to star and with G, in mas or mas/yr.
ZERO_POINT_SCATTER = 0.01
#: Judgement: the shift that a cut gives a mean grows with the true errors, which are unsure by this fraction.
SHIFT_ERROR = 0.3
#: Grids, finer than the errors: of G; of the quantiles of the errors at one G; and of the cluster's true mean, in
#: the sigmas of a well measured member about the mean of those in the table.
_G_NODES, _QUANTILES, _OFFSETS = np.arange(5, 21.6, 0.1), (np.arange(7) + 0.5) / 7, np.linspace(-4, 4, 81)
#: Judgement, for speed: the true mean is fitted to so many of the best measured members.
MAX_FITTED_MEMBERS = 400


def selection_function(field: Field, weights: Floats, found: Astrometry) -> SelectionFunction:
    """Infer the selection function from the table itself. ``weights`` say how much each star counts as a member."""
    g_mag = column(field.stars, G)
    g_limit = float(quantile(g_mag, G_LIMIT_QUANTILE))
    if np.isnan(found.ra):
        return SelectionFunction(g_limit)
    radius = radii_arcmin(field, (found.ra, found.dec))
    shallowest = min(g_limit, _shallowest(field, weights, g_mag, g_limit))
    uncrowded = _uncrowded(radius, weights, g_mag, shallowest)
    fractions = np.prod([_passing(field, weights, found, name) for name in KINEMATICS], axis=0)
    # Severe crowding also passes for a shallow place, so it is sought at the table's full depth.
    are_few = weights @ (g_mag <= uncrowded) < MIN_UNCROWDED_FRACTION * weights.sum()
    hides_centre = bool(are_few and _uncrowded(radius, weights, g_mag, g_limit) < g_limit)
    is_uneven, is_crowded = uncrowded < g_limit, uncrowded < shallowest or hides_centre
    lost_core = _lost_core(radius, weights)
    return SelectionFunction(uncrowded, _G_NODES, fractions, is_uneven, is_crowded, hides_centre, lost_core)


def _shallowest(field: Field, weights: Floats, g_mag: Floats, deepest: float) -> float:
    """The depth of the shallow part of a table that joins downloads; infinite where it has one depth."""
    if len(g_mag) < 2 * DEPTH_STARS:
        return np.inf
    likely = np.flatnonzero(weights >= weights.max() / 2)
    # Bright members lie where the cluster does, and faint ones only where the table is deep.
    bright = likely[np.argsort(g_mag[likely], kind="stable")[: (len(likely) + 1) // 2]]
    places = np.array([field.x, field.y]).take(bright[:: len(bright) // DEPTH_PLACES + 1], 1).T
    # The stars nearest to the places' middle are within reach of every place, so that farther ones need no tree.
    middle = places.mean(axis=0)
    radius = length(field.x - middle[0], field.y - middle[1])
    reach = 2 * length(*(places - middle).T).max() + np.partition(radius, DEPTH_STARS)[DEPTH_STARS]
    rows = np.flatnonzero(radius <= reach)
    points = np.column_stack([field.x[rows], field.y[rows]])
    tree = KDTree(points, leafsize=512, balanced_tree=False, compact_nodes=False)  # Few queries repay no finer tree.
    near = rows[tree.query(places, DEPTH_STARS)[1]]
    faintest, less_faint = np.sort(g_mag[near], axis=1)[:, [-1, -1 - EDGE_STARS]].T
    depth = np.where(deepest - faintest > EDGE_RATIO * (faintest - less_faint), faintest, np.inf)
    return float(np.quantile(depth, SHALLOW_FRACTION, method="higher"))


def _uncrowded(radius: Floats, weights: Floats, g_mag: Floats, g_limit: float) -> float:
    """The G down to which the core holds the same mix of magnitudes as the rest of the cluster."""
    order = np.flatnonzero(weights)[np.argsort(g_mag[weights > 0], kind="stable")]
    all_radii, radius, weights, g_mag = radius, radius[order], weights[order], g_mag[order]
    while (n := int(g_mag.searchsorted(g_limit, "right"))) >= 2 * MIN_CORE_STARS:
        edges = weighted_quantile(radius[:n], weights[:n], CORE_FRACTIONS)
        densities = (all_radii <= edges[:, None]).sum(axis=1) / (np.pi * edges**2 + 1e-12)
        max_odds = np.append(0, CROWDED_ODDS)[np.searchsorted(CROWDED_DENSITIES, densities)]
        cores = ((radius[:n] <= edge, odds) for edge, odds in zip(edges, max_odds, strict=True) if odds)
        limits = [_deficit_from(g_mag[:n], weights[:n], *core) for core in cores]
        if min(limits, default=np.inf) >= g_limit:
            break
        g_limit = min(limits)
    return g_limit


def _deficit_from(g_mag: Floats, weights: Floats, in_core: Mask, max_odds: float) -> float:
    """The G, of a rising array, beyond which the core lacks stars most significantly; infinite if it lacks none."""
    inner, outer = np.cumsum(weights * in_core), np.cumsum(weights * ~in_core)
    if min(inner[-1], outer[-1]) < MIN_CORE_STARS:
        return np.inf
    # The one-sided Kolmogorov-Smirnov statistic, whose chance is exp(-sigmas² / 2).
    gaps = inner / inner[-1] - outer / outer[-1]
    at = gaps.argmax()
    sigmas = 2 * gaps[at] / np.sqrt(1 / inner[-1] + 1 / outer[-1])
    is_large = (inner[-1] - inner[at]) * outer[at] < max_odds * (outer[-1] - outer[at]) * inner[at]
    return float(g_mag[at]) if sigmas > CROWDED_SIGMAS and is_large else np.inf


def _lost_core(radius: Floats, weights: Floats) -> float:
    """The radius within which the members' density falls towards the centre, or zero."""
    radius, weights = radius[weights > 0], weights[weights > 0]
    edges = weighted_quantile(radius, weights, np.geomspace(0.01, 0.6, 12))
    within, core = ((radius <= each[:, None]) @ weights for each in (edges, edges / 2))
    ring = within - core
    # The ring has three times the area of the core.
    is_hole = (3 * core < HOLE_RATIO * ring) & (within / 4 - core > HOLE_SIGMAS * np.sqrt(within * 3 / 16))
    density = ring / (0.75 * np.pi * edges**2 + 1e-12)
    return HOLE_REACH * float(edges[density.argmax()]) if (is_hole & (density > HOLE_DENSITY)).any() else 0.0


class _Cut(NamedTuple):
    """A table's range in one of `KINEMATICS`, where that leaves out members."""

    #: The fraction of stars of a given true mean and quoted error that lie within the range.
    inside: Callable[[Floats | float, Floats], Floats]
    #: The mean of the members in the table; and that of all of them, with its error.
    seen_mean: float
    mean: float
    error: float

    @classmethod
    def of(cls, field: Field, weights: Floats, found: Astrometry, name: str) -> "_Cut | None":
        """The range runs between the table's extremes. In parallax it also begins at its lowest parallax over error."""
        values, errors, release = column(field.stars, name), column(field.stars, f"{name}_error"), field.release
        is_parallax = name == "parallax"
        lowest, highest, min_ratio = values.min(), values.max(), (values / errors).min() if is_parallax else -np.inf
        own = np.flatnonzero(weights >= weights.max() / 2)
        values, errors, weights = values[own], errors[own], weights[own]
        intrinsic = np.hypot(found.parallax_dispersion if is_parallax else found.pm_dispersion, ZERO_POINT_SCATTER)

        def width(error: Floats) -> Floats:
            return np.hypot(release.error_inflation * error, intrinsic)

        def inside(mean: Floats | float, error: Floats) -> Floats:
            low = np.maximum(lowest, min_ratio * error)
            return np.maximum(ndtr((mean - low) / width(error)) - ndtr((mean - highest) / width(error)), 1e-9)

        seen_mean = float(np.average(values, weights=weights / width(errors) ** 2))
        if weights @ (1 / inside(seen_mean, errors).clip(0.01) - 1) < MIN_LOST_STARS:
            return None
        # A cut moves the mean of the stars that pass it, so the true mean is that of a truncated Gaussian.
        best = np.argsort(errors, kind="stable")[:MAX_FITTED_MEMBERS]
        means = seen_mean + median(width(errors[best])) * _OFFSETS[:, None]
        terms = -(((values[best] - means) / width(errors[best])) ** 2) / 2 - np.log(inside(means, errors[best]))
        posterior = softmax(terms @ weights[best])
        mean = float(posterior @ means[:, 0])
        return cls(inside, seen_mean, mean, float(np.sqrt(posterior @ (means[:, 0] - mean) ** 2)))


def without_cut_in_parallax(field: Field, weights: Floats, found: Astrometry) -> Astrometry:
    """The means, with the parallax that the cluster would have in a table that was not cut."""
    cut = None if np.isnan(found.ra) else _Cut.of(field, weights, found, "parallax")
    if not cut:
        return found
    shift = cut.mean - cut.seen_mean
    return found.with_parallax_moved(shift, float(np.hypot(cut.error, SHIFT_ERROR * shift)))


def _passing(field: Field, weights: Floats, found: Astrometry, name: str) -> Floats:
    """The `SelectionFunction.fractions` that the table's range in one of `KINEMATICS` leaves."""
    if not (cut := _Cut.of(field, weights, found, name)):
        return np.ones((3, len(_G_NODES)))
    own, release = weights >= weights.max() / 2, field.release
    errors, mean_error = column(field.stars, f"{name}_error")[own], np.hypot(cut.error, ZERO_POINT_SCATTER)
    # Only the brighter members show the errors fairly, since a cut keeps the faint ones whose errors are small.
    g_mag = column(field.stars, G)[own]
    ratios = (errors / release.typical_errors(g_mag)[f"{name}_error"])[g_mag <= median(g_mag)]
    at_nodes = np.outer(release.typical_errors(_G_NODES)[f"{name}_error"], quantile(ratios, _QUANTILES))
    middle, *shifted = (cut.inside(cut.mean + sigmas * mean_error, at_nodes).mean(axis=1) for sigmas in (0, 1, -1))
    return np.array([middle, np.max([middle, *shifted], axis=0), np.min([middle, *shifted], axis=0)])
