"""The groups within one fit: a pair, the clumps of an association, or a cluster on a spiral arm.

Components are added to the fit's stars one at a time, and all are fitted together, for as long as the likelihood
gains. A cluster that is elongated or has a halo also gains by that, so only a component that is a peak of its own,
with a dip in density between it and every higher one, is a group.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.core.quantiles import median
from ocsearch.mixture.errors import inflated
from ocsearch.mixture.fit import Fit, inflation_of
from ocsearch.mixture.model import R50_LN_WIDTH, R50_PC, Model, Parameters, central_density, falloff, spread_of
from ocsearch.mixture.sample import Points
from ocsearch.mixture.steps import MAX_LN_STEP, power, step_kinematics
from ocsearch.mixture.student import DEGREES, PEAK, density
from ocsearch.sky.scales import angle_deg, pm_mas_yr
from ocsearch.stars import Floats, Integers

#: Judgement: two groups of fewer stars together cannot gain enough likelihood for a second set of parameters.
MIN_MEMBERS_TO_SPLIT = 14
#: Judgement, for speed: the brightest stars with at least these odds show the groups, and some of them are seeds.
MIN_GROUP_ODDS, MAX_GROUP_STARS, MAX_SEEDS = 0.02, 1500, 400
#: Judgement: an association has about one group for this many bright stars, which sets the prior odds of one more;
#: and so many of a group's stars count for nothing, as `occam_penalty` explains.
STARS_PER_GROUP, DISCOUNTED_STARS = 30.0, 2.0
#: Judgement: a clump is proposed with these half-member radii in pc, which span the prior, and these numbers of stars,
#: out to where `falloff` is this and the profile has fallen 300-fold.
CLUMP_PC, CLUMP_STARS, MIN_FALLOFF = (1.2, 3.0, 7.5), (4.0, 12.0, 40.0), 0.1
#: Judgement, for speed: a clump is fitted if it would add this to ln L, until so many have failed. Seeds at which its
#: density is over this share of its peak would repeat it. Each fit starts near its optimum, and takes so many steps.
MIN_GAIN, MAX_FAILURES, REPEAT_DENSITY, STEPS = 2.5, 4, 0.1, 12
#: Judgement: the halves of a split component start this many half-member radii to each side, where a pair's would be.
SPLIT_RADII = 0.7
#: Judgement: between two groups the density falls under this share of the lower peak, at one of so many points. It is
#: first smoothed, since on smaller scales binaries and misjudged errors make peaks of their own.
DIP, DIP_POINTS, SMOOTHING_PC, SMOOTHING_KM_S = 0.5, 12, 1.5, 0.7
#: Judgement: chance and binaries make no peak of more stars than this, so a richer one is smoothed less in velocity.
#: Its density is also better known, and so a shallower dip counts, up to the second number.
SMOOTHED_STARS, MAX_DIP = 20, 0.7
#: In parallax it is smoothed by the steps of the zero point with G and colour (Lindegren et al. 2021).
SMOOTHING_MAS = 0.03
#: Judgement: a component is a peak's halo if centred within this share of its own half-member radius of that peak
#: alone. If not, and so many times as wide, it is an envelope.
HALO_OFFSET, ENVELOPE_WIDTH = 0.5, 2
#: Judgement: a compact cluster is split only if its other groups together hold this share of its main one. Less than
#: that comes of binaries' astrometry, of dust, and of Gaia's uneven completeness in a crowded core.
MIN_SECONDARY_SHARE = 0.2
#: Judgement: between Plummer's slope, which lets one group hide its neighbours in its wings, and the usual fitted one.
SLOPE = 2.5


@dataclass(frozen=True)
class _Mixture:
    """Components, how many stars each holds, and the odds of each star (columns) on each (rows) against the field."""

    models: list[Model]
    counts: Floats
    odds: Floats

    @property
    def log_posterior(self) -> float:
        """ln L = sum(ln(1 + the odds)) - the counts, and the priors on the compact components."""
        priors = sum(each.log_prior() for each in self.models)
        return float(np.log1p(self.odds.sum(axis=0)).sum() - self.counts.sum() + priors)

    @property
    def occam_penalty(self) -> float:
        """ln of the Occam factor against the last component.

        Its prior is the density of the other stars, and n stars fix each of its five coordinates to 1 / sqrt(n).
        That makes its first star count for nothing; wide binaries are so common that the second counts for no more.
        """
        share, others = self.odds[-1] / (1 + self.odds.sum(axis=0)) + 1e-30, 1 + self.odds[:-1].sum(axis=0)
        contrast = share @ np.log1p(self.odds[-1] / others) / share.sum()
        return float(DISCOUNTED_STARS * contrast + 1.5 * np.log1p(self.counts[-1]) + np.log(STARS_PER_GROUP))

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
        return more if more.log_posterior - more.occam_penalty > self.log_posterior else self

    @classmethod
    def fitted(cls, models: list[Model], counts: Floats, stars: Points, per_density: Floats) -> Self:
        """Expectation-maximisation; ``per_density`` is each star's odds for a unit of cluster density."""
        vectors = [model.parameters() for model in models]
        # The priors are those at the first parallaxes, which hardly change.
        priors = [(angle_deg(R50_PC, model.mean[2]), model.prior_mas_yr) for model in models]
        odds = counts[:, None] * np.array([density_5d(each, stars) for each in vectors]) * per_density
        for _ in range(STEPS):
            shares = odds / (1 + odds.sum(axis=0))
            counts = shares.sum(axis=1) + 1e-6
            for index, (each, prior) in enumerate(zip(vectors, priors, strict=True)):
                vectors[index], odds[index] = _stepped(each, prior, stars, shares[index])
            odds *= counts[:, None] * per_density
        pairs = zip(vectors, models, strict=True)
        return cls([Model(**new._asdict(), is_envelope=old.is_envelope) for new, old in pairs], counts, odds)


