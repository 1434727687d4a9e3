"""Every flag and every reason for rejection, explained once: for the terminal, the review page and the reference.

A step raises a flag by its name. Add its line to that step's group, then run ``scripts/write_reference.py``.
"""

from typing import NamedTuple


class Flag(NamedTuple):
    """A name as the tables hold it, a few words that can stand beside it, and what else the user should know or do."""

    name: str
    words: str
    advice: str = ""


_TABLE = (
    Flag(
        "errors_estimated",
        "the table lacks errors, so they were estimated",
        "They are Gaia's usual ones at each G, scaled by the star's other errors if it has any. Download them.",
    ),
    Flag("column_guessed", "a column was taken under a name near a known one", "Check it, or give --column."),
    Flag("column_ambiguous", "a column is unused, since its name leaves a doubt", "Choose with --column."),
    Flag("positions_converted", "the table's positions were in hours or radians", "Its ids, or l and b, proved it."),
    Flag("ids_made_up", "negative ids stand in for missing or damaged ones", "Match these members by position."),
    Flag("ids_damaged", "the table's ids had been rounded", "Save them as text or as 64-bit integers."),
    Flag("ids_repeat", "different stars shared an id, and got negative ones"),
    Flag("release_assumed", "nothing names the release, so it is taken as DR3", "Give --release."),
    Flag("release_from_errors", "nothing names the release, but the errors are DR2's", "Give --release."),
    Flag("gaia_dr2", "the table is Gaia DR2", "DR3's zero point does not apply, and the passbands differ a little."),
    Flag(
        "passbands_differ",
        "the isochrones are in the passbands of another release than the table's",
        "Colours may be off by a few hundredths. For DR4, give --isochrones in its passbands.",
    ),
    Flag(
        "row_limit",
        "the table has a number of rows at which downloads stop",
        "Such as 2,000, 50,000 or 3,000,000. Download it again without the limit.",
    ),
    Flag("cone_incomplete", "part of the cone or box has no stars", "The download was cut, or a cloud is opaque."),
    Flag("parallax_cut", "the table was cut in parallax", "Members beyond the cut are missing."),
    Flag("motion_cut", "the table was cut in proper motion", "Members beyond the cut are missing."),
)

_SURVEY = (
    Flag("simulated_sky", "the demo: this cluster is not real"),
    Flag("partial_store", "the store lacks parts that may hold stars around it", "Repeat the ingest."),
    Flag(
        "faint_stars_not_read",
        "the cone was too wide and crowded to read its faintest stars",
        "Only its nearby or bright stars were judged. Raise tiling.max_stars to read more.",
    ),
)

_MEMBERS = (
    Flag("members_given", "the members are those of your list"),
    Flag("list_column_guessed", "a column of your list was taken for its membership", "Check it, or give --column."),
    Flag("members_matched_by_position", "some of your listed members were matched by position, not by id"),
    Flag("members_missing", "some of your listed members are not in the field"),
    Flag("not_significant", "your members would not pass the search's test, or the forest"),
    Flag("same_as_another_target", "another target led to this cluster too"),
    Flag("members_within_core", "the members were cut at r_c"),
    Flag(
        "upmask_5d",
        "the hybrid grew no forest",
        "One class had fewer than 10 labels. Its members have P > 0.8 in an UPMASK that also uses parallax.",
    ),
    Flag("hybrid_bright_only", "the hybrid judged only the brightest stars", "Raise hybrid.max_stars to judge more."),
)

_COVERAGE = (
    Flag(
        "fills_field",
        "the table reaches under three half-member radii",
        "Size, mass and number of members are lower limits. Download a wider field.",
    ),
    Flag(
        "at_edge",
        "the cluster lies at an edge of the table",
        "Over a tenth of the sky within two half-member radii (1.2 if it fills its field) is not covered. "
        "The centre is pulled inwards, and the name may be missed.",
    ),
    Flag(
        "bright_stars_cut",
        "the table, or its colours, end at a bright limit that the sequence reaches",
        "The age is only an upper limit.",
    ),
)

