"""Members as Cui et al. (2026) choose them: Vasilevskis-Sanders probabilities, the radial profile, then colours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ocsearch.candidates import Candidate, Field, Membership
from ocsearch.core.errors import InputError
from ocsearch.core.quantiles import median, quantile
from ocsearch.measure.profile import RadialProfile
from ocsearch.measure.rings import radii_arcmin
from ocsearch.measure.scatter import SIGMA_PER_MAD
from ocsearch.membership.sanders import model
from ocsearch.membership.sanders.model import Gaussian, Kinematics, fit_fraction, probability
from ocsearch.membership.sanders.search import MAX_FIELD_SAMPLE, Clump, find_clumps
from ocsearch.sky.frames import mean_position
from ocsearch.stars import Floats, Mask, Stars, column

#: Judgement: with fewer stars there is no field to tell a cluster from. The cone spans at least this many half-member
#: radii, so that the background lies outside the cluster.
MIN_SANDERS_STARS, MIN_CONE_RADII = 30, 6.0
#: Rings are sized for no smaller a parallax (mas): three times the smallest error that a mean parallax can have.
MIN_RING_PARALLAX = 0.08
#: Judgement: the probabilities and r_clu depend on each other, and settle in this many rounds.
PROFILE_ROUNDS = 3
#: Judgement: a colour is compared with this many members of like G, whose scatter counts as at least this many
#: magnitudes, so that binaries stay. This fraction, the brightest, is spared: giants and blue stragglers lie there.
SEQUENCE_STARS, MIN_SEQUENCE_SIGMA, SPARED_FRACTION = 21, 0.1, 0.25
#: Judgement: for another method's members, the Gaussians need this many members and field stars, the cluster's is
#: fitted in this many steps, and the radius that holds this fraction of the members stands for r_clu.
MIN_GIVEN_MEMBERS, MIN_GIVEN_FIELD, GIVEN_STEPS, GIVEN_QUANTILE = 3, 10, 5, 0.8


@dataclass(frozen=True)
class Sanders:
    """The membership method of Cui et al. (2026, section 3). The first four defaults are the paper's, the rest ours.

    ``probability`` is the smaller of ``p_mu`` and ``p_parallax``, and 0 beyond the boundary or off the sequence.
    """

    #: The radius of the field. It grows to six half-member radii for a nearby cluster.
    cone_arcmin: float = 45.0
    #: Both probabilities must reach this for the profile (the paper's section 3.3 says 0.5).
    profile_probability: float = 0.2
    #: Both probabilities must reach this for a member.
    member_probability: float = 0.5
    #: Where members end: "r_clu", or "r_c" to keep only the core, as the paper does for two clusters.
    boundary: str = "r_clu"
    #: With fewer members the candidate is rejected.
    min_members: int = 10
    #: How far a member's colour may lie from the sequence, in robust sigmas; inf keeps every colour.
    colour_sigmas: float = 3.5
    #: How far from the given position the centre may be, unless the cluster itself is wider.
    search_arcmin: float = 3.0
    #: The ln L that tells a cluster from blank sky (scripts/measure/benchmark_sanders.py blank).
    min_evidence: float = 18.0

    def __post_init__(self) -> None:
        if self.boundary not in ("r_clu", "r_c"):
            raise InputError(f'boundary must be "r_clu" or "r_c", not "{self.boundary}"')
        for name in ("profile_probability", "member_probability"):
            if not 0 < getattr(self, name) < 1:
                raise InputError(f"{name} must lie between 0 and 1, not {getattr(self, name)}")
        for name in ("cone_arcmin", "min_members", "colour_sigmas", "search_arcmin"):
            if not getattr(self, name) > 0:
                raise InputError(f"{name} must be above 0, not {getattr(self, name)}")


@dataclass(frozen=True)
class SandersMethod:
    """The `MembershipMethod` with these settings, which uses the run's radial profile."""

    settings: Sanders
    profile: RadialProfile
    finds_its_cluster: ClassVar[bool] = True

    def radius_deg(self, candidate: Candidate) -> float:
        """The radius of the field to pass: the paper's cone, or more for a cluster that would fill it."""
        return float(np.fmax(self.settings.cone_arcmin / 60, MIN_CONE_RADII * candidate.r50_deg))

    def __call__(
        self, field: Field, candidate: Candidate, rng: np.random.Generator, neighbours: Sequence[Candidate] = ()
    ) -> Membership:
        """The membership of the stars of ``field``, which should have been through `ZeroPoint`."""
        if len(field.stars) < MIN_SANDERS_STARS:
            return _rejected(field, f"fewer than {MIN_SANDERS_STARS} stars in the field")
        stars = Kinematics.of(field)
        position = 60 * np.array(field.plane.project(candidate.ra, candidate.dec))
        reason = "no motion is commoner here than in the surrounding field"
        for clump in find_clumps(field, stars, candidate, self.settings.search_arcmin):
            if clump.evidence < self.settings.min_evidence:
                break
            offset = np.hypot(*(clump.position - position))
            if offset <= max(self.settings.search_arcmin, clump.aperture_arcmin):
                return self._members(field, stars, clump, rng)
            reason = f"only the outskirts of a cluster {offset:.1f} arcmin away"
        return _rejected(field, reason)

    def _members(self, field: Field, stars: Kinematics, clump: Clump, rng: np.random.Generator) -> Membership:
        ra, dec = map(float, field.plane.deproject(*clump.position / 60))
        radius, settings = radii_arcmin(field, (ra, dec)), self.settings
        # The fractions refer to the stars within r_clu, which in turn comes from the probabilities.
        reach, distance_pc = clump.aperture_arcmin, 1000 / max(clump.cluster.centre[2], MIN_RING_PARALLAX)
        ln_ratios = _ln_ratios(stars, clump.cluster, clump.field)
        for _ in range(PROFILE_ROUNDS):
            columns = _probabilities(*ln_ratios, radius <= reach)
            lesser = np.minimum(columns["p_mu"], columns["p_parallax"])
            selected = lesser >= settings.profile_probability
            structure = self.profile(field, selected, (ra, dec), distance_pc, rng)
            if np.isnan(structure.r_clu):
                break
            reach = structure.r_clu
        if np.isnan(structure.r_clu) and not structure.fills_field:
            return _rejected(field, "the radial profile shows no overdensity")

        # A cluster that fills the field has no boundary within it.
        lesser[radius > getattr(structure, settings.boundary)] = 0
        lesser[off_sequence(field.stars, lesser >= settings.member_probability, settings.colour_sigmas)] = 0
        is_member = lesser >= settings.member_probability
        if is_member.sum() < settings.min_members:
            return _rejected(field, f"fewer than {settings.min_members} members")
        flags = ("members_within_core",) if settings.boundary == "r_c" and np.isfinite(structure.r_c) else ()
        return Membership(lesser, is_member, columns, flags, profiled=(selected, (ra, dec), distance_pc))


