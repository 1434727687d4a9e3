"""Each member's mass, companion, extinction and type, and the counts of those that lie off the isochrone."""

from dataclasses import dataclass, field, replace
from math import nan, sqrt

import numpy as np
import pandas as pd

from ocsearch.core.measures import measure
from ocsearch.core.quantiles import median
from ocsearch.gaia.instrument import colour_error
from ocsearch.gaia.release import DR3
from ocsearch.gaia.zero_point import corrected_parallax
from ocsearch.photometry.fit.density import PRE_MAIN_SEQUENCE_SCATTER
from ocsearch.photometry.fit.diagram import DIAGRAMS
from ocsearch.photometry.fit.nuisance import DIFFERENTIAL_FLOOR, DIFFERENTIAL_SHARE
from ocsearch.photometry.fit.student_kernels import PRE_MAIN_SEQUENCE_COLOUR
from ocsearch.photometry.fitted import as_seen, fitted_isochrone
from ocsearch.photometry.isochrones import BP, RP, G, Isochrones
from ocsearch.photometry.members.star_posteriors import Observed, StarPosteriors, star_posteriors
from ocsearch.photometry.members.systems import SPACING, Systems
from ocsearch.photometry.models.corrections import COOL_COLOUR
from ocsearch.photometry.models.dust import SCALE_PER_SIGMA
from ocsearch.photometry.models.extinction import USUAL_R_V, extinction
from ocsearch.photometry.parameters import FITTED, Parameters
from ocsearch.stars import Floats, Mask, Stars, column

PRE_MAIN_SEQUENCE, MAIN_SEQUENCE, GIANT = "pre-main sequence", "main sequence", "giant"
BLUE_STRAGGLER, WHITE_DWARF = "blue straggler", "white dwarf"
#: The columns that each member gains.
STAR_COLUMNS = dict.fromkeys(
    ("mass", "mass_error", "binary_probability", "mass_ratio", "mass_ratio_error", "a_v", "a_v_error"), "float32"
) | {"star_type": "str"}

#: Masses, and the log ages at which they reach the main sequence: round figures.
_ARRIVAL = (0.1, 0.2, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 8.0), (8.9, 8.55, 8.1, 7.55, 7.25, 6.95, 6.5, 5.95, 5.4)
# The numbers below are judgements, in round figures.
#: The fractional error that the models give a mass; and a blue straggler's, which is weighed this many dex younger.
MASS_MODEL_ERROR, STRAGGLER_ERROR, STRAGGLER_DEX = 0.03, 0.15, 0.5
#: A straggler is this much bluer than the turn-off, and at most this much fainter. It is at most this much bluer, with
#: twice its error, than the main sequence of this log age.
STRAGGLER_COLOUR, STRAGGLER_MAG, NEWBORN_MARGIN, NEWBORN_LOG_AGE = 0.05, 0.5, 0.1, 7.3
#: Stragglers for each square magnitude of their region, and each dwarf down to 1 mag below the turn-off, as in M67.
STRAGGLER_DENSITY = 0.05
#: A white dwarf has M_G > max(a + b (BP - RP), c) and BP - RP < d. They appear from this log age and M_G on.
WHITE_DWARF_REGION, FIRST_WHITE_DWARFS, BRIGHT_WHITE_DWARFS = (9, 3, 8, 1), 7.5, 10.5
#: A star's depth in the cluster over its projected radius; the BP - RP of a star without one; and E(BP - RP) / A_V.
DEPTH_RATIO, USUAL_COLOUR, REDDENING = 0.85, 1.5, 0.42
#: Where the errors in G are large, the `Systems` need only so many points for each sigma.
POINTS_A_SIGMA = 4
#: The floor of the error in G bridges the `Systems`. The models' error in colour is a floor, a part for each magnitude
#: of A_V, and one for each magnitude beyond `COOL_COLOUR`, up to two.
G_FLOOR, COLOUR_FLOOR, COLOUR_ERROR_PER_A_V, COOL_ERROR = 0.6 * SPACING, 0.015, 0.01, 0.07


