"""Where a cluster is in the Galaxy, how it moves, and whether its own gravity can hold it together."""

from dataclasses import dataclass, replace
from math import hypot, isfinite, nan, sqrt

import numpy as np
from scipy.special import ndtr, ndtri

from ocsearch.catalogues.crossmatch import Match
from ocsearch.core.measures import measure
from ocsearch.measure.astrometry import Astrometry
from ocsearch.measure.velocity import ENOUGH, Velocity
from ocsearch.photometry.mass import Mass
from ocsearch.photometry.parameters import Parameters
from ocsearch.sky.frames import ICRS_TO_GALACTIC, Plane, east_north, separation_deg
from ocsearch.sky.galaxy import circular_speed, galactocentric, relative_velocity
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Stars, columns

#: In pc (km/s)² per solar mass.
GRAVITY = 4.3009e-3
#: Cantat-Gaudin & Anders 2020, as Hunt & Reffert apply them: 5 km/s on each axis but at least 1 mas/yr over both, and
#: half of the members within 20 pc.
MAX_DISPERSION_KM_S, DISPERSION_FLOOR, MAX_R50_PC = 5.0, 1.0, 20.0
#: The least that counts as a cluster inside a Jacobi radius (Hunt & Reffert 2024).
MIN_BOUND_MASS, MIN_BOUND_STARS = 40.0, 10
#: A cluster is called bound above the second probability, and a moving group under the first.
UNBOUND_BELOW, BOUND_ABOVE = 0.3, 0.7
#: No open cluster crosses the disc's rotation this fast, or is both old and this heavy or this poor in metals.
HALO_SPEED_KM_S, OLD_LOG_AGE, GLOBULAR_MASS, GLOBULAR_METALLICITY = 120.0, 9.7, 6e4, -1.0
#: Nor does any lie this far from the plane, or reach this age.
MAX_HEIGHT_PC, GLOBULAR_LOG_AGE = 3000.0, 10.0
#: A lighter object of the halo may as well be a piece of a stream or of a dwarf galaxy.
MIN_GLOBULAR_MASS = 3000.0
#: What binaries add to a cluster's dispersion in km/s, and misjudged errors in mas/yr.
_BINARY_KM_S, _ERROR_DOUBT = 1.5, 0.15
#: How well the logarithm of the dispersion is known against the virial one, given binaries, errors and field stars.
_HEAT_DOUBT = 0.4
#: No globular cluster that is too far for a parallax has half of its members beyond this.
GALAXY_R50_DEG = 0.08
#: A cluster younger than this follows the disc's rotation to well within this many km/s.
YOUNG_LOG_AGE, YOUNG_SPEED_KM_S = 8.0, 35.0
_SIGMAS = ndtri((np.arange(100) + 0.5) / 100)

BOUND, MOVING_GROUP, GLOBULAR, GALAXY = "bound cluster", "moving group", "globular cluster", "galaxy"
UNDETERMINED = "undetermined"
#: What a list says of the matched object decides, for these kinds.
_KNOWN_TYPES = {"globular": GLOBULAR, "galaxy": GALAXY}


@dataclass(frozen=True)
class Dynamics:
    """A cluster as a body in the Galaxy."""

    radial_velocity: float = measure("km/s", "Robust heliocentric mean over the members on the isochrone")
    radial_velocity_error: float = measure("km/s", "1-sigma uncertainty of radial_velocity")
    n_radial_velocities: int = measure("", "Number of members behind radial_velocity", 0)
    galactocentric_x_pc: float = measure("pc", "Position from the Galactic centre; the Sun is at -8178")
    galactocentric_y_pc: float = measure("pc", "Position along the Sun's rotation")
    galactocentric_z_pc: float = measure("pc", "Height above the Galactic plane")
    galactocentric_radius_pc: float = measure("pc", "Distance from the Galaxy's axis")
    dispersion_km_s: float = measure("km/s", "pm_dispersion at the cluster's distance")
    dispersion_test: str = measure("", "Cantat-Gaudin & Anders' limit on the dispersion: passed or failed", "")
    size_test: str = measure("", "Cantat-Gaudin & Anders' limit on the size: passed or failed", "")
    jacobi_radius_pc: float = measure("pc", "Largest radius within which the members' gravity beats the Galaxy's tide")
    jacobi_radius_pc_error: float = measure("pc", "Uncertainty of jacobi_radius_pc from that of mass")
    jacobi_mass: float = measure("solMass", "Mass within jacobi_radius_pc")
    bound_probability: float = measure("", "That 40 solar masses withstand the tide, and its stars are not too fast")
    object_type: str = measure("", f"{BOUND}, {MOVING_GROUP}, {GLOBULAR}, {GALAXY} or {UNDETERMINED}", UNDETERMINED)
    flags: tuple[str, ...] = ()


