"""Each member's mass, companion and type, and the counts of those that lie off the isochrone."""

from dataclasses import dataclass, field, replace
from math import nan, sqrt

import numpy as np
import pandas as pd

from ocsearch.core.measures import measure
from ocsearch.gaia.instrument import colour_error
from ocsearch.gaia.release import DR3
from ocsearch.gaia.zero_point import corrected_parallax
from ocsearch.photometry.fit.bells import COOL_COLOUR
from ocsearch.photometry.fit.density import CONTRACTING_LOG_AGES, CONTRACTING_SCATTER
from ocsearch.photometry.fit.diagram import DIAGRAMS
from ocsearch.photometry.isochrones import BP, RP, G, Isochrones
from ocsearch.photometry.members.placing import Observed, Placed, place
from ocsearch.photometry.members.systems import SPACING, Systems, fitted_isochrone
from ocsearch.photometry.models.extinction import extinction
from ocsearch.photometry.models.synthetic import apparent
from ocsearch.photometry.parameters import Parameters
from ocsearch.stars import Floats, Mask, Stars, column

PRE_MAIN_SEQUENCE, MAIN_SEQUENCE, GIANT = "pre-main sequence", "main sequence", "giant"
BLUE_STRAGGLER, WHITE_DWARF = "blue straggler", "white dwarf"
#: The columns that each member gains.
STAR_COLUMNS = dict.fromkeys(
    ("mass", "mass_error", "binary_probability", "mass_ratio", "mass_ratio_error"), "float32"
) | {"star_type": "str"}

#: Masses, and the log ages at which they reach the main sequence: round figures.
_ARRIVAL = (0.1, 0.2, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 8.0), (8.9, 8.55, 8.1, 7.55, 7.25, 6.95, 6.5, 5.95, 5.4)
#: What the models leave unsure of a mass; and of a blue straggler's, which is that of a star of a third of the age.
MODEL_ERROR, STRAGGLER_ERROR, STRAGGLER_DEX = 0.03, 0.15, 0.5
#: A straggler is this much bluer than the turn-off, and at most this much fainter.
STRAGGLER_COLOUR, STRAGGLER_MAG = 0.05, 0.5
#: Stragglers for each square magnitude of their region, and each dwarf down to 1 mag below the turn-off, as in M67.
STRAGGLER_DENSITY = 0.05
#: A white dwarf has M_G > 9 + 3 (BP - RP) and is bluer than 1. The first form at this log age, and show at this M_G.
FIRST_WHITE_DWARFS, BRIGHT_WHITE_DWARFS = 7.5, 10.5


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
    """Judge the members. All ``stars`` help to trace the sequence; ``radius_deg`` is their angle from the centre."""
    if not (np.isfinite([parameters.log_age, parameters.distance_pc, parameters.a_v]).all() and is_member.any()):
        return Census()
    seen = _observed(stars, probability, radius_deg, parameters)
    systems = Systems.of(parameters, isochrones, max(SPACING, sqrt(seen.gg.min()) / 4))
    placed = place(seen, systems)
    mass = placed.mass.copy()
    error = np.hypot(placed.mass_error, mass * _error_from_the_fit(seen.g_mag, parameters, isochrones))

    is_dead, could_be = _white_dwarfs(seen, parameters)
    is_straggler = _stragglers(seen, placed, systems, parameters, isochrones) & ~is_dead
    if is_straggler.any():
        younger = replace(parameters, log_age=parameters.log_age - STRAGGLER_DEX)
        mass[is_straggler] = _dwarf_mass(seen.g_mag[is_straggler], younger, isochrones)
        error[is_straggler] = STRAGGLER_ERROR * mass[is_straggler]
    mass[is_dead] = error[is_dead] = nan
    is_young = parameters.log_age < np.interp(mass, *_ARRIVAL)
    kinds = {
        WHITE_DWARF: is_dead,
        BLUE_STRAGGLER: is_straggler,
        "": ~(placed.stray_probability < 0.5),
        GIANT: placed.evolved_probability > 0.5,
        PRE_MAIN_SEQUENCE: is_young,
    }
    kind = np.select(list(kinds.values()), list(kinds), MAIN_SEQUENCE)
    companions = np.where(is_straggler, nan, [placed.binary_probability, placed.mass_ratio, placed.mass_ratio_error])
    values = mass, error, *companions, kind
    stragglers, dead = float((is_straggler & is_member).sum()), float((is_dead & is_member).sum())
    dead = dead if dead or could_be[is_member].any() else nan
    members = pd.DataFrame(dict(zip(STAR_COLUMNS, values, strict=True)), stars.index)[is_member]
    return Census(stragglers, sqrt(max(stragglers, 1)), dead, sqrt(max(dead, 1)), members)