_MEANS = (
    Flag("too_few_members", "fewer than 3 members, so no means"),
    Flag(
        "zero_point_global",
        "the parallax zero point is a mean one, not each star's own",
        "Such stars carry over a quarter of the mean parallax's weight. Download the zero point's five inputs.",
    ),
    Flag("zero_point_not_applied", "the release has no known zero point", "parallax_corrected equals parallax."),
    Flag("parallax_near_zero", "the parallax is under 3 sigma and gives no distance"),
    Flag("distance_from_isochrone", "the distance is the isochrone's: the parallax is too near zero to invert"),
)

_PROFILE = (
    Flag("profile_too_few_stars", "fewer than 10 stars, so no radial profile"),
    Flag("no_overdensity", "the centre is not 4 sigma above the background, so no radii"),
    Flag(
        "background_moved_out",
        "the cluster reaches the usual background window",
        "A wider field would probably give a larger r_clu.",
    ),
    Flag(
        "background_not_reached",
        "the profile never falls to a background",
        "There is no r_c, r_clu or kappa, and the members have no boundary. Download a wider field.",
    ),
    Flag("kappa_lower_limit", "the background holds no star, so one was assumed"),
    Flag("king_not_fitted", "too few stars for a King profile, or it is no better than a flat field"),
    Flag("king_core_unconstrained", "the King core radius is unbounded, and left empty"),
    Flag(
        "king_tidal_unconstrained",
        "the King tidal radius is not constrained, and left empty",
        "A profile with no edge fits within 1 sigma, or the radius is smaller than its error.",
    ),
    Flag(
        "king_tidal_extrapolated",
        "the King tidal radius is over 1.5 times the reach of the stars at hand",
        "It follows from the curve of the profile within them. A wider field would test it.",
    ),
    Flag(
        "core_exceeds_cluster",
        "a core radius is larger than the cluster's radius",
        "r_c or king_core_radius exceeds r_clu or, without one, the farthest member. The contrast is too low for both.",
    ),
)

#: The infrared fit raises these too, with the prefix `INFRARED`.
_LIKELIHOOD_FIT = (
    Flag("too_few_colours", "fewer than 8 members have colours, so no fit"),
    Flag("isochrones_lack_bands", "the isochrones lack these bands, so no fit"),
    Flag(
        "no_turnoff",
        "fewer than two members lie near the end of the main sequence",
        "The age rests on the pre-main sequence or on giants, or is only an upper limit.",
    ),
    Flag("age_at_grid_edge", "the age reaches the end of the isochrones, or 13.8 Gyr", "Read it as a limit."),
    Flag("metallicity_at_grid_edge", "[M/H] reaches the end of the isochrones", "Read it as a limit."),
    Flag(
        "distance_at_limit",
        "the distance is over 32 kpc, near the fit's limit of 40",
        "The object may lie far beyond, and then its age is wrong too.",
    ),
    Flag(
        "second_solution",
        "another age or distance fits too",
        "A tenth or more of the posterior lies apart from the rest. Quote the percentiles.",
    ),
    Flag(
        "parallax_tension",
        "the photometry and the parallax disagree on the distance",
        "They differ by over 3 sigma and 0.2 mag. Trust none of the fit's values.",
    ),
    Flag("poor_isochrone_fit", "over 30% of the members are off the isochrone", "Look at the figure."),
    Flag(
        "bright_stars_unfitted",
        "the isochrone misses about four of the five brightest members",
        "Unless they are blue stragglers or field stars, the age is too old.",
    ),
    Flag(
        "broad_sequence",
        "the sequence is broad: differential_a_v is above 0.4 mag",
        "The cause is patchy dust, an age spread, or field stars passing for members.",
    ),
    Flag("fit_not_converged", "the percentiles rest on fewer than 30 effective trials"),
)