def measure_dynamics(
    members: Stars,
    weights: Floats,
    astrometry: Astrometry,
    distance_pc: float,
    parameters: Parameters,
    mass: Mass,
    velocity: Velocity,
    match: Match,
) -> Dynamics:
    """Place a cluster in the Galaxy and say what kind of object it is. What needs an unknown input stays empty.

    ``weights`` are membership probabilities, and ``distance_pc`` is the best at hand.
    """
    result = Dynamics(velocity.mean, velocity.error, velocity.n, flags=velocity.flags)
    if isfinite(astrometry.ra + distance_pc) and distance_pc > 0:
        result = _placed(result, members, np.asarray(weights, float), astrometry, distance_pc, parameters.best, mass)
    if parameters.distance_pc_lower_limit > 0 and astrometry.r50_deg > GALAXY_R50_DEG:
        result = replace(result, object_type=GALAXY)
    if match.known_type in _KNOWN_TYPES and match.match_status != "possible":
        result = replace(result, object_type=_KNOWN_TYPES[match.known_type])
    elif match.match_status == "outskirts":
        result = replace(result, object_type=UNDETERMINED)
    if match.match_status == "outskirts" or result.object_type in (GLOBULAR, GALAXY):
        # The members are a small part of what holds them.
        flags = tuple(flag for flag in result.flags if flag != "too_hot_to_be_bound")
        return replace(result, bound_probability=nan, flags=flags)
    return result


def _placed(
    result: Dynamics,
    members: Stars,
    weights: Floats,
    found: Astrometry,
    distance_pc: float,
    parameters: Parameters,
    mass: Mass,
) -> Dynamics:
    plane = Plane(found.ra, found.dec)
    towards = ICRS_TO_GALACTIC @ plane.axes[2]
    x, y, z = galactocentric(distance_pc * towards).tolist()
    lag = result.radial_velocity - relative_velocity(distance_pc * towards, np.zeros(3)) @ towards
    if result.n_radial_velocities < ENOUGH and parameters.log_age < YOUNG_LOG_AGE and abs(lag) > YOUNG_SPEED_KM_S:
        result = Dynamics(flags=("velocities_left_out",))
    speed = KM_S_PER_AU_YR * distance_pc / 1000
    r50_pc = distance_pc * float(np.radians(found.r50_deg))
    result = replace(
        result,
        galactocentric_x_pc=x,
        galactocentric_y_pc=y,
        galactocentric_z_pc=z,
        galactocentric_radius_pc=hypot(x, y),
        dispersion_km_s=found.pm_dispersion * speed,
        dispersion_test=_verdict(found.pm_dispersion, max(MAX_DISPERSION_KM_S / speed, DISPERSION_FLOOR / sqrt(2))),
        size_test=_verdict(r50_pc, MAX_R50_PC),
    )
    if not isfinite(mass.mass):
        return result

    radii = distance_pc * np.radians(separation_deg(found.ra, found.dec, members["ra"], members["dec"]))
    tide = _Tide.on(radii, weights, hypot(x, y, z))
    error = float(np.nan_to_num(mass.mass_error))
    (radius, bound), (larger, _) = tide.jacobi(mass.mass), tide.jacobi(mass.mass + error)
    result = replace(result, jacobi_radius_pc=radius, jacobi_radius_pc_error=larger - radius, jacobi_mass=bound)

    masses = mass.mass * np.exp(np.arcsinh(error / mass.mass) * _SIGMAS)
    # A bound cluster has a dispersion of about sqrt(G M / 10 r50); real ones reach a few times that.
    limits = np.sqrt(9 * GRAVITY * masses / (10 * max(r50_pc, 0.1)) + _BINARY_KM_S**2 + (_ERROR_DOUBT * speed) ** 2)
    cool = ndtr(np.log(limits / np.maximum(result.dispersion_km_s, 1e-3)) / _HEAT_DOUBT)
    in_halo = _speed_across_disc(members, weights, plane, distance_pc) > HALO_SPEED_KM_S
    flags = result.flags + ("too_hot_to_be_bound",) * bool(cool.mean() < UNBOUND_BELOW) + ("halo_motion",) * in_halo
    if kind := _halo_type(parameters, mass.mass, in_halo, r50_pc, abs(z)):
        return replace(result, object_type=kind, flags=flags)
    result = replace(result, bound_probability=float(np.mean(cool * (masses >= tide.least_mass()))), flags=flags)
    return replace(result, object_type=_disc_type(result))


