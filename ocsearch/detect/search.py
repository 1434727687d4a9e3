"""The default search: scan for peaks, then let the mixture decide which are real."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from ocsearch.candidates import Candidate, Field
from ocsearch.core.quantiles import median
from ocsearch.detect.scan import Peaks, is_seed, scan
from ocsearch.detect.significance import significance
from ocsearch.mixture.background import Background
from ocsearch.mixture.colours import with_colours
from ocsearch.mixture.cone import Cone
from ocsearch.mixture.fit import MIN_FITTED_MEMBERS, Fit, fit_cluster, fit_cone, refitted
from ocsearch.mixture.groups import groups
from ocsearch.mixture.model import Model
from ocsearch.mixture.multiples import evidence_of_multiple_star
from ocsearch.mixture.neighbours import beside, fit_jointly, without
from ocsearch.mixture.sample import BINS, MIN_DENSITY_CONTRAST, Sample
from ocsearch.mixture.selection import against_selection
from ocsearch.mixture.spurious import evidence_of_spurious_solutions
from ocsearch.mixture.velocities import with_velocities
from ocsearch.stars import Floats, Mask

#: Judgement: fewer stars cannot show what the field is like.
MIN_FIELD_STARS = 30
#: Judgement, for speed: the test reads the brightest stars that move like a peak; a cluster then claims faint ones too.
TESTED_STARS, CLAIMED_STARS = 2500, 15_000
#: Judgement, for speed: the evidence from astrometry alone under which a fit is abandoned, and under which its colours
#: are not tried. Both are over 20 short of the 11.2 that gives 5 sigma.
ABANDON_EVIDENCE, MIN_COLOUR_EVIDENCE = -13.0, -11.5
#: Judgement: from this evidence (4.5 sigma) a cluster claims its stars before the next peak is tested. Under the second
#: (5.6 sigma) the colours can decide the verdict, and get more rounds.
CLAIM_EVIDENCE, SECURE_EVIDENCE = 5.0, 20
#: Judgement, for speed: radial velocities seldom raise a fit from under this evidence (3.8 sigma) to the threshold.
MIN_VELOCITY_EVIDENCE = -2.0
#: Peaks that the evidence is against are too many to list.
MIN_LISTED_EVIDENCE = 0.0
#: Judgement, for speed: a seed would repeat a fit if it has these odds in it, or is within this chi² of its peak.
TESTED_ODDS, TESTED_CHI2 = 0.15, 4
#: Judgement: clusters with this share of the seeds bias the background, which is then refitted, up to so many times.
CROWDED_SHARE, MAX_BACKGROUND_FITS = 0.08, 3
#: A cluster is split only into groups of which two would be published at the default threshold.
MIN_GROUP_SIGMAS = 5.0
#: Judgement: a first guess has the half-member radius of a uniform aperture. A group, already fitted, needs few steps.
R50_PER_APERTURE, GROUP_STEPS = 0.7, 3


@dataclass(frozen=True)
class Search:
    """Find candidates, and give each its evidence."""

    #: The scan's score from which a peak is tested. Lower is slower, and finds little more.
    least_score: float = 5.5

    def __call__(
        self, field: Field, parallaxes: tuple[float, float] = (-np.inf, np.inf), seeding: Mask | None = None
    ) -> list[Candidate]:
        """Test the peaks within a range of parallax.

        Those that the evidence is against are left out, unless they were the best so far. ``seeding`` limits the
        peaks to some of the field's stars.
        """
        if len(field.stars) < MIN_FIELD_STARS:
            return []
        sample = Sample.of(field)
        taken: Floats = np.zeros(len(sample))
        seeds, allowed = is_seed(sample), np.ones(len(sample), bool) if seeding is None else seeding[sample.rows]
        allowed &= ~sample.is_suspect
        for _ in range(MAX_BACKGROUND_FITS):
            background = Background.fit(sample, taken)
            peaks = scan(sample, background, self.least_score, parallaxes, allowed)
            fits, background = _test(peaks, _densest_place(sample, allowed), sample, background)
            before, taken = taken, 1 - background.free
            if (taken - before)[seeds].sum() <= CROWDED_SHARE * (1 - before)[seeds].sum():
                break
        return [_candidate(fit, sample, field) for fit in fits if parallaxes[0] < fit.model.mean[2] < parallaxes[1]]


def tested(candidate: Candidate, field: Field) -> Candidate:
    """A candidate from elsewhere, refitted and given its evidence, unless the field is too small to test it."""
    if len(field.stars) < MIN_FIELD_STARS:
        return candidate
    sample = Sample.of(field)
    taken = sample.are_among(candidate.source_ids)
    background = Background.fit(sample, taken * (taken.mean() > CROWDED_SHARE / 2) * 1.0)
    fit = fit_cluster(Model.of(candidate, field.plane), sample, background, TESTED_STARS)
    return _candidate(_in_full(fit, sample, background), sample, field)


def _test(peaks: Peaks, densest: list[Model], sample: Sample, background: Background) -> tuple[list[Fit], Background]:
    """Fit each guess in turn against the field and the clusters found before it."""
    waiting = np.ones(len(sample), bool)
    fits: list[Fit] = []
    for guess in chain(_guesses(peaks, sample, waiting), densest):
        fit = fit_cluster(guess, sample, background, TESTED_STARS, give_up_below=ABANDON_EVIDENCE)
        _mark_tested(waiting, fit)
        if fit.evidence > MIN_COLOUR_EVIDENCE and fit.probability.sum() >= MIN_FITTED_MEMBERS:
            fit = _in_full(fit, sample, background)
        if fit.evidence >= CLAIM_EVIDENCE:
            for each in _in_parts(fit, sample, background):
                fits.append(each)
                background = without(background, [each])
                _mark_tested(waiting, each)
        elif fit.evidence > min(MIN_LISTED_EVIDENCE, max((each.evidence for each in fits), default=-np.inf)):
            fits.append(fit)
    return fits, background


def _mark_tested(waiting: Mask, fit: Fit) -> None:
    """A seed among a fit's likely stars would only lead to it again. One in a diffuse fit may be a cluster within."""
    if not fit.model.is_diffuse:
        waiting[fit.cone.stars[fit.odds > TESTED_ODDS]] = False


