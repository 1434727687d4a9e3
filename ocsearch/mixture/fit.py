"""Fit a cluster against the field, and find the evidence for it.

The stars are a Poisson process with three parts, in bins of G:

- the cluster: its profile over the real footprint, times the selection, times its kinematics with inflated errors;
- the field: the background's kinematics, at a surface density that may change from zone to zone, as dust makes it;
- the comoving field component: the cluster's kinematics, distributed on the sky as the field is. It takes up the
  background's misfit, which the cluster would otherwise count as members.

The evidence is ln of the likelihood ratio, priors included, against the better of two null hypotheses: the field and
its comoving component alone; and a stream, which is the cluster's own stars spread evenly over the sky. `selection`
tests a fit that passes both against a third.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import Any

import numpy as np

from ocsearch.mixture import errors
from ocsearch.mixture import steps as em
from ocsearch.mixture.background import Background
from ocsearch.mixture.cone import ZONES, Cone
from ocsearch.mixture.model import RADIAL_PRIOR_KM_S, Model, central_density
from ocsearch.mixture.sample import BINS, Sample
from ocsearch.mixture.student import invert, sums
from ocsearch.sky.scales import angle_deg, pm_mas_yr
from ocsearch.stars import Floats

#: The mean of the exponential prior on a stream's stars per pc². Judgement: far below any cluster's density.
STREAM_PER_PC2 = 0.025
#: ln of the prior odds that comoving stars are a stream and not a cluster. Judgement: against a stream the cluster pays
#: no Occam factor for its centre and size, and this stands in for it. docs/search.md gives its measured effect.
STREAM_LOG_ODDS = 6.5
#: Chance makes thousands of weak clumps for each real stream. So the further the field is ruled out, the fewer trials
#: the stream has had, and the evidence against it counts for more: by this share of the difference, up to this much.
#: Judgement; the significance is calibrated with both in place.
SURPLUS_SHARE, MAX_SURPLUS = 0.2, 5.0
#: Judgement: stars within one such bin of G count once against a stream, so that repeated rows make no cluster.
STREAM_BIN_MAG = 0.2
#: Judgement: a fit has converged when a new cone changes its size by less than this in ln, and its evidence by less
#: than a step within the noise of the Laplace approximation plus a share that only matters to rich clusters.
SIZE_TOLERANCE, EVIDENCE_TOLERANCE, EVIDENCE_TOLERANCE_SHARE = 0.25, 1.5, 0.05
#: Judgement: fits start near their optimum, so a fixed few steps serve on the first cone and on each of so many more.
FIRST_STEPS, LATER_STEPS, MAX_LATER_CONES = 5, 6, 6
#: Judgement: fewer stars than this fix no centre, size and proper motion.
MIN_FITTED_MEMBERS = 3


@dataclass(frozen=True)
class Fit:
    model: Model
    cone: Cone
    #: Of each of the cone's stars: the odds on membership.
    odds: Floats
    #: The evidence against each null hypothesis.
    against_field: float
    against_stream: float
    #: The part of the odds that is due to colour and radial velocity.
    extra_ratio: Floats | float
    #: ln of the priors and the Occam factor, which the evidence against the field includes.
    log_prior: float

    @property
    def evidence(self) -> float:
        surplus = max(self.against_field - self.against_stream, 0)
        return min(self.against_field, self.against_stream + min(SURPLUS_SHARE * surplus, MAX_SURPLUS))

    @cached_property
    def probability(self) -> Floats:
        return self.odds / (1 + self.odds)


def fit_cone(
    model: Model, cone: Cone, steps: int = FIRST_STEPS, extra_ratio: Floats | float = 1.0, is_tested: bool = True
) -> Fit:
    """Refine a model on the stars of one cone, by expectation-maximisation.

    ``extra_ratio`` is how much likelier each star's colour and radial velocity are in the cluster than in the field.
    A fit that is not ``is_tested`` has only its odds, and NaN for its evidence.
    """
    start = model.parameters(cone.x, cone.y)
    selection = np.ones((BINS, ZONES)) if model.selection is None else model.selection
    counts = em.first_counts(cone, start, np.full(BINS, np.nan) if model.counts is None else model.counts, selection)
    profiles = model.size_prior(em.RADII * cone.radius_deg) + em.SLOPE_PRIOR, np.log(em.PROFILES @ cone.ring_areas)
    options = em.Options(steps, model.counts is not None, model.is_held, model.prior_mas_yr, *profiles)
    best, parts = em.refine(cone, np.full(len(cone.stars), extra_ratio), start, counts, options)
    found: dict[str, Any] = best._asdict() | {"x": cone.x + best.x, "y": cone.y + best.y}
    model = replace(model, **found, counts=counts.members, selection=counts.selection)

    odds = parts.cluster / (1 + best.comoving * parts.comoving_unit)
    if not is_tested:
        return Fit(model, cone, odds, np.nan, np.nan, extra_ratio, np.nan)
    probability, over_prior = odds / (1 + odds), counts.members / counts.prior_mean
    prior = model.log_prior() + errors.log_prior(model.inflation, _inflation_scales(model))
    prior += em.BIN_SHAPE * (np.log(over_prior) - over_prior + 1).sum()
    against_stream, against_field = em.log_likelihood_ratios(cone, best.comoving, counts, parts)
    against_stream += prior + _log_odds_against_stream(model, cone, probability)
    prior += _log_occam_factor(model, cone, probability)
    return Fit(model, cone, odds, float(against_field + prior), float(against_stream), extra_ratio, float(prior))


def _inflation_scales(model: Model) -> Floats:
    assert model.counts is not None
    return errors.prior_scales(model.counts.sum() * central_density(model.r50_deg, model.slope))


def _log_odds_against_stream(model: Model, cone: Cone, probability: Floats) -> float:
    """ln of the prior odds against a stream as dense as the members: the only evidence where they fill the cone.

    Under the exponential prior, an area A holds n stars of a stream with a chance that goes as (1 + 1 / (mean A))^-n.
    """
    stars = np.minimum(np.bincount((cone.g_mag.clip(0) / STREAM_BIN_MAG).astype(int), probability**2), 1).sum()
    area_pc2 = cone.ring_areas.sum() / angle_deg(1, model.mean[2]) ** 2
    return stars * np.log1p(1 / (STREAM_PER_PC2 * area_pc2)) - STREAM_LOG_ODDS


def _log_occam_factor(model: Model, cone: Cone, probability: Floats) -> float:
    """ln of the share of the prior that the fitted centre and kinematics occupy (Laplace's approximation).

    The prior is one cluster a square degree, moving like the field. Chance makes many more sharp clumps than broad
    ones, and this is what puts them on one scale.
    """
    certain = probability**2 + 1e-12
    xx, yy, zz, *across = sums(cone.values, cone.errors, model.mean, model.spread(), certain)[1].tolist()
    field_density = np.log(cone.field_density * cone.free) @ certain / certain.sum() if len(certain) else 0.0
    kinematics = field_density + 0.5 * log(invert(xx + 1, yy + 1, zz + 1, *across)[-1] * (2 * np.pi) ** 3)
    return min(kinematics, 0) + np.log(np.pi * model.r50_deg**2 / (certain.sum() + 1))


def with_perspective(fit: Fit) -> Model:
    """The model, with the radial velocity that its members' proper motions show by perspective."""
    model, cone = fit.model, fit.cone
    if not model.has_perspective():
        return model
    design = model.perspective(model.x + cone.offsets[0], model.y + cone.offsets[1])[1]
    # Depth scales a star's proper motion and parallax together, so the fit is conditioned on the parallax.
    spread = model.spread()
    residual = cone.values - model.mean[:, None]
    gain = spread[4:6, None] / (cone.errors[2] + spread[2])
    weights = fit.probability / (cone.errors[:2] + spread[:2, None] - gain * spread[4:6, None])
    design = design - (weights * design).sum(axis=1, keepdims=True) / (weights.sum(axis=1, keepdims=True) + 1e-30)
    prior = pm_mas_yr(RADIAL_PRIOR_KM_S, model.mean[2]) ** -2
    gradient = (weights * design * (residual[:2] - gain * residual[2])).sum() - prior * model.receding_mas_yr
    return replace(model, receding_mas_yr=model.receding_mas_yr + gradient / ((weights * design**2).sum() + prior))


def inflation_of(group: Model, fit: Fit, probability: Floats) -> tuple[Floats, float]:
    """The errors' inflation and the dispersion of a group, to which the fit's stars belong with this probability."""
    cone, priors = fit.cone, (_inflation_scales(fit.model), group.prior_mas_yr)
    stars = errors.Residuals(cone.values - group.mean[:, None], cone.quoted, cone.covariates, probability)
    return errors.fitted_inflation(group.parameters(), fit.model.inflation, *priors, stars)


def refitted(fit: Fit) -> Model:
    """The model with the parameters that only a new cone takes in: the radial velocity and the errors' inflation."""
    model = with_perspective(fit)
    inflation, dispersion = inflation_of(model, fit, fit.probability)
    return replace(
        model, inflation=inflation, dispersion_mas_yr=model.dispersion_mas_yr if model.is_held else dispersion
    )


def fit_cluster(
    model: Model, sample: Sample, background: Background, max_stars: int, give_up_below: float = -np.inf
) -> Fit:
    """Fit from a first guess, gathering the cone again as the model moves and grows.

    A fit whose evidence is under ``give_up_below`` after the first few steps is returned as it stands.
    """
    fit = fit_cone(model, Cone.around(model, sample, background, max_stars))
    for _ in range(MAX_LATER_CONES):
        if fit.evidence < give_up_below or (fit.probability.sum() < MIN_FITTED_MEMBERS and give_up_below > -np.inf):
            break
        model, before, inflation = refitted(fit), fit.evidence, fit.model.inflation
        fit = fit_cone(model, Cone.around(model, sample, background, max_stars), LATER_STEPS)
        changes = np.append((1 + model.inflation) / (1 + inflation), fit.model.r50_deg / model.r50_deg)
        grown = abs(np.log(changes)).max() > SIZE_TOLERANCE
        if not grown and (fit.evidence < before + EVIDENCE_TOLERANCE + EVIDENCE_TOLERANCE_SHARE * before):
            break
    return fit
