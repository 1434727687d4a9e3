"""The density of a cluster's stars in a colour-magnitude diagram, for many model clusters at once."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import log, sqrt

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.photometry.fit import student_kernels
from ocsearch.photometry.fit.default_priors import (
    A_V,
    AGE,
    BINARIES,
    COOL,
    DIFFERENTIAL,
    GIANTS,
    M_DWARFS,
    METALS,
    MODULUS,
    OFFSET,
    R_V,
    ROTATION,
    ramp,
)
from ocsearch.photometry.fit.diagram import Diagram, PlacedStars
from ocsearch.photometry.fit.student_kernels import (
    BELOW_TURNOFF,
    BINARY_ODDS,
    BP_RP,
    DUST_STEP,
    DWARF_SHARE,
    MAGNITUDE,
    NUMBER,
)
from ocsearch.photometry.isochrones import BP, RP, Isochrones
from ocsearch.photometry.models.extinction import BY_INVERSE_R_V, LAW_COLOURS, MAX_A_V, extinction
from ocsearch.photometry.models.synthetic import MIN_MASS_RATIO, imf_above, relative_binary_odds, system_magnitudes
from ocsearch.photometry.parameters import distance_pc
from ocsearch.stars import Floats

#: Judgement: the scatter in magnitude that rotation, variability and the models leave.
MAGNITUDE_FLOOR = 0.05
#: Discs, spots and the length of one episode of star formation scatter pre-main-sequence stars by these magnitudes at
#: these log ages. The first is the likeliest for twenty real clusters under 15 Myr within 1.1 kpc.
PRE_MAIN_SEQUENCE_SCATTER = (6.6, 7.5), (0.28, 0)
#: A usual cluster's depth along the line of sight, in round figures. It matters within 200 pc.
DEPTH_PC = 3.0
#: Judgement: the bins of mass ratio, each of which is one track. Lighter companions add too little light to matter.
TRACK_RATIO_EDGES, COARSE_RATIO_EDGES = (0.45, 0.65, 0.8, 0.91, 1.0), (0.6, 1.0)
_KNOTS = np.linspace(*LAW_COLOURS, 4)
_TO_CUBIC = np.linalg.inv(np.vander(_KNOTS, increasing=True)).T


@dataclass(frozen=True, eq=False)
class Tracks:
    """The grid's isochrones in one diagram, each as a single-star track and several binary ones.

    ``points`` has the axes (age, metallicity, quantity, point, track). The quantities are absolute magnitude, colour,
    BP - RP, the number of stars up to the next point, the magnitudes below the end of the main sequence, and the
    `relative_binary_odds`. ``shares`` says what part of the binaries lies on each track.
    """

    diagram: Diagram
    log_ages: Floats
    metallicities: Floats
    points: Floats
    shares: Floats
    #: Whether the diagram's bands were transformed from another release's.
    is_transformed: bool = False

    @staticmethod
    @lru_cache(maxsize=16)
    def of(isochrones: Isochrones, diagram: Diagram, coarse: bool = False, rotation: float = 0.0) -> "Tracks":
        """Built once for each grid. A ``coarse`` one has half of the points and one binary track."""
        ratio_edges = np.array(COARSE_RATIO_EDGES if coarse else TRACK_RATIO_EDGES)
        ratios = np.r_[0, (ratio_edges[1:] + ratio_edges[:-1]) / 2]
        shares = np.diff(ratio_edges, prepend=MIN_MASS_RATIO) / (1 - MIN_MASS_RATIO)
        taken, bands = slice(None, None, 2 if coarse else 1), {diagram.magnitude, diagram.blue, diagram.red, BP, RP}

        def node(log_age: float, metallicity: float) -> tuple[Floats, Floats]:
            isochrone = isochrones.at(log_age, metallicity, rotation)
            # Masses repeat at the helium flash, and each point must find itself again.
            mass = isochrone.initial_mass * (1 + 1e-12 * np.arange(len(isochrone.phase)))
            needed = {band: isochrone.magnitudes[band] for band in bands}
            isochrone, mass = replace(isochrone, initial_mass=mass, magnitudes=needed), mass[taken]
            light = system_magnitudes(isochrone, mass, ratios[:, None] * mass)
            quantities = light[diagram.magnitude], light[diagram.blue] - light[diagram.red], light[BP] - light[RP]
            return np.array(quantities), mass

        nodes = [node(age, z) for age in isochrones.log_ages for z in isochrones.metallicities]
        light, mass = map(np.array, zip(*nodes, strict=True))
        points, heavier = np.empty((len(mass), 6, mass.shape[1], len(ratios)), np.float32), imf_above(mass)[..., None]
        points[:, :NUMBER], points[:, NUMBER] = light.mT, -np.diff(heavier, axis=1, append=heavier[:, -1:])
        turnoff = points[:, MAGNITUDE, [round(mass.shape[1] * DWARF_SHARE) - 1]]
        points[:, BELOW_TURNOFF] = points[:, MAGNITUDE] - turnoff
        points[:, BINARY_ODDS] = relative_binary_odds(mass)[..., None]
        points = points.reshape(len(isochrones.log_ages), -1, *points.shape[1:])
        is_transformed = isochrones.is_transformed and diagram.blue == BP
        return Tracks(diagram, isochrones.log_ages, isochrones.metallicities, points, shares, is_transformed)

    def density(
        self,
        sample: PlacedStars,
        clusters: Floats,
        error_scale: float = 1.0,
        colours: Floats | None = None,
        floor: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """The density at each star, and the number of stars above the sample's first edge and in each of its bins.

        Both are for each star born above 0.5 solar masses. ``clusters`` has a column for each model, and its rows are
        `parameters.MODELLED`, with the distance as a modulus. ``error_scale`` multiplies the floors of the errors.
        Each model may bring its own ``colours`` of the stars, and its own ``floor`` of their error.
        """
        models = np.empty((14, clusters.shape[1]), np.float32)
        models[-1] = error_scale * (self.diagram.floor if floor is None else floor)
        _as_models(np.ascontiguousarray(clusters), *self._nodes, error_scale * MAGNITUDE_FLOOR, models)
        stars = sample.sorted_stars
        stars = stars if colours is None else stars._replace(colours=colours.astype(np.float32))
        return student_kernels.sum_kernels(self._grid, models, stars, self._workspace)

    @cached_property
    def _nodes(self) -> tuple[Floats, Floats]:
        return np.array(self.log_ages, float), np.array(self.metallicities, float)

    @cached_property
    def _grid(self) -> student_kernels.Grid:
        limits = np.float32(self.diagram.blue_limit), np.float32(self.diagram.cool_error)
        points = self.points.reshape(*self.points.shape[:3], -1)
        return student_kernels.Grid._make((points, len(self.shares), self._dust().astype(np.float32), *limits))

    @cached_property
    def _workspace(self) -> student_kernels.Workspace:
        """One serves every call, since a kernel holds the interpreter's lock."""
        return student_kernels.Workspace.of(self.points.shape[3], self.shares)

    def turnoff(self, metallicity: float, a_v: float) -> Floats:
        """At each of `log_ages`, the absolute magnitude, dimmed by dust, at which the main sequence ends."""
        metal = np.argmin(np.abs(self.metallicities - metallicity))
        ends = self.points[:, metal, :, round(self.points.shape[3] * DWARF_SHARE) - 1, 0].astype(float)
        return ends[:, MAGNITUDE] + extinction(self.diagram.magnitude, ends[:, BP_RP], a_v)

    def _dust(self) -> Floats:
        """At steps of A_V: extinction, reddening and the slopes of both, as cubics in BP - RP, which the law is.

        The second axis holds them at the usual R_V, and their change with 1 / R_V.
        """
        a_v, diagram = np.arange(0, MAX_A_V + 1, DUST_STEP)[:, None], self.diagram
        lost, blue, red = (
            extinction(band, _KNOTS, a_v)[:, None] * np.array([[1], [BY_INVERSE_R_V[band]]])
            for band in (diagram.magnitude, diagram.blue, diagram.red)
        )
        cubics = np.stack([lost, blue - red], axis=2) @ _TO_CUBIC
        return np.concatenate([cubics[:-1], np.diff(cubics, axis=0) / DUST_STEP], axis=2)


