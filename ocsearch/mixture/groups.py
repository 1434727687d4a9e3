"""The groups within one fit: a pair, the knots of an association, or a cluster on a spiral arm.

Components are added to the fit's stars one at a time, and all are fitted together, for as long as the likelihood
gains. A cluster that is elongated or has a halo also gains by that, so only a component that is a peak of its own,
with a dip between it and every denser one, is a group.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.mixture.fit import Fit, shape_of
from ocsearch.mixture.model import R50_PC, Model, spread_of, width_of
from ocsearch.mixture.steps import Shape, power, step_kinematics
from ocsearch.mixture.student import DEGREES, PEAK, density
from ocsearch.sky.scales import angle_deg, motion_mas_yr
from ocsearch.stars import Floats

#: Two groups of fewer stars together cannot pay for a second set of parameters.
LEAST_MEMBERS = 14
#: The brightest stars show the groups; the cost of proposing one goes as their number times that of the seeds.
MOST_STARS, MOST_SEEDS = 1500, 400
#: An association has about one group for this many of its bright stars: the prior odds of one more.
STARS_A_GROUP = 30.0
#: So many of a group's stars count for nothing; `occam` says why.
FREE_STARS = 2.0
#: A knot is fitted if it promises to add this to ln L. The search for knots ends when this many have failed.
LEAST_PROMISE, MOST_FAILURES = 2.5, 4
#: Between two groups the density falls under this share of the lower peak.
DIP = 0.5
#: Dips are sought after this much smoothing, below which binaries and misjudged errors make lumps of their own.
BLUR_PC, BLUR_KM_S = 1.5, 0.7
#: A compact cluster is parted only if its other groups together hold this share of its main one. Less than that
#: comes of binaries' astrometry, of dust, and of Gaia's uneven completeness in a crowded core.
LEAST_COMPANIONS = 0.2
#: Between Plummer's slope, which lets one group hide its neighbours in its wings, and the usual fitted one.
SLOPE = 2.5
#: A knot is proposed with these half-member radii in parsecs, and these numbers of stars.
KNOT_PC, KNOT_STARS = (1.2, 3.0, 7.5), (4.0, 12.0, 40.0)
#: A proposal counts the stars out to where 1 + r²/a² is this, and its profile has fallen 300-fold.
FARTHEST = 10.0
#: Each fit starts near its optimum, and a fixed number of steps keeps its cost known.
STEPS = 12
#: r50² / a² of the profile.
WIDTH = width_of(SLOPE)


class Points(NamedTuple):
    """Places in five dimensions, with the errors of a star there."""

    x: Floats
    y: Floats
    values: Floats
    errors: Floats


@dataclass(frozen=True)
class _Mixture:
    """Components, how many stars each holds, and the odds of each star (columns) on each (rows) against the field."""

    models: list[Model]
    counts: Floats
    odds: Floats

    @property
    def height(self) -> float:
        """ln L = sum(ln(1 + the odds)) - the counts, and the priors on the compact components."""
        priors = sum(each.size_prior(each.r50_deg) - each.warmth() ** 2 / 2 for each in self.models)
        return float(np.log1p(self.odds.sum(axis=0)).sum() - self.counts.sum() + priors)

    @property
    def occam(self) -> float:
        """What the last component pays for its place, in ln L.

        Its prior is the density of the other stars, and n stars fix each of its five coordinates to 1 / sqrt(n).
        That makes its first star count for nothing; wide binaries are so common that the second counts for no more.
        """
        share, others = self.odds[-1] / (1 + self.odds.sum(axis=0)) + 1e-30, 1 + self.odds[:-1].sum(axis=0)
        contrast = np.average(np.log1p(self.odds[-1] / others), weights=share)
        return float(FREE_STARS * contrast + 1.5 * np.log1p(self.counts[-1]) + np.log(STARS_A_GROUP))

    def tried(
        self, replaced: list[int], models: list[Model], counts: Floats, stars: Points, per_density: Floats
    ) -> Self:
        """The mixture with ``models`` fitted in place of some components, if that is the likelier; else itself."""
        kept = [index for index in range(len(self.models)) if index not in replaced]
        rest = 1 + self.odds[kept].sum(axis=0)
        new = self.fitted(models, counts, stars, per_density / rest)
        models = [*(self.models[index] for index in kept), *new.models]
        more = type(self)(
            models, np.append(self.counts[kept], new.counts), np.vstack([self.odds[kept], new.odds * rest])
        )
        return more if more.height - more.occam > self.height else self

    @classmethod
    def fitted(cls, models: list[Model], counts: Floats, stars: Points, per_density: Floats) -> Self:
        """Expectation-maximisation; ``per_density`` is each star's odds for a unit of cluster density."""
        shapes = [shape_of(model) for model in models]
        # The priors are those at the first parallaxes, which hardly change.
        priors = [(angle_deg(R50_PC[0], model.mean[2]), model.usual_mas_yr) for model in models]
        odds = counts[:, None] * np.array([_density(each, stars) for each in shapes]) * per_density
        for _ in range(STEPS):
            shares = odds / (1 + odds.sum(axis=0))
            counts = shares.sum(axis=1) + 1e-6
            for index, (each, usual) in enumerate(zip(shapes, priors, strict=True)):
                shapes[index], odds[index] = _stepped(each, usual, stars, shares[index])
            odds *= counts[:, None] * per_density
        fitted = (
            Model(
                each.x,
                each.y,
                each.r50_deg,
                each.mean,
                each.dispersion_mas_yr,
                slope=SLOPE,
                is_envelope=old.is_envelope,
            )
            for each, old in zip(shapes, models, strict=True)
        )
        return cls(list(fitted), counts, odds)