@dataclass(frozen=True)
class Census:
    """Empty without an isochrone."""

    n_blue_stragglers: float = measure("", "Number of members that are blue stragglers")
    n_blue_stragglers_error: float = measure("", "Poisson uncertainty of n_blue_stragglers")
    n_white_dwarfs: float = measure("", "Number of members that are white dwarfs; empty where none could be seen")
    n_white_dwarfs_error: float = measure("", "Poisson uncertainty of n_white_dwarfs")
    #: The members' `STAR_COLUMNS`, under their own index.
    members: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=list(STAR_COLUMNS)), compare=False, repr=False
    )


def take_census(
    stars: Stars,
    probability: Floats,
    is_member: Mask,
    radius_deg: Floats,
    parameters: Parameters,
    isochrones: Isochrones,
) -> Census:
    """Classify the members. All ``stars`` help to trace the sequence; ``radius_deg`` is their angle from the centre."""
    if not (parameters.has_isochrone and is_member.any()):
        return Census()
    seen = _observed(stars, probability, radius_deg, parameters)
    systems = Systems.of(parameters, isochrones, max(SPACING, sqrt(seen.gg.min()) / POINTS_A_SIGMA))
    placed = star_posteriors(seen, systems)
    mass = placed.mass.copy()
    error = np.hypot(placed.mass_error, mass * _error_from_the_fit(seen.g_mag, parameters, isochrones))

    is_white, could_be = _white_dwarfs(seen, parameters)
    is_straggler = _stragglers(seen, placed, systems, parameters, isochrones) & ~is_white
    if is_straggler.any():
        younger = replace(parameters, log_age=parameters.log_age - STRAGGLER_DEX)
        mass[is_straggler] = _dwarf_mass(seen.g_mag[is_straggler], younger, isochrones)
        error[is_straggler] = STRAGGLER_ERROR * mass[is_straggler]
    mass[is_white] = error[is_white] = nan
    is_young = parameters.log_age < np.interp(mass, *_ARRIVAL)
    kinds = {
        WHITE_DWARF: is_white,
        BLUE_STRAGGLER: is_straggler,
        "": ~(placed.outlier_probability < 0.5),
        GIANT: placed.evolved_probability > 0.5,
        PRE_MAIN_SEQUENCE: is_young,
    }
    kind = np.select(list(kinds.values()), list(kinds), MAIN_SEQUENCE)
    companions = np.where(is_straggler, nan, [placed.binary_probability, placed.mass_ratio, placed.mass_ratio_error])
    scale = _dust_scale(parameters)
    a_v = (
        np.maximum(parameters.a_v + scale * placed.dust, 0),
        np.hypot(scale * placed.dust_error, np.nan_to_num(parameters.a_v_error)),
    )
    values = mass, error, *companions, *np.where(is_straggler | is_white, nan, a_v), kind
    stragglers, whites = float((is_straggler & is_member).sum()), float((is_white & is_member).sum())
    whites = whites if whites or could_be[is_member].any() else nan
    members = pd.DataFrame(dict(zip(STAR_COLUMNS, values, strict=True)), stars.index)[is_member]
    return Census(stragglers, sqrt(max(stragglers, 1)), whites, sqrt(max(whites, 1)), members)


def _observed(stars: Stars, probability: Floats, radius_deg: Floats, parameters: Parameters) -> Observed:
    """The stars moved to the cluster's distance, as far as their parallaxes tell their depth in it."""
    g_mag, colour = DIAGRAMS["gaia"].place(stars)
    parallax, variance = corrected_parallax(stars), (DR3.error_inflation * column(stars, "parallax_error")) ** 2
    mean = np.average(parallax, weights=probability / variance)
    radius = np.radians(np.maximum(radius_deg, median(radius_deg)))
    depth2 = (DEPTH_RATIO * radius * 1000 / parameters.distance_pc) ** 2
    gain, per_mas = depth2 / (depth2 + variance), 5 / np.log(10) * parameters.distance_pc / 1000
    g_mag = g_mag + per_mas * gain * (parallax - mean)

    usual = np.where(np.isnan(colour), USUAL_COLOUR, colour)
    own = usual - REDDENING * parameters.a_v
    dust, r_v = _dust_scale(parameters), np.nan_to_num(parameters.r_v, nan=USUAL_R_V)
    lost, blue, red = (
        dust * (extinction(band, own, parameters.a_v + 0.1, r_v) - extinction(band, own, parameters.a_v, r_v)) / 0.1
        for band in (G, BP, RP)
    )
    young = np.interp(parameters.log_age, *PRE_MAIN_SEQUENCE_SCATTER) * np.clip(own / PRE_MAIN_SEQUENCE_COLOUR, 0, 1)
    gg = G_FLOOR**2 + per_mas**2 * gain * variance + young**2 + lost**2
    cc = colour_error(g_mag, usual) ** 2 + (blue - red) ** 2
    model_error = COLOUR_FLOOR + COLOUR_ERROR_PER_A_V * parameters.a_v + COOL_ERROR * np.clip(own - COOL_COLOUR, 0, 2)
    return Observed(g_mag, colour, gg, cc, lost * (blue - red), lost, blue - red, model_error, probability)