@kernel
def _as_models(clusters: Floats, log_ages: Floats, metallicities: Floats, floor: float, models: Floats) -> None:
    """Fill the rows that `sum_kernels` reads, but for the last, which is the floor of the colours' errors.

    They are the places in the grid of the age and of [M/H]; the apparent modulus; the scatter in magnitude of all
    stars, and that of pre-main-sequence stars; and then the clusters' own rows, in their order.
    """
    (young, old), (most, least) = PRE_MAIN_SEQUENCE_SCATTER
    for t in range(clusters.shape[1]):
        log_age, modulus = clusters[AGE, t], clusters[MODULUS, t]
        models[0, t], models[1, t] = _place(log_ages, log_age), _place(metallicities, clusters[METALS, t])
        models[2, t] = modulus + clusters[OFFSET, t]
        models[3, t] = sqrt((5 / log(10) * DEPTH_PC / float(distance_pc(modulus))) ** 2 + floor**2)
        models[4, t] = most + (least - most) * ramp(log_age, young, old)
        for k, row in enumerate((A_V, DIFFERENTIAL, BINARIES, R_V, COOL, M_DWARFS, GIANTS, ROTATION)):
            models[5 + k, t] = clusters[row, t]


@kernel
def _place(nodes: Floats, value: float) -> float:
    """Where a value lies among rising nodes, as a fractional index that is held to their range."""
    place = 0.0
    for k in range(len(nodes) - 1):
        place += ramp(value, nodes[k], nodes[k + 1])
    return place