def _verdict(value: float, limit: float) -> str:
    return "" if np.isnan(value) else "passed" if value <= limit else "failed"


def _halo_type(parameters: Parameters, mass: float, in_halo: bool, r50_pc: float, height_pc: float) -> str | None:
    """The type of an object that cannot belong to the disc, or None if it can."""
    in_halo |= height_pc > MAX_HEIGHT_PC
    if parameters.log_age < OLD_LOG_AGE:
        # A young age in the halo is a Magellanic cluster or a wrong fit, and its mass means nothing.
        return UNDETERMINED if in_halo else None
    ancient = parameters.log_age > GLOBULAR_LOG_AGE and mass > 5 * MIN_GLOBULAR_MASS
    if not (in_halo or ancient or mass > GLOBULAR_MASS or parameters.metallicity < GLOBULAR_METALLICITY):
        return None
    return GLOBULAR if mass > MIN_GLOBULAR_MASS and r50_pc < 1.5 * MAX_R50_PC else UNDETERMINED


def _disc_type(result: Dynamics) -> str:
    if result.dispersion_test != "passed":
        # Stars that do not move together are no group of any kind, and may be a chance alignment.
        return UNDETERMINED
    if result.bound_probability < UNBOUND_BELOW:
        return MOVING_GROUP
    return BOUND if result.bound_probability > BOUND_ABOVE and result.size_test == "passed" else UNDETERMINED


@dataclass(frozen=True)
class _Tide:
    """The members in order of radius, in the tide of a flat rotation curve, where r_J³ = G M / 2 Omega²."""

    radii_pc: Floats
    stars_within: Floats
    volume_per_mass: float

    @classmethod
    def on(cls, radii_pc: Floats, weights: Floats, orbit_pc: float) -> "_Tide":
        order = np.argsort(radii_pc)
        omega = float(circular_speed(np.array(orbit_pc))) / orbit_pc
        return cls(radii_pc[order], np.cumsum(weights[order]), GRAVITY / (2 * omega**2))

    def least_mass(self) -> float:
        """The lightest that the cluster can be for some radius to hold `MIN_BOUND_MASS` against the tide."""
        needed = np.maximum(self.radii_pc**3 / self.volume_per_mass, MIN_BOUND_MASS)
        return float((needed * self.stars_within[-1] / self.stars_within)[MIN_BOUND_STARS - 1 :].min(initial=np.inf))

    def jacobi(self, mass: float) -> tuple[float, float]:
        """The largest Jacobi radius that holds the mass which makes it, and that mass; NaN and zero without one."""
        mass_within = mass * self.stars_within / self.stars_within[-1]
        reach = np.cbrt(self.volume_per_mass * mass_within)
        held = np.flatnonzero((reach >= self.radii_pc) & (np.arange(len(reach)) + 1 >= MIN_BOUND_STARS))
        return (float(reach[held[-1]]), float(mass_within[held[-1]])) if len(held) else (nan, 0.0)


def _speed_across_disc(members: Stars, weights: Floats, plane: Plane, distance_pc: float) -> float:
    """The least speed on the sky against the disc's rotation, for distances within a quarter of the one given."""
    motions = np.einsum(
        "ni,nij->nj", columns(members, ("pmra", "pmdec")), np.stack(east_north(members["ra"], members["dec"]), axis=1)
    )
    motion = np.quantile(motions @ plane.axes[:2].T, 0.5, axis=0, weights=weights, method="inverted_cdf")
    distances = distance_pc * np.linspace(0.75, 1.25, 5)[:, None]
    axes = plane.axes @ ICRS_TO_GALACTIC.T
    disc = relative_velocity(distances * axes[2], np.zeros((len(distances), 3))) @ axes[:2].T
    return float(np.linalg.norm(motion * KM_S_PER_AU_YR * distances / 1000 - disc, axis=1).min())