def _dust_scale(parameters: Parameters) -> float:
    """The scale of the members' distribution of A_V. A fit that gives no spread has the usual one."""
    usual = DIFFERENTIAL_FLOOR + DIFFERENTIAL_SHARE * parameters.a_v
    return SCALE_PER_SIGMA * float(np.nan_to_num(parameters.differential_a_v, nan=usual))


def _dwarf_mass(g_mag: Floats, parameters: Parameters, isochrones: Isochrones) -> Floats:
    """The mass of the lightest single star that is as bright as each G."""
    isochrone = fitted_isochrone(parameters, isochrones)
    seen = as_seen(isochrone.magnitudes, parameters)[G]
    return np.interp(-g_mag, np.maximum.accumulate(-seen), isochrone.initial_mass)


def _error_from_the_fit(g_mag: Floats, parameters: Parameters, isochrones: Isochrones) -> Floats:
    """The fractional error that the cluster's parameters give to the mass at each G."""
    variance, mass = np.full(len(g_mag), MASS_MODEL_ERROR**2), _dwarf_mass(g_mag, parameters, isochrones)
    for name in FITTED:
        if (error := getattr(parameters, f"{name}_error")) > 0:
            moved = replace(parameters, **{name: getattr(parameters, name) + error})
            variance += np.log(_dwarf_mass(g_mag, moved, isochrones) / mass) ** 2
    return np.sqrt(variance)


def _white_dwarfs(seen: Observed, parameters: Parameters) -> tuple[Mask, Mask]:
    """Which stars are white dwarfs, and which are as faint as a bright one."""
    lost, blue, red = (extinction(band, 0.0, parameters.a_v) for band in (G, BP, RP))
    absolute, own = seen.g_mag - 5 * np.log10(parameters.distance_pc / 10) - lost, seen.colour - (blue - red)
    a, b, c, d = WHITE_DWARF_REGION
    is_white = (absolute > np.maximum(a + b * own, c)) & (own < d) & (parameters.log_age > FIRST_WHITE_DWARFS)
    return is_white, absolute > BRIGHT_WHITE_DWARFS


def _stragglers(
    seen: Observed, placed: StarPosteriors, systems: Systems, parameters: Parameters, isochrones: Isochrones
) -> Mask:
    """Stars that no single star or binary explains, between the turn-off and the sequence of the newly born."""
    isochrone = fitted_isochrone(parameters, isochrones)
    own, dwarfs = as_seen(isochrone.magnitudes, parameters), systems.dwarfs
    turn_off = own["bp_rp"][isochrone.phase == 1].argmin()
    turn_g, turn_colour = own[G][turn_off], own["bp_rp"][turn_off]
    newborn = fitted_isochrone(replace(parameters, log_age=min(parameters.log_age, NEWBORN_LOG_AGE)), isochrones)
    young = as_seen(newborn.magnitudes, parameters)
    edge = np.interp(-seen.g_mag, np.maximum.accumulate(-young[G]), np.minimum.accumulate(young["bp_rp"]))
    bluest = edge - NEWBORN_MARGIN - 2 * np.sqrt(seen.cc)
    is_blue = (placed.colour < turn_colour - STRAGGLER_COLOUR) & (placed.colour > bluest)
    usual = STRAGGLER_DENSITY * systems.number[dwarfs][systems.g_mag[dwarfs] < turn_g + 1].sum()
    is_off = (placed.outlier_probability > 0.5) | (placed.density < usual)
    return is_off & is_blue & (seen.g_mag < turn_g + STRAGGLER_MAG)