def groups(fit: Fit) -> list[Model]:
    """The compact groups and the diffuse parents that make up a fit; none if it is one cluster."""
    cone, whole = fit.cone, fit.model
    rows = np.flatnonzero(fit.odds > 0.02)
    rows = rows[np.argsort(cone.g_mag[rows], kind="stable")[:MOST_STARS]]
    if (members := fit.probability[rows].sum()) < LEAST_MEMBERS:
        return []
    x, y = cone.offsets[:, rows] + np.array([[cone.x], [cone.y]])
    stars = Points(x, y, cone.values.take(rows, 1), cone.errors.take(rows, 1))
    per_density = fit.odds[rows] / (members * shape(whole, stars))
    mixture = _Mixture.fitted(
        [replace(whole, slope=SLOPE, counts=None, twin=0.0)], np.array([members]), stars, per_density
    )
    mixture = _with_halves(_with_knots(mixture, stars, per_density), stars, per_density)
    if len(mixture.models) > 2:
        mixture = _Mixture.fitted(mixture.models, mixture.counts, stars, per_density)
        mixture = _with_knots(_with_halves(mixture, stars, per_density), stars, per_density)
    # A warm cluster is not parted in motion more finely than its own dispersion.
    blur_mas_yr = max(motion_mas_yr(BLUR_KM_S, whole.mean[2]), whole.dispersion_mas_yr * (not whole.is_diffuse))
    errors = np.median(stars.errors, axis=1)
    for _ in range(2):  # A group that has taken in its halo may no longer be a peak.
        mixture = _Mixture.fitted(*_united(mixture, errors, blur_mas_yr), stars, per_density)
    sizes = sorted(count for model, count in zip(mixture.models, mixture.counts, strict=True) if not model.is_diffuse)
    if not sizes or not (whole.is_diffuse or sum(sizes[:-1]) > LEAST_COMPANIONS * sizes[-1]):
        return []
    return [replace(_with_own_motion(model, whole), family=fit.evidence) for model in mixture.models]


def _with_knots(mixture: _Mixture, stars: Points, per_density: Floats) -> _Mixture:
    """The mixture with every compact knot that makes it likelier. Each is fitted with the component that it lies in."""
    seeds = np.sort(np.argsort(-mixture.odds.sum(axis=0), kind="stable")[: 3 * MOST_SEEDS])[:MOST_SEEDS]
    failures, mean = 0, mixture.models[0].mean
    knots = [replace(Model.at(0.0, 0.0, angle_deg(size, mean[2]), mean), slope=SLOPE) for size in KNOT_PC]
    gains = None
    while failures < MOST_FAILURES:
        if gains is None:
            unexplained = per_density / (1 + mixture.odds.sum(axis=0))
            gains = np.array([promises(stars, unexplained, seeds, each.r50_deg, each.spread()) for each in knots])
        if not len(seeds) or gains.max() < LEAST_PROMISE:
            break
        size, count, best = np.unravel_index(gains.argmax(), gains.shape)
        seed = seeds[best]
        knot = replace(knots[size], x=stars.x[seed], y=stars.y[seed], mean=stars.values[:, seed].copy())
        host = int(mixture.odds[:, seed].argmax())
        counts = np.array([mixture.counts[host], KNOT_STARS[count]])
        before, mixture = mixture, mixture.tried([host], [mixture.models[host], knot], counts, stars, per_density)
        near = shape(knot, stars)[seeds]
        far = near < 0.1 * near[best]
        seeds, gains = seeds[far], gains[..., far] if mixture is before else None
        failures += mixture is before
    return mixture