def _observed(stars: Stars, probability: Floats, radius_deg: Floats, parameters: Parameters) -> Observed:
    """The stars moved to the cluster's distance, as far as their parallaxes tell their depth in it."""
    g_mag, colour = DIAGRAMS["gaia"].place(stars)
    parallax, variance = corrected_parallax(stars), (DR3.error_inflation * column(stars, "parallax_error")) ** 2
    mean = np.average(parallax, weights=probability / variance)
    depth2 = (0.85 * np.radians(np.maximum(radius_deg, np.median(radius_deg))) * 1000 / parameters.distance_pc) ** 2
    gain, per_mas = depth2 / (depth2 + variance), 5 / np.log(10) * parameters.distance_pc / 1000
    g_mag = g_mag + per_mas * gain * (parallax - mean)

    usual = np.where(np.isnan(colour), 1.5, colour)
    own = usual - 0.42 * parameters.a_v
    dust = np.nan_to_num(parameters.differential_a_v, nan=0.03 + 0.05 * parameters.a_v)
    lost, blue, red = (
        dust * (extinction(band, own, parameters.a_v + 0.1) - extinction(band, own, parameters.a_v)) / 0.1
        for band in (G, BP, RP)
    )
    unsettled = np.interp(parameters.log_age, CONTRACTING_LOG_AGES, (CONTRACTING_SCATTER, 0)) * np.clip(2 * own, 0, 1)
    gg = (0.6 * SPACING) ** 2 + per_mas**2 * gain * variance + unsettled**2 + lost**2
    cc = colour_error(g_mag, usual) ** 2 + (blue - red) ** 2
    model_error = 0.015 + 0.01 * parameters.a_v + 0.07 * np.clip(own - COOL_COLOUR, 0, 2)
    return Observed(g_mag, colour, gg, cc, lost * (blue - red), model_error, probability)


def _dwarf_mass(g_mag: Floats, parameters: Parameters, isochrones: Isochrones) -> Floats:
    """The mass of the lightest single star that is as bright as each G."""
    isochrone = fitted_isochrone(parameters, isochrones)
    seen = apparent(isochrone.magnitudes, parameters.distance_pc, parameters.a_v)[G]
    return np.interp(-g_mag, np.maximum.accumulate(-seen), isochrone.initial_mass)


def _error_from_the_fit(g_mag: Floats, parameters: Parameters, isochrones: Isochrones) -> Floats:
    """The relative error that the cluster's parameters give to the mass at each G."""
    variance, mass = np.full(len(g_mag), MODEL_ERROR**2), _dwarf_mass(g_mag, parameters, isochrones)
    for name in ("log_age", "distance_pc", "a_v", "metallicity"):
        if (error := getattr(parameters, f"{name}_error")) > 0:
            moved = replace(parameters, **{name: getattr(parameters, name) + error})
            variance += np.log(_dwarf_mass(g_mag, moved, isochrones) / mass) ** 2
    return np.sqrt(variance)


def _white_dwarfs(seen: Observed, parameters: Parameters) -> tuple[Mask, Mask]:
    """Which stars are white dwarfs, and which are as faint as a bright one."""
    lost, blue, red = (extinction(band, 0.0, parameters.a_v) for band in (G, BP, RP))
    absolute, own = seen.g_mag - 5 * np.log10(parameters.distance_pc / 10) - lost, seen.colour - (blue - red)
    is_dead = (absolute > np.maximum(9 + 3 * own, 8)) & (own < 1) & (parameters.log_age > FIRST_WHITE_DWARFS)
    return is_dead, absolute > BRIGHT_WHITE_DWARFS


def _stragglers(
    seen: Observed, placed: Placed, systems: Systems, parameters: Parameters, isochrones: Isochrones
) -> Mask:
    """Stars that no single star or binary explains, between the turn-off and the sequence of the newly born."""
    isochrone = fitted_isochrone(parameters, isochrones)
    own, dwarfs = apparent(isochrone.magnitudes, parameters.distance_pc, parameters.a_v), systems.dwarfs
    turn_off = own["bp_rp"][isochrone.phase == 1].argmin()
    turn_g, turn_colour = own[G][turn_off], own["bp_rp"][turn_off]
    newborn = fitted_isochrone(replace(parameters, log_age=min(parameters.log_age, 7.3)), isochrones)
    young = apparent(newborn.magnitudes, parameters.distance_pc, parameters.a_v)
    edge = np.interp(-seen.g_mag, np.maximum.accumulate(-young[G]), np.minimum.accumulate(young["bp_rp"]))
    is_blue = (placed.colour < turn_colour - STRAGGLER_COLOUR) & (placed.colour > edge - 0.1 - 2 * np.sqrt(seen.cc))
    usual = STRAGGLER_DENSITY * systems.number[dwarfs][systems.g_mag[dwarfs] < turn_g + 1].sum()
    is_off = (placed.stray_probability > 0.5) | (placed.density < usual)
    return is_off & is_blue & (seen.g_mag < turn_g + STRAGGLER_MAG)
