"""Where a cluster is in the Galaxy, how it moves, and whether its own gravity can hold it together."""

from dataclasses import dataclass, replace
from math import hypot, isfinite, nan, sqrt

import numpy as np

from ocsearch.core.measures import measure
from ocsearch.photometry.mass import Mass
from ocsearch.photometry.parameters import Parameters
from ocsearch.sky.frames import ICRS_TO_GALACTIC, Plane, east_north, separation_deg
from ocsearch.sky.galaxy import circular_speed, galactocentric, relative_velocity
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Stars, column, columns

#: In pc (km/s)² per solar mass.
GRAVITY = 4.3009e-3
#: Cantat-Gaudin & Anders 2020, as Hunt & Reffert apply them: 5 km/s on each axis but at least 1 mas/yr over both, and
#: half of the members within 20 pc.
MAX_DISPERSION_KM_S, DISPERSION_FLOOR, MAX_R50_PC = 5.0, 1.0, 20.0
#: The least that counts as a cluster inside a Jacobi radius (Hunt & Reffert 2024).
MIN_BOUND_MASS, MIN_BOUND_STARS = 40.0, 10
#: A verdict must hold for masses this much higher and lower, which is how far the mass function and lost members reach.
MASS_DOUBT = 1.5
#: No open cluster crosses the disc's rotation this fast, or is both old and this heavy or this poor in metals.
HALO_SPEED_KM_S, OLD_LOG_AGE, GLOBULAR_MASS, GLOBULAR_METALLICITY = 120.0, 9.7, 6e4, -1.0
#: A lighter object of the halo may as well be a piece of a stream or of a dwarf galaxy.
MIN_GLOBULAR_MASS = 3000.0
#: What binaries add to a cluster's dispersion in km/s, and misjudged errors in mas/yr.
_BINARY_KM_S, _ERROR_DOUBT = 1.5, 0.15
#: Taken for a radial velocity that comes without an error.
_USUAL_VELOCITY_ERROR = 5.0
#: One or two stars cannot show that they are binaries or field stars, which stray by about this much.
_STRAY_KM_S = 10.0

BOUND, MOVING_GROUP, GLOBULAR, UNDETERMINED = "bound cluster", "moving group", "globular cluster", "undetermined"


@dataclass(frozen=True)
class Dynamics:
    """A cluster as a body in the Galaxy."""

    radial_velocity: float = measure("km/s", "Robust mean of the members' heliocentric radial velocities")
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
    object_type: str = measure("", f"{BOUND}, {MOVING_GROUP}, {GLOBULAR} or {UNDETERMINED}", UNDETERMINED)
    flags: tuple[str, ...] = ()