def _with_halves(mixture: _Mixture, stars: Points, per_density: Floats) -> _Mixture:
    """The mixture with each component that spans a pair cut in two, along its long axis on the sky."""
    waiting = list(mixture.models)
    while waiting:
        model = waiting.pop()
        index = next(index for index, each in enumerate(mixture.models) if each is model)
        if mixture.counts[index] < LEAST_MEMBERS or model.is_diffuse:
            continue
        offsets = np.array([stars.x - model.x, stars.y - model.y])
        weights = mixture.odds[index] / (1 + mixture.odds.sum(axis=0)) / (model.r50_deg**2 + (offsets**2).sum(axis=0))
        dx, dy = 0.7 * model.r50_deg * np.linalg.eigh((offsets * weights) @ offsets.T)[1][:, 1]
        halves = [replace(model, x=model.x + s * dx, y=model.y + s * dy, r50_deg=model.r50_deg / 2) for s in (-1, 1)]
        before = mixture
        mixture = mixture.tried([index], halves, np.full(2, mixture.counts[index] / 2), stars, per_density)
        waiting += mixture.models[-2:] * (mixture is not before)
    return mixture


def _united(mixture: _Mixture, errors: Floats, blur_mas_yr: float) -> tuple[list[Model], Floats]:
    """The components and their counts, once each that is no peak has joined the nearest peak with no dip before it.

    One that is far wider than that peak, and is not simply its halo, stays apart as an envelope.
    """
    models = [_blurred(model, blur_mas_yr) for model in mixture.models]
    places = np.array([(model.x, model.y, *model.mean) for model in models])

    def total(points: Floats) -> Floats:
        x, y, *values = np.ascontiguousarray(points.T)
        there = Points(x, y, np.array(values), np.repeat(errors[:, None], len(x), axis=1))
        return mixture.counts @ np.array([shape(model, there) for model in models])

    kept, counts = dict(enumerate(mixture.models)), mixture.counts.copy()
    peaks: list[int] = []
    for index in np.argsort(-total(places), kind="stable").tolist():
        if (model := kept[index]).is_diffuse:
            continue
        paths = {peak: total(np.linspace(places[index], places[peak], 12)) for peak in peaks}
        joined = [peak for peak, path in paths.items() if path.min() > DIP * path[0]]
        apart = {peak: math.dist(places[peak, :2], places[index, :2]) / model.r50_deg for peak in joined}
        if not joined:
            peaks.append(index)
            continue
        nearest = min(joined, key=apart.__getitem__)
        is_halo = apart[nearest] < 0.5 and sum(distance < 1 for distance in apart.values()) == 1
        if is_halo or model.r50_deg < 2 * models[nearest].r50_deg:
            counts[nearest] += counts[index]
            del kept[index]
        else:
            kept[index] = replace(model, is_envelope=True)
    return list(kept.values()), counts[list(kept)]


def _blurred(model: Model, blur_mas_yr: float) -> Model:
    r50_deg = math.hypot(model.r50_deg, angle_deg(BLUR_PC, model.mean[2]))
    dispersion = math.hypot(model.dispersion_mas_yr, blur_mas_yr)
    return replace(model, r50_deg=r50_deg, dispersion_mas_yr=dispersion)


def shape(model: Model, stars: Points) -> Floats:
    """A model's density in five dimensions, which integrates to 1."""
    return _density(shape_of(model), stars)


@kernel
def _density(shape: Shape, stars: Points) -> Floats:
    """(slope - 1) / (pi a²) x (1 + r²/a²)^-slope, times the `density` of motion and parallax."""
    width = width_of(shape.slope) / shape.r50_deg**2
    on_sky = power(1 / (1 + width * ((stars.x - shape.x) ** 2 + (stars.y - shape.y) ** 2)), shape.slope)
    spread = spread_of(shape.r50_deg, shape.mean, shape.dispersion_mas_yr)
    return width * (shape.slope - 1) / math.pi * on_sky * density(stars.values, stars.errors, shape.mean, spread)[0]


