"""Flags for a cluster that the table does not hold whole, on the sky or in magnitude."""

import numpy as np

from ocsearch.candidates import Field
from ocsearch.measure.astrometry import Astrometry
from ocsearch.stars import Mask, column

#: A cluster fills its field when that is no wider than this many half-member radii.
FILLING_RADII = 3.0
#: The ten brightest stars of a field span about 3 mag. By chance they span less than this in 1 field of 5,000.
BRIGHT_EDGE_MAG = 0.7


def cut_on_the_sky(field: Field, astrometry: Astrometry) -> tuple[str, ...]:
    """``fills_field`` and ``at_edge``, where they hold."""
    fills = np.sqrt(field.footprint.area_deg2 / np.pi) < FILLING_RADII * astrometry.r50_deg
    x, y = field.plane.project(astrometry.ra, astrometry.dec)
    edges = np.linspace(0, (1.2 if fills else 2) * astrometry.r50_deg, 9)
    covered = field.footprint.ring_areas(float(x), float(y), edges).sum() / (np.pi * edges[-1] ** 2)
    return ("fills_field",) * bool(fills) + ("at_edge",) * bool(covered < 0.9)


def cut_at_the_bright_end(field: Field, is_member: Mask) -> tuple[str, ...]:
    """``bright_stars_cut``, where the sequence runs into a bright limit, which a fit would take for its turn-off."""
    g_mag = np.where(np.isfinite(column(field.stars, "bp_rp")), column(field.stars, "phot_g_mean_mag"), np.inf)
    at_top = g_mag < g_mag.min() + BRIGHT_EDGE_MAG
    return ("bright_stars_cut",) * bool((at_top & ~is_member).sum() >= 10 and (at_top & is_member).any())
