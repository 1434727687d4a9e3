"""The radial density profile of Cui et al. (2026, section 3.2), and the radii and contrast read from it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import xlogy

from ocsearch.candidates import Field
from ocsearch.core.errors import InputError
from ocsearch.core.measures import measure
from ocsearch.core.quantiles import quantile
from ocsearch.measure.rings import MIN_PROFILE_STARS, Rings, parsecs_per_arcmin, radii_arcmin
from ocsearch.stars import Floats, Integers, Mask

#: Judgement: rings narrow so that a small field has this many for its background; the second is without a distance.
MIN_RINGS, RINGS_WITHOUT_DISTANCE = 30, 100
#: Judgement: the background is taken in the field's outer half when the cluster reaches into the paper's window.
#: It stops short of the rim, where a ring's covered area is too unsure to give a density.
OUTER_WINDOW = (0.5, 0.96)
#: Judgement: a window still holds the cluster if its inner half is denser than its outer one by this factor and by
#: these sigmas. The second is for `OUTER_WINDOW`, which a cluster that has filled the first window may well fill too.
FALLING_RATIO, FALLING_SIGMAS = 1.5, (3.0, 1.5)
#: Judgement: small central rings are far noisier than those that set the threshold, so blank sky often crosses it. The
#: stars within r_clu must also be too many by these sigmas.
OVERDENSITY_SIGMAS = 4.0
#: Judgement: rings are joined until they hold this times the root of the cluster's stars, since more would blur the
#: core, or until they span this factor in radius, which doubles the area within. A drawn one spans at least the third.
JOINED_STARS, MAX_JOINED_GROWTH, MIN_DRAWN_GROWTH = 0.5, 1.4, 1.12
#: Judgement: the bootstrap draws from the density between these multiples of each radius. Drawn from the counts
#: themselves, a radius sticks to a chance step and its error is far too small.
SMOOTHING = (0.8, 1.25)
#: The background's rings have less area in a narrower field, and so more scatter. A field half or twice as wide moves
#: the threshold of r_clu by these factors.
THRESHOLD_FACTORS = (2**0.5, 2**-0.5)
#: The contrast above which a cluster is of Type I (Cui et al. 2026).
TYPE_I_KAPPA = 3.0


@dataclass(frozen=True)
class Structure:
    """What the radial density profile shows."""

    r_c: float = measure("arcmin", "Core radius: where the density above the background has halved")
    r_c_error: float = measure("arcmin", "Bootstrap uncertainty of r_c")
    r_c_ring_shift: float = measure("arcmin", "Largest change of r_c when the rings are half or twice as wide")
    r_clu: float = measure("arcmin", "Cluster radius: where the density falls to 3 sigma above the background")
    r_clu_error: float = measure("arcmin", "Uncertainty of r_clu: the bootstrap's, and that from the field's size")
    r_clu_ring_shift: float = measure("arcmin", "Largest change of r_clu when the rings are half or twice as wide")
    kappa: float = measure("", "Contrast: central density over background density")
    kappa_error: float = measure("", "Bootstrap uncertainty of kappa")
    kappa_ring_shift: float = measure("", "Largest change of kappa when the rings are half or twice as wide")
    profile_type: str = measure("", "I where kappa is above 3, else II", "")
    background_density: float = measure("1/arcmin2", "Density of the profile's stars far from the centre")
    background_density_error: float = measure("1/arcmin2", "Bootstrap uncertainty of background_density")
    background_scatter: float = measure("1/arcmin2", "Dispersion of the background from ring to ring")
    ring_width: float = measure("arcmin", "Width of the profile's rings")
    flags: tuple[str, ...] = ()
    #: Whether the density never falls to a background, so that there are no radii.
    fills_field: bool = False
    #: The profile to draw: rings joined until each holds enough stars. Arcmin, and stars per square arcmin.
    radii: Floats = field(default_factory=lambda: np.empty(0), compare=False, repr=False)
    densities: Floats = field(default_factory=lambda: np.empty(0), compare=False, repr=False)
    density_errors: Floats = field(default_factory=lambda: np.empty(0), compare=False, repr=False)

    def without_core(self) -> "Structure":
        """With all that rests on the central density left empty."""
        names = (name + part for name in ("r_c", "kappa") for part in ("", "_error", "_ring_shift"))
        blanks: dict[str, Any] = dict.fromkeys(names, np.nan)
        return replace(self, profile_type="", **blanks)


@dataclass(frozen=True)
class RadialProfile:
    """Counts stars in rings and reads the radii off the best falling curve through them.

    The paper reads them off the rings themselves, but at 10 kpc a central ring of 0.25 pc holds less than one star.
    """

    #: The width of a ring (Cui et al. 2026).
    ring_pc: float = 0.25
    #: Where the background is taken, as fractions of the field's extent (Cui et al. 2026).
    background_window: tuple[float, float] = (0.3, 0.8)
    #: How many of the background's dispersions above it the cluster ends (Cui et al. 2026).
    sigmas: float = 3.0
    #: How many redraws of the smoothed counts give the errors; 100 give them to about 10%.
    bootstraps: int = 100

    def __post_init__(self) -> None:
        inner, outer = self.background_window
        if not (self.ring_pc > 0 and self.sigmas > 0 and self.bootstraps >= 10):
            raise InputError(f"the profile needs ring_pc and sigmas above 0 and 10 bootstraps or more, not {self}")
        if not 0 < inner < outer <= 1:
            raise InputError(f"background_window must be two rising fractions, such as 0.3, 0.8, not {inner}, {outer}")

    def __call__(
        self,
        field: Field,
        selected: Mask,
        centre: tuple[float, float],
        distance_pc: float,
        rng: np.random.Generator,
        probability: Floats | None = None,
    ) -> Structure:
        """The profile of the ``selected`` stars, which must be chosen without regard to position, about (ra, dec).

        With each star's calibrated ``probability`` of membership, the cluster's own halo is taken off the background.
        """
        if np.count_nonzero(selected) < MIN_PROFILE_STARS or np.isnan(centre).any():
            return Structure(flags=("profile_too_few_stars",))
        extent = float(radii_arcmin(field, centre).max())
        width = self.ring_pc / parsecs_per_arcmin(distance_pc)
        width = extent / RINGS_WITHOUT_DISTANCE if np.isnan(width) else min(width, extent / MIN_RINGS)
        edges = np.arange(2 * round(extent / width) + 1) * width / 2
        halves = Rings.count(field, selected, centre, edges, probability)
        rings, doubles = (halves.joined(np.arange(0, len(halves.counts), step)) for step in (2, 4))
        if rings.counts.sum() < MIN_PROFILE_STARS:
            return Structure(flags=("profile_too_few_stars",))
        drawn = _drawn(rings, width)
        window = self._window(rings)
        if window is None:
            return replace(drawn, flags=("background_not_reached",), fills_field=True)

        *best, background, scatter = self._read(rings, rings.counts[None], window)[0].tolist()
        drawn = replace(drawn, background_density=background, background_scatter=scatter)
        if not _is_overdense(rings, best[1], background):
            return replace(drawn, flags=("no_overdensity",))
        # Resampling the stars with a Poisson weight each is the same as redrawing each ring's count.
        redrawn = self._read(rings, rng.poisson(_smoothed(rings), (self.bootstraps, len(rings.counts))), window)
        errors = np.diff(quantile(redrawn.T, [0.1587, 0.8413]))[:, 0] / 2
        moved = [replace(self, sigmas=self.sigmas * factor) for factor in THRESHOLD_FACTORS]
        by_size = [each._read(rings, rings.counts[None], window)[0, 1] - best[1] for each in moved]
        errors[1] = np.sqrt(errors[1] ** 2 + np.mean(np.square(by_size)))
        others = np.concatenate([self._read(other, other.counts[None], window) for other in (halves, doubles)])
        shifts = np.abs(others[:, :3] - best).max(axis=0).tolist()
        flags = ("background_moved_out",) * (window != self.background_window)
        flags += ("kappa_lower_limit",) * (not rings.counts[rings.between(*window)].any())
        for name, value, error, shift in zip(("r_c", "r_clu", "kappa"), best, errors.tolist(), shifts, strict=False):
            drawn = replace(drawn, **{name: value, f"{name}_error": error, f"{name}_ring_shift": shift})
        kind = "I" if drawn.kappa > TYPE_I_KAPPA else "II"
        return replace(drawn, profile_type=kind, background_density_error=float(errors[3]), flags=flags)

    def _window(self, rings: Rings) -> tuple[float, float] | None:
        """Where the background lies: the density is level there, and the cluster has ended further in."""
        for window, sigmas in zip((self.background_window, OUTER_WINDOW), FALLING_SIGMAS, strict=True):
            inner_edge = window[0] * rings.edges[-1]
            if _is_level(rings, *window, sigmas) and self._read(rings, rings.counts[None], window)[0, 1] <= inner_edge:
                return window
        return None

    def _read(self, rings: Rings, samples: Integers, window: tuple[float, float]) -> Floats:
        """Columns r_c, r_clu, kappa, background and its scatter, for each row of counts in ``samples``."""
        outer = rings.between(*window)
        areas = rings.areas[outer]
        others = (rings.counts - rings.members)[outer]
        background = np.maximum(samples[:, outer].sum(axis=1) - rings.members[outer].sum(), 1) / areas.sum()
        observed = others / areas
        # Taken from the real counts: redrawn ones carry the Poisson noise twice. It is never below that noise.
        variance = areas @ (observed - others.sum() / areas.sum()) ** 2 / areas.sum()
        real_background = max(others.sum(), 1) / areas.sum()
        scatter = np.sqrt(max(variance / real_background, 1 / areas.mean()) * background)
        excess = (rings.counts - real_background * rings.areas)[rings.between(0, window[0])].sum()
        starts = _starts(rings, max(MIN_PROFILE_STARS, JOINED_STARS * np.sqrt(max(excess, 0))))
        wide = rings.joined(starts)
        density = _falling(np.add.reduceat(samples, starts, axis=1) / wide.areas, wide.areas)
        # Between wide rings the density falls by factors, so it is its logarithm that is nearly straight.
        curves, levels = np.log(np.maximum(density, background[:, None] / 2)), (density[:, 0] + background) / 2
        r_c, r_clu = (
            _crossing(curves, wide.radii, np.log(each)) for each in (levels, background + self.sigmas * scatter)
        )
        return np.array([r_c, r_clu, density[:, 0] / background, background, scatter]).T


def _falling(densities: Floats, areas: Floats) -> Floats:
    """The best falling curve through each row. One call fits all, since each is first lowered beneath the last."""
    lowered = 2 * densities.max() * np.arange(len(densities))[:, None]
    curves = isotonic_regression(
        (densities - lowered).ravel(), weights=np.tile(areas, len(densities)), increasing=False
    )
    return curves.x.reshape(densities.shape) + lowered


def _crossing(curves: Floats, radii: Floats, levels: Floats) -> Floats:
    """Where each falling row, straight between the radii, passes its level: 0 if it starts below, at most the last."""
    above, rows = (curves >= levels[:, None]).sum(axis=1), np.arange(len(curves))
    inner, outer = np.maximum(above - 1, 0), np.minimum(above, len(radii) - 1)
    share = (curves[rows, inner] - levels) / np.where(inner < outer, curves[rows, inner] - curves[rows, outer], 1)
    return (above > 0) * (radii[inner] + share * (radii[outer] - radii[inner]))


def _starts(rings: Rings, stars: float, growth: float = 1.0) -> Integers:
    """Where to join rings: each holds ``stars`` or doubles the area within it, and spans a factor ``growth``."""
    starts, held, area = [0], 0, 0.0
    # Even edges meet these factors exactly, as 7 to 5 does, and rounding must not decide.
    growth, max_growth = growth * (1 - 1e-9), MAX_JOINED_GROWTH * (1 - 1e-9)
    edges, remaining = rings.edges.tolist(), np.cumsum(rings.areas[::-1])[::-1].tolist()
    for index, (count, more) in enumerate(zip(rings.counts[:-1].tolist(), rings.areas.tolist(), strict=False), 1):
        held, area, inner = held + count, area + more, edges[starts[-1]]
        full = held >= stars or (inner > 0 and area > 0 and edges[index] >= max_growth * inner)
        if full and edges[index] >= growth * inner and remaining[index] > 0:
            starts.append(index)
            held, area = 0, 0.0
    return np.array(starts)


def _smoothed(rings: Rings) -> Floats:
    """The counts that the smoothed density would give."""
    bounds = np.outer(SMOOTHING, rings.radii)
    counts, areas = (
        np.diff(np.interp(bounds**2, rings.edges**2, np.append(0, np.cumsum(values))), axis=0)[0]
        for values in (rings.counts, rings.areas)
    )
    return rings.areas * counts / np.maximum(areas, 1e-300)


def _drawn(rings: Rings, width: float) -> Structure:
    wide = rings.joined(_starts(rings, MIN_PROFILE_STARS, MIN_DRAWN_GROWTH))
    errors = np.sqrt(np.maximum(wide.counts, 1)) / wide.areas
    return Structure(ring_width=width, radii=wide.radii, densities=wide.counts / wide.areas, density_errors=errors)


def counted_rings(field: Field, selected: Mask, centre: tuple[float, float]) -> Structure:
    """Only the profile to draw, for stars that have no background to read radii against."""
    edges = np.linspace(0, radii_arcmin(field, centre).max(), RINGS_WITHOUT_DISTANCE + 1)
    return _drawn(Rings.count(field, selected, centre, edges), np.nan)


def _is_level(rings: Rings, inner: float, outer: float, sigmas: float) -> bool:
    """Whether the density has stopped falling between these fractions of the extent."""
    near, far = rings.between(inner, (inner + outer) / 2), rings.between((inner + outer) / 2, outer)
    if not (near.any() and far.any()):
        return False
    n_near, n_far = rings.counts[near].sum(), rings.counts[far].sum()
    ratio = rings.areas[near].sum() / rings.areas[far].sum()
    excess = n_near - ratio * n_far
    return bool(n_near <= FALLING_RATIO * ratio * n_far or excess <= sigmas * np.sqrt(ratio * (n_near + n_far)))


def _is_overdense(rings: Rings, r_clu: float, background: float) -> bool:
    """The Poisson likelihood-ratio test of the stars within r_clu against the background."""
    inside = rings.radii <= r_clu
    count, expected = rings.counts[inside].sum(), background * rings.areas[inside].sum()
    return bool(count > expected and 2 * (xlogy(count, count / expected) - count + expected) > OVERDENSITY_SIGMAS**2)