@kernel
def _stepped(shape: Shape, usual: tuple[float, float], stars: Points, share: Floats) -> tuple[Shape, Floats]:
    """One step in the centre, in ln of the size and in the kinematics, and the new density.

    ``usual`` are the medians of the priors on the size and on the dispersion.
    """
    count = total = outwards = x = y = 0.0
    for i in range(len(share)):
        squared = WIDTH * ((stars.x[i] - shape.x) ** 2 + (stars.y[i] - shape.y) ** 2) / shape.r50_deg**2
        pull = share[i] * SLOPE / (1 + squared) + 1e-30
        count, total, outwards = count + share[i], total + pull, outwards + pull * squared
        x, y = x + pull * stars.x[i], y + pull * stars.y[i]
    gradient = 2 * (outwards - count) - math.log(shape.r50_deg / usual[0]) / R50_PC[1] ** 2
    step = gradient / (4 * count * (SLOPE - 1) / (SLOPE + 1) + R50_PC[1] ** -2)
    mean, dispersion = step_kinematics(shape, usual[1], stars.values, stars.errors, share + 1e-9)
    shape = Shape(
        x / total, y / total, shape.r50_deg * math.exp(min(max(step, -0.5), 0.5)), SLOPE, mean, dispersion, 0.0
    )
    return shape, _density(shape, stars)


def _with_own_motion(part: Model, whole: Model) -> Model:
    """A part with the perspective put back that the whole's cone had taken out."""
    if not whole.has_perspective():
        return part
    shift = whole.perspective(np.array([part.x]), np.array([part.y]))[0][:, 0]
    receding = whole.receding_mas_yr * part.mean[2] / whole.mean[2]
    return replace(part, mean=part.mean + np.append(shift, 0), receding_mas_yr=receding)


@kernel
def promises(stars: Points, unexplained: Floats, seeds: np.ndarray, r50_deg: float, spread: Floats) -> Floats:
    """What a knot of each of `KNOT_STARS` (rows) at each seed would add to ln L, were nothing refitted.

    It is sum(ln(1 + n shape unexplained)) - n over the other stars, where the shape leaves out the correlations.
    """
    x, y, values, errors = stars
    # Seeds run along the inner loops, which vectorise. Products stand in for sums of logarithms.
    at, gains = np.empty((8, len(seeds))), np.zeros((len(KNOT_STARS), len(seeds)))
    for s, seed in enumerate(seeds):
        at[0, s], at[1, s] = x[seed], y[seed]
        for axis in range(3):
            at[2 + axis, s], at[5 + axis, s] = values[axis, seed], errors[axis, seed] + spread[axis]
    products, odds, width = np.ones(gains.shape), np.empty(len(seeds)), WIDTH / r50_deg**2
    for i in range(len(x)):
        x0, y0, u, v, p = x[i], y[i], values[0, i], values[1, i], values[2, i]
        in_u, in_v, in_p = errors[0, i], errors[1, i], errors[2, i]
        height = PEAK * width * (SLOPE - 1) / math.pi * unexplained[i]
        for s in range(len(seeds)):
            wide = 1 + width * ((at[0, s] - x0) ** 2 + (at[1, s] - y0) ** 2)
            a, b, c = in_u + at[5, s], in_v + at[6, s], in_p + at[7, s]
            chi2_abc = ((at[2, s] - u) ** 2 * b + (at[3, s] - v) ** 2 * a) * c + (at[4, s] - p) ** 2 * a * b
            near = DEGREES * a * b * c / (DEGREES * a * b * c + chi2_abc)
            near *= near * near
            counts = (wide < FARTHEST) & (seeds[s] != i)
            odds[s] = height * counts * near * near / (wide * wide * math.sqrt(wide * a * b * c))
        for n in range(len(KNOT_STARS)):
            count = KNOT_STARS[n]
            for s in range(len(seeds)):
                products[n, s] *= 1 + count * odds[s]
            for s in range(len(seeds) * (i % 8 == 7)):
                if products[n, s] > 1e100:
                    gains[n, s], products[n, s] = gains[n, s] + math.log(products[n, s]), 1.0
    for n in range(len(KNOT_STARS)):
        for s in range(len(seeds)):
            gains[n, s] += math.log(products[n, s]) - KNOT_STARS[n]
    return gains