def _in_parts(fit: Fit, sample: Sample, background: Background) -> list[Fit]:
    """The fit or, where it spans several groups that each stand on their own, each of them fitted beside the others."""
    fits = fit_jointly(groups(fit), sample, background, CLAIMED_STARS)
    for index, each in enumerate(fits):
        rest, model = beside(fits, index, background), refitted(each)
        fits[index] = fit_cone(model, Cone.around(model, sample, rest, CLAIMED_STARS), GROUP_STEPS)
        if not model.is_diffuse:
            fits[index] = _in_full(fits[index], sample, rest)
    secure = sum(significance(each.evidence) >= MIN_GROUP_SIGMAS and not each.model.is_diffuse for each in fits)
    return [each for each in fits if each.evidence > 0] if secure >= 2 - fit.model.is_diffuse else [fit]


def _in_full(fit: Fit, sample: Sample, background: Background) -> Fit:
    """The fit with its colours and, if it may be real, its velocities and the faint stars that were left out."""
    if fit.cone.bins == BINS or fit.evidence < CLAIM_EVIDENCE:
        fit = with_colours(fit, sample, background, rounds=1)
    if fit.cone.bins < BINS and fit.evidence > 0:
        fit = fit_cone(fit.model, Cone.around(fit.model, sample, background, CLAIMED_STARS))
        fit = with_colours(fit, sample, background, rounds=1)
    if 0 < fit.evidence < SECURE_EVIDENCE:
        fit = with_colours(fit, sample, background, rounds=2)
    if fit.evidence > MIN_VELOCITY_EVIDENCE:
        fit = with_velocities(fit, sample, background)
    if fit.evidence >= CLAIM_EVIDENCE:
        fit = replace(fit, against_field=min(fit.against_field, against_selection(fit, sample, background)))
    return fit


def _guesses(peaks: Peaks, sample: Sample, waiting: Mask) -> Iterator[Model]:
    """A model at each peak that is still ``waiting``; the lower peaks that are like it then wait no longer."""
    x, y, values = sample.x[peaks.stars], sample.y[peaks.stars], sample.values[:, peaks.stars]
    variances = sample.errors[:3, peaks.stars]
    for index, (star, radius) in enumerate(zip(peaks.stars, peaks.radius_deg, strict=True)):
        if waiting[star]:
            centre = peaks.centres[:, index].copy()
            guess = Model.at(centre[0], centre[1], R50_PER_APERTURE * radius, centre[2:])
            near = np.flatnonzero((x - guess.x) ** 2 + (y - guess.y) ** 2 < radius**2)
            total = variances[:, near] + (variances[:, index] + guess.spread()[:3])[:, None]
            chi2 = ((values[:, near] - guess.mean[:, None]) ** 2 / total).sum(axis=0)
            waiting[peaks.stars[near[chi2 < TESTED_CHI2]]] = False
            yield guess


def _densest_place(sample: Sample, allowed: Mask) -> list[Model]:
    """A model of the stars where they are densest, if any place stands out.

    The background describes a distant object that holds most of the stars, and so the scan sees no peak in it.
    """
    square, counts, side = sample.counts_in_squares
    own = np.bincount(square[allowed], minlength=len(counts))
    if own.max() < max(MIN_DENSITY_CONTRAST * median(counts), MIN_FIELD_STARS):
        return []
    stars = np.flatnonzero(allowed & (square == own.argmax()))
    r50_deg = side * np.sqrt((counts > counts.max() / 2).sum() / np.pi)
    mean = median(sample.values[:, stars])
    return [Model.at(sample.x[stars].mean(), sample.y[stars].mean(), r50_deg, mean)]


def _candidate(fit: Fit, sample: Sample, field: Field) -> Candidate:
    ids = field.stars["source_id"].to_numpy()[sample.rows[fit.cone.stars[fit.odds > 1]]]
    evidence = replace(fit, against_field=fit.against_field - evidence_of_multiple_star(fit)).evidence
    evidence -= evidence_of_spurious_solutions(fit, sample)
    return replace(fit.model.candidate(field.plane), source_ids=np.sort(ids), evidence=evidence)