def groups(fit: Fit) -> list[Model]:
    """The compact groups and the diffuse parents that make up a fit; none if it is one cluster."""
    cone, whole = fit.cone, fit.model
    rows = np.flatnonzero(fit.odds > MIN_GROUP_ODDS)
    rows = rows[np.argsort(cone.g_mag[rows], kind="stable")[:MAX_GROUP_STARS]]
    if (members := fit.probability[rows].sum()) < MIN_MEMBERS_TO_SPLIT:
        return []
    x, y = cone.offsets.take(rows, 1) + np.array([[cone.x], [cone.y]])
    stars = Points(x, y, cone.values.take(rows, 1), cone.errors.take(rows, 1))
    per_density = fit.odds[rows] / (members * density_5d(whole.parameters(), stars))
    mixture = _Mixture.fitted([replace(whole, slope=SLOPE)], np.array([members]), stars, per_density)
    mixture = _with_halves(_with_clumps(mixture, stars, per_density), stars, per_density)
    if len(mixture.models) > 2:
        mixture = _Mixture.fitted(mixture.models, mixture.counts, stars, per_density)
        mixture = _with_clumps(_with_halves(mixture, stars, per_density), stars, per_density)
    # A cluster is not split in proper motion more finely than its own dispersion.
    smoothing = max(pm_mas_yr(SMOOTHING_KM_S, whole.mean[2]), whole.dispersion_mas_yr * (not whole.is_diffuse))
    # A second group passes for larger errors of the whole, so those are fitted again to the richest group alone.
    main, share = mixture.counts.argmax(), np.zeros(len(cone.stars))
    share[rows] = mixture.odds[main] / (1 + mixture.odds.sum(axis=0))
    inflation = np.minimum(inflation_of(mixture.models[main], fit, share)[0], whole.inflation)
    # The dip must show in the brighter half of the stars, since the faint ones blur any pair.
    bright = rows[: len(rows) // 2]
    errors = median(inflated(cone.quoted[:, bright], inflation, cone.covariates[:, bright]))
    errors[2] += SMOOTHING_MAS**2
    for _ in range(2):  # A group that has taken in its halo may no longer be a peak.
        mixture = _Mixture.fitted(*_united(mixture, errors, smoothing), stars, per_density)
    sizes = sorted(count for model, count in zip(mixture.models, mixture.counts, strict=True) if not model.is_diffuse)
    if not sizes or not (whole.is_diffuse or sum(sizes[:-1]) > MIN_SECONDARY_SHARE * sizes[-1]):
        return []
    return [
        replace(_with_own_motion(model, whole), family=fit.evidence, inflation=inflation) for model in mixture.models
    ]


def _with_clumps(mixture: _Mixture, stars: Points, per_density: Floats) -> _Mixture:
    """The mixture with every compact clump that makes it likelier, each fitted with the component that it lies in."""
    seeds = np.sort(np.argsort(-mixture.odds.sum(axis=0), kind="stable")[: 3 * MAX_SEEDS])[:MAX_SEEDS]
    failures, mean = 0, mixture.models[0].mean
    clumps = [replace(Model.at(0.0, 0.0, angle_deg(size, mean[2]), mean), slope=SLOPE) for size in CLUMP_PC]
    gains = None
    while failures < MAX_FAILURES:
        if gains is None:
            unexplained = per_density / (1 + mixture.odds.sum(axis=0))
            gains = np.array([clump_gains(stars, unexplained, seeds, each.r50_deg, each.spread()) for each in clumps])
        if not len(seeds) or gains.max() < MIN_GAIN:
            break
        size, count, best = np.unravel_index(gains.argmax(), gains.shape)
        seed = seeds[best]
        clump = replace(clumps[size], x=stars.x[seed], y=stars.y[seed], mean=stars.values[:, seed].copy())
        host = int(mixture.odds[:, seed].argmax())
        counts = np.array([mixture.counts[host], CLUMP_STARS[count]])
        before, mixture = mixture, mixture.tried([host], [mixture.models[host], clump], counts, stars, per_density)
        near = density_5d(clump.parameters(), stars)[seeds]
        far = near < REPEAT_DENSITY * near[best]
        seeds, gains = seeds[far], gains[..., far] if mixture is before else None
        failures += mixture is before
    return mixture


def _with_halves(mixture: _Mixture, stars: Points, per_density: Floats) -> _Mixture:
    """The mixture with each component that spans a pair cut in two, along its long axis on the sky."""
    waiting = list(mixture.models)
    while waiting:
        model = waiting.pop()
        index = next(index for index, each in enumerate(mixture.models) if each is model)
        if mixture.counts[index] < MIN_MEMBERS_TO_SPLIT or model.is_diffuse:
            continue
        offsets = np.array([stars.x - model.x, stars.y - model.y])
        weights = mixture.odds[index] / (1 + mixture.odds.sum(axis=0)) / (model.r50_deg**2 + (offsets**2).sum(axis=0))
        dx, dy = SPLIT_RADII * model.r50_deg * np.linalg.eigh((offsets * weights) @ offsets.T)[1][:, 1]
        halves = [replace(model, x=model.x + s * dx, y=model.y + s * dy, r50_deg=model.r50_deg / 2) for s in (-1, 1)]
        before = mixture
        mixture = mixture.tried([index], halves, np.full(2, mixture.counts[index] / 2), stars, per_density)
        waiting += mixture.models[-2:] * (mixture is not before)
    return mixture


def _united(mixture: _Mixture, errors: Floats, smoothing: float) -> tuple[list[Model], Floats]:
    """The components and their counts, once each that is no peak has joined the nearest peak with no dip before it.

    One that is far wider than that peak, and is not simply its halo, stays apart as an envelope.
    """
    factors = np.sqrt(np.minimum(SMOOTHED_STARS / mixture.counts, 1))
    models = [_smoothed(model, factor * smoothing) for model, factor in zip(mixture.models, factors, strict=True)]
    places = np.array([(model.x, model.y, *model.mean) for model in models])

    def total(points: Floats) -> Floats:
        x, y, *values = points.T.copy()
        there = Points(x, y, np.array(values), np.repeat(errors[:, None], len(x), axis=1))
        return mixture.counts @ np.array([density_5d(model.parameters(), there) for model in models])

    kept, counts = dict(enumerate(mixture.models)), mixture.counts.copy()
    peaks: list[int] = []
    for index in np.argsort(-total(places), kind="stable").tolist():
        if (model := kept[index]).is_diffuse:
            continue
        paths = {peak: total(np.linspace(places[index], places[peak], DIP_POINTS)) for peak in peaks}
        dip = min(1 - (1 - DIP) * factors[index], MAX_DIP)
        joined = [peak for peak, path in paths.items() if path.min() > dip * path[0]]
        apart = {peak: math.dist(places[peak, :2], places[index, :2]) / model.r50_deg for peak in joined}
        if not joined:
            peaks.append(index)
            continue
        nearest = min(joined, key=apart.__getitem__)
        is_halo = apart[nearest] < HALO_OFFSET and sum(distance < 1 for distance in apart.values()) == 1
        if is_halo or model.r50_deg < ENVELOPE_WIDTH * models[nearest].r50_deg:
            counts[nearest] += counts[index]
            del kept[index]
        else:
            kept[index] = replace(model, is_envelope=True)
    return list(kept.values()), counts[list(kept)]


def _smoothed(model: Model, smoothing_mas_yr: float) -> Model:
    r50_deg = math.hypot(model.r50_deg, angle_deg(SMOOTHING_PC, model.mean[2]))
    dispersion = math.hypot(model.dispersion_mas_yr, smoothing_mas_yr)
    return replace(model, r50_deg=r50_deg, dispersion_mas_yr=dispersion)


@kernel
def density_5d(model: Parameters, stars: Points) -> Floats:
    """The normalised profile, times the `density` of proper motion and parallax."""
    squared = (stars.x - model.x) ** 2 + (stars.y - model.y) ** 2
    on_sky = central_density(model.r50_deg, model.slope) * power(
        falloff(squared, model.r50_deg, model.slope), model.slope
    )
    return on_sky * density(stars.values, stars.errors, model.mean, spread_of(model))[0]


@kernel
def _stepped(model: Parameters, priors: tuple[float, float], stars: Points, share: Floats) -> tuple[Parameters, Floats]:
    """One scoring step in the centre, in ln of the size and in the kinematics, and the new density.

    ``priors`` are the medians of those on the size and on the dispersion.
    """
    count = total = x = y = 0.0
    for i in range(len(share)):
        squared = (stars.x[i] - model.x) ** 2 + (stars.y[i] - model.y) ** 2
        weight = share[i] * SLOPE * falloff(squared, model.r50_deg, SLOPE) + 1e-30
        count, total, x, y = count + share[i], total + weight, x + weight * stars.x[i], y + weight * stars.y[i]
    gradient = 2 * ((SLOPE - 1) * count - total) - math.log(model.r50_deg / priors[0]) / R50_LN_WIDTH**2
    step = gradient / (4 * count * (SLOPE - 1) / (SLOPE + 1) + R50_LN_WIDTH**-2)
    r50_deg = model.r50_deg * math.exp(min(max(step, -MAX_LN_STEP), MAX_LN_STEP))
    mean, dispersion = step_kinematics(model, priors[1], stars.values, stars.errors, share + 1e-9)
    model = Parameters(x / total, y / total, r50_deg, SLOPE, mean, dispersion, 0.0)
    return model, density_5d(model, stars)


def _with_own_motion(part: Model, whole: Model) -> Model:
    """A part with the perspective put back that the whole's cone had taken out."""
    if not whole.has_perspective():
        return part
    shift = whole.perspective(np.array([part.x]), np.array([part.y]))[0][:, 0]
    receding = whole.receding_mas_yr * part.mean[2] / whole.mean[2]
    return replace(part, mean=part.mean + np.append(shift, 0), receding_mas_yr=receding)


@kernel
def clump_gains(stars: Points, unexplained: Floats, seeds: Integers, r50_deg: float, spread: Floats) -> Floats:
    """What a clump of each of `CLUMP_STARS` (rows) at each seed would add to ln L, were nothing refitted.

    For n stars it is sum(ln(1 + n `density_5d` unexplained)) - n over the other stars, with the seed's errors added
    to each one's and the correlations left out.
    """
    x, y, values, errors = stars
    # Seeds run along the inner loops, which vectorise. Products stand in for sums of logarithms.
    at, gains = np.empty((8, len(seeds))), np.zeros((len(CLUMP_STARS), len(seeds)))
    for s, seed in enumerate(seeds):
        at[0, s], at[1, s] = x[seed], y[seed]
        for axis in range(3):
            at[2 + axis, s], at[5 + axis, s] = values[axis, seed], errors[axis, seed] + spread[axis]
    products, odds = np.ones(gains.shape), np.empty(len(seeds))
    for i in range(len(x)):
        x0, y0, u, v, p = x[i], y[i], values[0, i], values[1, i], values[2, i]
        in_u, in_v, in_p = errors[0, i], errors[1, i], errors[2, i]
        peak = PEAK * central_density(r50_deg, SLOPE) * unexplained[i]
        for s in range(len(seeds)):
            fall = falloff((at[0, s] - x0) ** 2 + (at[1, s] - y0) ** 2, r50_deg, SLOPE)
            a, b, c = in_u + at[5, s], in_v + at[6, s], in_p + at[7, s]
            chi2_abc = ((at[2, s] - u) ** 2 * b + (at[3, s] - v) ** 2 * a) * c + (at[4, s] - p) ** 2 * a * b
            per_total = 1 / (a * b * c + chi2_abc / DEGREES)
            near, counts = a * b * c * per_total, (fall > MIN_FALLOFF) & (seeds[s] != i)
            # This is near⁶ fall^SLOPE / sqrt(a b c), without a third division.
            odds[s] = peak * counts * (near * near) ** 2 * near * fall * fall * math.sqrt(fall * near * per_total)
        for n in range(len(CLUMP_STARS)):
            count = CLUMP_STARS[n]
            for s in range(len(seeds)):
                products[n, s] *= 1 + count * odds[s]
            for s in range(len(seeds) * (i % 8 == 7)):
                if products[n, s] > 1e100:
                    gains[n, s], products[n, s] = gains[n, s] + math.log(products[n, s]), 1.0
    for n in range(len(CLUMP_STARS)):
        for s in range(len(seeds)):
            gains[n, s] += math.log(products[n, s]) - CLUMP_STARS[n]
    return gains