def measure_dynamics(
    members: Stars,
    weights: Floats,
    ra: float,
    dec: float,
    distance_pc: float,
    pm_dispersion: float,
    r50_deg: float,
    parameters: Parameters,
    mass: Mass,
) -> Dynamics:
    """Place a cluster in the Galaxy and say what kind of object it is. What needs an unknown input stays empty.

    Parameters
    ----------
    weights
        Membership probabilities.
    ra, dec, distance_pc
        The centre, and the best distance at hand.
    pm_dispersion
        The dispersion along one axis in mas/yr, less errors and perspective.
    r50_deg
        The radius that holds half of the members.
    """
    weights = np.asarray(weights, float)
    result = _radial_velocity(members, weights)
    if not (isfinite(ra + dec + distance_pc) and distance_pc > 0 and weights.sum() > 0):
        return result
    plane = Plane(ra, dec)
    x, y, z = galactocentric(distance_pc * ICRS_TO_GALACTIC @ plane.axes[2]).tolist()
    speed = KM_S_PER_AU_YR * distance_pc / 1000
    r50_pc = distance_pc * float(np.radians(r50_deg))
    result = replace(
        result,
        galactocentric_x_pc=x,
        galactocentric_y_pc=y,
        galactocentric_z_pc=z,
        galactocentric_radius_pc=hypot(x, y),
        dispersion_km_s=pm_dispersion * speed,
        dispersion_test=_verdict(pm_dispersion, max(MAX_DISPERSION_KM_S / speed, DISPERSION_FLOOR / sqrt(2))),
        size_test=_verdict(r50_pc, MAX_R50_PC),
    )
    if not isfinite(mass.mass):
        return result

    radii = distance_pc * np.radians(separation_deg(ra, dec, members["ra"], members["dec"]))
    tide = _Tide.on(radii, weights, hypot(x, y, z))
    error = float(np.nan_to_num(mass.mass_error))
    (radius, bound), (larger, _) = tide.jacobi(mass.mass), tide.jacobi(mass.mass + error)
    result = replace(result, jacobi_radius_pc=radius, jacobi_radius_pc_error=larger - radius, jacobi_mass=bound)

    doubt = MASS_DOUBT * (1 + error / mass.mass)
    holds = [tide.jacobi(mass.mass * factor)[1] >= MIN_BOUND_MASS for factor in (1 / doubt, doubt)]
    # A bound cluster has a dispersion of about sqrt(G M / 10 r50); real ones reach a few times that.
    virial = sqrt(GRAVITY * mass.mass * doubt / (10 * max(r50_pc, 0.1)))
    too_hot = result.dispersion_km_s > hypot(2 * virial, _BINARY_KM_S, _ERROR_DOUBT * speed)
    in_halo = _speed_across_disc(members, weights, plane, distance_pc) > HALO_SPEED_KM_S
    flags = result.flags + ("too_hot_to_be_bound",) * too_hot + ("halo_motion",) * in_halo
    kind = _halo_type(parameters, mass.mass, in_halo) or _disc_type(result, holds, too_hot)
    return replace(result, object_type=kind, flags=flags)


def _verdict(value: float, limit: float) -> str:
    return "" if np.isnan(value) else "passed" if value <= limit else "failed"


def _halo_type(parameters: Parameters, mass: float, in_halo: bool) -> str | None:
    """The type of an object that cannot belong to the disc, or None if it can."""
    if parameters.log_age < OLD_LOG_AGE:
        # A young age with a halo's motion is a Magellanic cluster or a wrong fit, and its mass means nothing.
        return UNDETERMINED if in_halo else None
    if not (in_halo or mass > GLOBULAR_MASS or parameters.metallicity < GLOBULAR_METALLICITY):
        return None
    return GLOBULAR if mass > MIN_GLOBULAR_MASS else UNDETERMINED


def _disc_type(result: Dynamics, holds: list[bool], too_hot: bool) -> str:
    if result.dispersion_test != "passed":
        # Stars that do not move together are no group of any kind, and may be a chance alignment.
        return UNDETERMINED
    if too_hot or not any(holds):
        return MOVING_GROUP
    return BOUND if all(holds) and result.size_test == "passed" else UNDETERMINED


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


def _radial_velocity(members: Stars, weights: Floats) -> Dynamics:
    """The mean of the probable members' velocities, without the binaries and field stars far from their median."""
    velocity = column(members, "radial_velocity")
    usable = np.isfinite(velocity) & (weights >= 0.5)
    if not usable.any():
        return Dynamics()
    velocity, weights = velocity[usable], weights[usable]
    # 1 km/s stands for the cluster's own dispersion, so that no precise star outweighs all the others.
    variance = column(members, "radial_velocity_error", _USUAL_VELOCITY_ERROR)[usable] ** 2 + 1.0
    median = np.quantile(velocity, 0.5, weights=weights / np.sqrt(variance), method="inverted_cdf")
    pulls = np.abs(velocity - median) / np.sqrt(variance)
    kept = pulls <= 3.5 * max(1.4826 * np.median(pulls), 1)
    velocity, variance, shares = velocity[kept], variance[kept], (weights / variance)[kept]
    shares, n = shares / shares.sum(), int(kept.sum())
    mean = shares @ velocity
    error = sqrt(shares**2 @ variance * max(np.sum((velocity - mean) ** 2 / variance) / max(n - 1, 1), 1))
    if n >= 3:
        return Dynamics(float(mean), error, n)
    return Dynamics(float(mean), hypot(error, _STRAY_KM_S / n), n, flags=("few_radial_velocities",))