_NEAREST_FIT = (
    Flag("refitted", "the d² fit was unphysical, and was repeated on the bright members"),
    Flag("unphysical_fit", "the d² fit stayed unphysical", "Do not use its values."),
)

_POPULATION = (
    Flag("too_few_for_population", "fewer than 40 members have usable colours, so no population check"),
    Flag("population_ambiguous", "another population fits almost as well", "population_confidence is under 0.8."),
    Flag("second_burst_not_excluded", "a simple population is preferred, but a second burst is not ruled out"),
    Flag("population_poor_fit", "over 20% of the members lie off the preferred population"),
)

_MASS = (
    Flag("too_few_for_mass", "fewer than 8 members are bright enough to count, so no mass"),
    Flag("mass_extrapolated", "under a fifth of the mass is in counted stars"),
)

_DYNAMICS = (
    Flag(
        "few_radial_velocities",
        "the radial velocity rests on one or two stars",
        "They may be binaries or field stars, so the error is widened by 10 or 5 km/s.",
    ),
    Flag(
        "too_hot_to_be_bound",
        "the dispersion exceeds twice the virial one",
        "That limit includes 1.5 km/s for binaries and 0.15 mas/yr for the errors, in quadrature.",
    ),
    Flag("halo_motion", "on the sky it moves over 120 km/s against the disc's rotation"),
)

_MATCH = (
    Flag(
        "ambiguous_match",
        "another listed cluster agrees almost as well",
        "The rival is not one that the Unified Cluster Catalogue doubts. Check the name.",
    ),
)

#: The flags, by the step that raises them.
STEPS = {
    "The input table": _TABLE,
    "The survey and its store": _SURVEY,
    "Members": _MEMBERS,
    "What the table covers": _COVERAGE,
    "Means and zero point": _MEANS,
    "Radial profile": _PROFILE,
    "Isochrone fit": _LIKELIHOOD_FIT,
    "The d² fit": _NEAREST_FIT,
    "Population check": _POPULATION,
    "Mass": _MASS,
    "Dynamics": _DYNAMICS,
    "Cross-match": _MATCH,
}

INFRARED = "2mass_"

#: Every flag, by name.
FLAGS = {flag.name: flag for flags in STEPS.values() for flag in flags} | {
    INFRARED + flag.name: flag._replace(name=INFRARED + flag.name, words=f"in the 2MASS fit, {flag.words}")
    for flag in _LIKELIHOOD_FIT
}

#: Why a candidate is rejected. In a name, "..." stands for what varies.
REASONS = (
    Flag("significance under ...", "the search tested it, and it fell short of min_significance"),
    Flag("no peak that agrees with the hint", "a hint led to nothing", "Search the field without it."),
    Flag("fewer than ... stars around it", "its surroundings are too empty to choose members from"),
    Flag("fewer than ... members", "the membership method found too few"),
    Flag("fewer than ... of the listed members are usable...", "too few stars of your list can be measured"),
    Flag(
        "wider than any cluster",
        "an association, a stream or an envelope",
        "Its compact groups have rows of their own.",
    ),
    Flag("the identification forest doubts it", "cluster_probability is under min_cluster_probability"),
    Flag("its members are those of a stronger cluster", "two candidates settled on one cluster"),
    # The method of Cui et al.
    Flag("fewer than ... stars in the field", "too few stars to fit the field's motions"),
    Flag("no motion is commoner here than in the surrounding field", "the gain in ln L is under sanders.min_evidence"),
    Flag("only the outskirts of a cluster ... arcmin away", "the centre lies beyond sanders.search_arcmin"),
    Flag("the radial profile shows no overdensity", "the stars that move alike are not concentrated on the sky"),
)


def explain(name: str) -> str:
    """A flag's words and advice, as sentences. One that only another release raises is left as it is."""
    _, words, advice = FLAGS.get(name, Flag(name, name.replace("_", " ")))
    return f"{words}. {advice}".strip()