def sanders_probabilities(field: Field, is_member: Mask) -> dict[str, Floats]:
    """``p_mu`` and ``p_parallax`` of every star, for a cluster whose members another method chose."""
    if np.count_nonzero(is_member) < MIN_GIVEN_MEMBERS or np.count_nonzero(~is_member) < MIN_GIVEN_FIELD:
        return dict(_rejected(field, "").columns)
    stars = Kinematics.of(field)
    members = stars[is_member]
    centre = median(members.values.T)
    cluster = Gaussian(centre, model.typical_sigma(centre[2]))
    for _ in range(GIVEN_STEPS):
        cluster = model.step_cluster(members, np.ones(len(members.values)), cluster)
    radius = radii_arcmin(field, mean_position(field.stars["ra"][is_member], field.stars["dec"][is_member]))
    others = np.flatnonzero(~is_member)
    background = model.fit_field(stars[others[np.argsort(radius[others])[:MAX_FIELD_SAMPLE]]])
    inside = radius <= quantile(radius[is_member], GIVEN_QUANTILE)
    return _probabilities(*_ln_ratios(stars, cluster, background), inside)


def off_sequence(stars: Stars, members: Mask, sigmas: float) -> Mask:
    """The members whose BP - RP is over ``sigmas`` robust deviations from the median of the members nearest in G."""
    colour, g_mag = column(stars, "bp_rp"), column(stars, "phot_g_mean_mag")
    rows = np.flatnonzero(members & np.isfinite(colour))
    outliers = np.zeros(len(stars), bool)
    if len(rows) >= SEQUENCE_STARS:
        rows = rows[np.lexsort((colour[rows], g_mag[rows]))]
        first = (np.arange(len(rows)) - SEQUENCE_STARS // 2).clip(0, len(rows) - SEQUENCE_STARS)
        neighbours = sliding_window_view(colour[rows], SEQUENCE_STARS)[first]
        usual = median(neighbours)
        spread = np.maximum(SIGMA_PER_MAD * median(np.abs(neighbours - usual[:, None])), MIN_SEQUENCE_SIGMA)
        outliers[rows] = np.abs(colour[rows] - usual) > sigmas * spread
        outliers[rows[: int(SPARED_FRACTION * len(rows))]] = False
    return outliers


def _ln_ratios(stars: Kinematics, cluster: Gaussian, field: Gaussian) -> tuple[Floats, Floats]:
    return cluster.ln_pm(stars) - field.ln_pm(stars), cluster.ln_parallax(stars) - field.ln_parallax(stars)


def _probabilities(pm: Floats, parallax: Floats, inside: Mask) -> dict[str, Floats]:
    """Equations 3 and 8, each with the cluster's fraction of the stars that it applies to.

    For the proper motion those are the stars ``inside`` the cluster's radius: with the whole cone's fraction, no faint
    star could reach 0.5. For the parallax they are those among them with ``p_mu`` of 0.5 or more: a distant cluster's
    parallax is much like the field's, so it can exclude a star but seldom confirm it.
    """
    p_mu = probability(pm, fit_fraction(pm[inside]))
    return {"p_mu": p_mu, "p_parallax": probability(parallax, fit_fraction(parallax[inside & (p_mu >= 0.5)]))}


def _rejected(field: Field, reason: str) -> Membership:
    count = len(field.stars)
    columns = {name: np.full(count, np.nan) for name in ("p_mu", "p_parallax")}
    return Membership(np.zeros(count), np.zeros(count, bool), columns, rejection=reason)
