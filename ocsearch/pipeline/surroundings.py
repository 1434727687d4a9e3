"""Analysing a candidate among the stars around it, whether those lie in a store or in memory."""

from dataclasses import dataclass, replace

from ocsearch.candidates import Candidate
from ocsearch.jobs.runner import task_rng
from ocsearch.pipeline.analysis import Analysis, Outcome, weak_rejection
from ocsearch.pipeline.config import Config
from ocsearch.pipeline.detection import is_weak
from ocsearch.results.cluster import Label
from ocsearch.sky.pixels import Cover
from ocsearch.sources.loaded import Sky
from ocsearch.sources.store.parts import Selection
from ocsearch.stars import Provenance, Stars

_THINNED = {"faint_stars_not_read": "The cone was too wide and crowded to read its faintest stars."}


@dataclass(frozen=True)
class Lead:
    """A candidate as it is handed out."""

    label: Label
    candidate: Candidate
    rivals: tuple[Candidate, ...] = ()


def analyse(lead: Lead, sky: Sky, provenance: Provenance, config: Config) -> Outcome:
    """A lead's outcome."""
    if is_weak(lead.candidate, config):
        return weak_rejection(lead.candidate, lead.label, config)
    return analyse_among(lead, *stars_around(lead.candidate, sky, provenance, config), config)


def cover_of(candidate: Candidate, config: Config) -> Cover:
    """The sky in which a candidate is analysed. The plane's radii are a little short of angles on the sky."""
    return Cover.cone(candidate.ra, candidate.dec, 1.03 * config.membership_method.radius_deg(candidate))


def stars_around(candidate: Candidate, sky: Sky, provenance: Provenance, config: Config) -> tuple[Stars, Provenance]:
    """All that a candidate's outcome takes from the sky."""
    cover, selection = cover_of(candidate, config), Selection(max_g=config.cuts.max_g)
    if sky.holds_more(cover, selection, most_around(config)):
        selection = _thinned(sky, cover, candidate, config)
        provenance = replace(provenance, notes={**provenance.notes, **_THINNED})
    return config.cuts(sky.read(cover, selection))[0], provenance


def analyse_among(lead: Lead, stars: Stars, provenance: Provenance, config: Config) -> Outcome:
    """A lead's outcome. Its random numbers come from its place, so they depend on no other candidate."""
    rng = task_rng(config.seed, f"{lead.candidate.ra:.4f} {lead.candidate.dec:.4f}")
    return Analysis(config, provenance)(stars, lead.candidate, lead.rivals, lead.label, rng)


def most_around(config: Config) -> int:
    """The most stars among which a candidate is analysed. Analysis takes more memory and time a star than a search."""
    return config.tiling.max_stars // 3


def _thinned(sky: Sky, cover: Cover, candidate: Candidate, config: Config) -> Selection:
    """The brightest of the stars that the candidate's tier reads, which leaves out the background of a near one."""
    tiers = config.tiling.tiers
    tier = next((tier for tier in tiers if not candidate.parallax >= tier.max_parallax), tiers[-1])
    selection = replace(tier.selection, max_g=config.cuts.max_g)
    return replace(selection, max_g=sky.depth(cover, selection, most_around(config)))
