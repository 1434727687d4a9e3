"""What a cluster's astrometry and its table tell the isochrone fit."""

from dataclasses import replace

import numpy as np

from ocsearch.candidates import Field, Membership
from ocsearch.core.quantiles import quantile
from ocsearch.measure.astrometry import Astrometry
from ocsearch.measure.coverage import is_cut_at_bright_end
from ocsearch.photometry.parameters import Sightline
from ocsearch.photometry.priors import Priors
from ocsearch.sky.frames import ICRS_TO_GALACTIC, east_north, unit_vectors
from ocsearch.sky.galaxy import relative_velocity
from ocsearch.stars import KM_S_PER_AU_YR, column

#: Judgement: the prior probability that the brightest members are missing, where the table ends at them, and where it
#: was searched blind and holds stars that are brighter by this many magnitudes.
CUT_SEEN, CUT_UNLIKELY, BRIGHTER_MAG = 0.9, 0.005, 1.0
#: Judgement: the table's faint limit is this quantile of G, so that a few stray stars do not set it.
G_LIMIT_QUANTILE = 0.998
#: Judgement, from the velocity dispersions of the thin disc and the halo: how far open clusters move from the disc's
#: rotation on each axis, as Student's t of 3 degrees of freedom, and how far globular ones do. The last is the fewest
#: errors by which a parallax must exceed zero to give a velocity.
OPEN_KM_S, GLOBULAR_KM_S, MIN_PARALLAX_SIGMAS = 15.0, 120.0, 5.0


def sightline_in(field: Field, membership: Membership, found: Astrometry, priors: Priors) -> Sightline:
    """The cluster's place, its parallax, its motion, and the table's limits in G."""
    g_mag = column(field.stars, "phot_g_mean_mag")
    error, g_limit = found.parallax_corrected_error, float(quantile(g_mag, G_LIMIT_QUANTILE))
    sightline = Sightline(
        found.l, found.b, found.parallax_corrected, error, g_limit, priors=priors, globular_ratio=globular_ratio(found)
    )
    if is_cut_at_bright_end(field, membership.is_member):
        return replace(sightline, cut_chance=CUT_SEEN)
    if not membership.is_given and g_mag.min() < g_mag[membership.is_member].min(initial=np.inf) - BRIGHTER_MAG:
        return replace(sightline, cut_chance=CUT_UNLIKELY)
    return sightline


def globular_ratio(found: Astrometry) -> float:
    """The likelihood of the velocity across the sky for a globular cluster, over that for an open one.

    It is at most 1: a fast motion may also come from a wrong distance.
    """
    parallax = found.parallax_corrected
    if not parallax > MIN_PARALLAX_SIGMAS * found.parallax_corrected_error:
        return 1.0
    position = ICRS_TO_GALACTIC @ unit_vectors(found.ra, found.dec) * 1000 / parallax
    of_disc = np.array(east_north(found.ra, found.dec)) @ ICRS_TO_GALACTIC.T @ relative_velocity(position, np.zeros(3))
    squared = ((np.array([found.pmra, found.pmdec]) * KM_S_PER_AU_YR / parallax - of_disc) ** 2).sum()
    return float(min((OPEN_KM_S / GLOBULAR_KM_S) ** 2 * (1 + squared / (3 * OPEN_KM_S**2)) ** 2.5, 1.0))
