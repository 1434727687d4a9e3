"""Membership probabilities from the mixture, in position, proper motion, parallax, colour and radial velocity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ocsearch.candidates import Candidate, Field, Membership
from ocsearch.core.errors import InputError
from ocsearch.mixture.background import STEPS, Background
from ocsearch.mixture.colours import with_colours
from ocsearch.mixture.cone import CONE_RADII, Cone
from ocsearch.mixture.fit import fit_cluster, fit_cone
from ocsearch.mixture.model import Model
from ocsearch.mixture.neighbours import beside, fit_jointly, without
from ocsearch.mixture.sample import BINS, Sample
from ocsearch.mixture.selection import with_field_selection
from ocsearch.mixture.velocities import with_velocities
from ocsearch.sky.scales import angle_deg

#: Judgement, for speed: the cluster is fitted to so many of the brightest comoving stars, and judges the rest in so
#: many steps. The colours are then fitted in so many rounds.
MAX_FITTED_STARS, FINAL_STEPS, COLOUR_ROUNDS = 40_000, 10, 3
#: Judgement: the background and the cluster are fitted in turn until the field's stars change by under this share,
#: at most so many times. Once is enough unless the cluster outnumbers its field.
BACKGROUND_TOLERANCE, MAX_BACKGROUND_FITS = 0.02, 8
#: Judgement: the field is one half-member radius wider than the cone, and spans at least 25 pc, held between two
#: angles so that it has stars for a background. A plane distorts more than the last angle.
FIELD_PC, FIELD_FLOOR_DEG, MAX_FIELD_DEG = 25, (0.2, 0.35), 45


@dataclass(frozen=True)
class Mixture:
    """Calibrated probabilities: of the stars given 0.7, about seven in ten are members."""

    #: Above this a star is a member.
    member_probability: float = 0.5
    #: With fewer members the candidate is rejected as a multiple star. A shallow table shows few of any cluster.
    min_members: int = 6
    finds_its_cluster: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not (0 < self.member_probability < 1 and self.min_members >= 5):
            raise InputError("The mixture needs a member_probability between 0 and 1, and min_members of 5 or more.")

    def radius_deg(self, candidate: Candidate) -> float:
        """The radius of the field to pass."""
        floor = np.clip(angle_deg(FIELD_PC, candidate.parallax), *FIELD_FLOOR_DEG)
        return min(max((CONE_RADII + 1) * candidate.r50_deg, floor), MAX_FIELD_DEG)

    def __call__(
        self, field: Field, candidate: Candidate, rng: np.random.Generator, neighbours: Sequence[Candidate] = ()
    ) -> Membership:
        """Judge the stars of a field, which the ``neighbours``, other clusters in it, compete for."""
        sample = Sample.of(field)
        models = [Model.of(each, field.plane) for each in (*neighbours, candidate)]
        # The background is first fitted without the stars that proposed the clusters, and then without their members.
        proposed = np.concatenate([each.source_ids for each in (*neighbours, candidate)])
        background = Background.fit(sample, 1.0 * sample.are_among(proposed), STEPS // 3)
        # Beside neighbours a free fit would slide onto their stars, so there the search's position and size stand.
        is_held = bool(neighbours) and candidate.dispersion_mas_yr > 0
        fits = fit_jointly(models, sample, background, MAX_FITTED_STARS)
        for _ in range(MAX_BACKGROUND_FITS):
            free = without(background, fits).free
            background = Background.fit(sample, 1 - free, STEPS // 2, background)
            if neighbours:
                fits = fit_jointly([each.model for each in fits], sample, background, MAX_FITTED_STARS)
            rest = beside(fits, len(neighbours), background)
            fit = fit_cluster(replace(fits[-1].model, is_held=is_held), sample, rest, MAX_FITTED_STARS)
            fit = fits[-1] = with_field_selection(fit)
            if abs(without(background, fits).free.sum() - free.sum()) < BACKGROUND_TOLERANCE * free.sum():
                break
        if fit.cone.bins < BINS:
            cone = Cone.around(fit.model, sample, rest, len(sample))
            fit = with_field_selection(fit_cone(replace(fit.model, is_held=True), cone, FINAL_STEPS))
        fit = with_velocities(with_colours(fit, sample, rest, COLOUR_ROUNDS, off_sequence=True), sample, rest)
        probability = np.zeros(len(sample))
        probability[sample.rows[fit.cone.stars]] = fit.probability
        is_member = probability > self.member_probability
        is_too_few = is_member.sum() < self.min_members
        return Membership(probability, is_member, rejection=f"fewer than {self.min_members} members" * bool(is_too_few))
