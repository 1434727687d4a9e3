"""A cluster's mass in living stars: those seen, their unresolved companions, and those too faint to see."""

from dataclasses import dataclass, field, replace
from math import exp, hypot, sinh, sqrt

import numpy as np

from ocsearch.core.measures import measure
from ocsearch.core.quantiles import weighted_quantile
from ocsearch.gaia.instrument import completeness
from ocsearch.photometry.fitted import as_seen, fitted_isochrone
from ocsearch.photometry.isochrones import G, Isochrones
from ocsearch.photometry.members.mass_function import LIGHTEST_STAR, PowerLaw
from ocsearch.photometry.members.selection import SelectionFunction
from ocsearch.photometry.models.synthetic import MIN_MASS_RATIO, USUAL_BINARY_FRACTION, binned_systems
from ocsearch.photometry.parameters import FITTED, MIN_FITTED_STARS, Parameters
from ocsearch.stars import Floats

#: The systematic error of ln mass, from scripts/calibrate/calibrate_masses.py: a floor, which comes with the choice of
#: members, and a part that grows in proportion to the fraction of the mass that is not counted.
SYSTEMATIC_ERRORS = (0.17, 0.49)
#: Judgement: stars are counted down to the first G, where member lists are nearly whole. The second is for clusters so
#: far away that this would leave out most of their members.
_COUNTING_LIMITS = (18.0, 20.0)
#: Judgement: the error of the usual binary fraction, which is taken where the fit gives none.
_BINARY_ERROR = 0.15
#: Judgement: an unseen system's usual mass; 1 plus the fractional variance of a mass from G alone, known to a fifth;
#: and the share of the mass that must be counted, lest it be flagged.
_UNSEEN_MASS, _MASS_SECOND_MOMENT, _MIN_COUNTED_SHARE = 0.5, 1.04, 0.2
#: Judgement: the models' mass ratios, bins of mass below the isochrone's end, and bins of G. The limits in G are
#: softened, so that the mass is smooth in the distance.
_RATIOS, _LIGHT_BINS, _G_STEP, _SOFTENING_MAG = np.linspace(MIN_MASS_RATIO, 1, 13)[1::2], 5, 0.4, 0.2


@dataclass(frozen=True)
class Mass:
    """The mass of a cluster, in solar masses."""

    mass: float = measure("solMass", "Mass in living stars, with companions and with stars too faint to see")
    mass_error: float = measure("solMass", "Total 1-sigma uncertainty of mass")
    mass_p16: float = measure("solMass", "16th percentile of mass, by its total uncertainty")
    mass_p84: float = measure("solMass", "84th percentile of mass, by its total uncertainty")
    mass_stat_error: float = measure("solMass", "Statistical part of mass_error")
    mass_counted: float = measure("solMass", "The part of mass that is in counted members and their companions")
    mass_lower_limit: float = measure("solMass", "Where missing stars leave mass empty, its 2-sigma limit")
    flags: tuple[str, ...] = ()
    #: The mass that each of the given stars stands for, in proportion. The unseen lie where the fainter half do.
    by_star: Floats = field(default_factory=lambda: np.empty(0), compare=False, repr=False)

    @property
    def ln_error(self) -> float:
        """The total error of ln mass."""
        return float(np.arcsinh(self.mass_error / self.mass))

    def scaled(self, factor: float, ln_error: float) -> "Mass":
        """With stars beyond the table, which multiply it by an uncertain factor."""
        statistical = float(np.arcsinh(self.mass_stat_error / self.mass))
        return _with_errors(self, factor * self.mass, hypot(self.ln_error, ln_error), statistical)

    def as_limit(self) -> "Mass":
        """For a table that lacks an unknown part of the cluster. The counted stars are there in any case."""
        limit = max(self.mass * exp(-2 * self.ln_error), self.mass_counted * exp(-2 * SYSTEMATIC_ERRORS[0]))
        return Mass(mass_counted=self.mass_counted, mass_lower_limit=limit, flags=("mass_is_a_limit",))


def measure_mass(
    g_mag: Floats,
    weights: Floats,
    parameters: Parameters,
    isochrones: Isochrones,
    selection: SelectionFunction,
    laws: tuple[PowerLaw, ...] = (PowerLaw(),),
) -> Mass:
    """Weigh the bright stars by their G, and add the rest of the mass function in proportion to their number.

    ``weights`` say how much each star counts as a member, and ``laws`` are those of `MassFunction`. The mass is that
    within the sky that the table covers. Without an isochrone the result is empty.
    """
    parameters = parameters.best
    if not parameters.has_isochrone:
        return Mass()
    if weights.sum() < MIN_FITTED_STARS:
        return Mass(flags=("too_few_for_mass",))
    typical, faintest = weighted_quantile(g_mag, weights**2, [0.5, 1])
    limit = min(np.clip(typical, *_COUNTING_LIMITS), selection.usable_g, faintest)
    weights = weights * (g_mag <= limit)
    if (number := weights.sum()) < MIN_FITTED_STARS:
        return Mass(flags=("too_few_for_mass",))

    if np.isnan(parameters.binary_fraction):
        parameters = replace(parameters, binary_fraction=USUAL_BINARY_FRACTION, binary_fraction_error=_BINARY_ERROR)
    window = g_mag[weights > 0].min() if parameters.is_cut_at_bright_end else -np.inf, limit
    model = _Population.of(parameters, isochrones, window)
    counted, unseen = model.masses(g_mag, laws[0], selection)
    mass = float(weights @ counted + number * unseen)
    if np.isnan(mass):
        return Mass(flags=("too_few_for_mass",))
    from_counting = number * unseen * (unseen + _UNSEEN_MASS)  # Poisson's, of the seen and the unseen stars
    variance = (from_counting + (weights * (_MASS_SECOND_MOMENT - weights)) @ counted**2) / mass**2

    def change(moved: _Population, law: PowerLaw = laws[0], row: int = 0) -> float:
        """In ln mass, since the errors of an extrapolation are factors."""
        moved_counted, moved_unseen = moved.masses(g_mag, law, selection, row)
        return float(np.nan_to_num(np.log((weights @ moved_counted + number * moved_unseen) / mass)))

    variance += sum(change(model, law) ** 2 for law in laws[1:]) + change(model, row=-1) ** 2
    uncounted = 1 - weights @ counted / mass
    systematic = SYSTEMATIC_ERRORS[0] ** 2 + (SYSTEMATIC_ERRORS[1] * uncounted) ** 2
    for name in (*FITTED, "binary_fraction"):
        if (error := getattr(parameters, f"{name}_error")) > 0:
            moved = replace(parameters, **{name: getattr(parameters, name) + error})
            added = change(_Population.of(moved, isochrones, window)) ** 2
            statistical = np.fmin(getattr(parameters, f"{name}_stat_error", error) / error, 1) ** 2
            variance, systematic = variance + statistical * added, systematic + (1 - statistical) * added
    fainter = weights * (g_mag >= weighted_quantile(g_mag, weights, 0.5))
    by_star = weights * counted + number * unseen * fainter / fainter.sum()
    result = Mass(mass_counted=float(weights @ counted), by_star=by_star)
    result = _with_errors(result, mass, sqrt(variance + systematic), sqrt(variance))
    return result if selection.is_known else result.as_limit()


def _with_errors(result: Mass, mass: float, total: float, statistical: float) -> Mass:
    """``total`` and ``statistical`` are errors of ln mass."""
    return replace(
        result,
        mass=mass,
        mass_error=mass * sinh(total),
        mass_p16=mass * exp(-total),
        mass_p84=mass * exp(total),
        mass_stat_error=mass * sinh(statistical),
        flags=("mass_extrapolated",) if result.mass_counted < _MIN_COUNTED_SHARE * mass else (),
    )


@dataclass(frozen=True, eq=False)
class _Population:
    """The systems on an isochrone, with their ``number`` under Kroupa's slopes."""

    primary: Floats
    number: Floats
    mass: Floats
    g_mag: Floats
    #: The fraction of each that Gaia records within the window of G that is counted.
    in_window: Floats

    @classmethod
    def of(cls, parameters: Parameters, isochrones: Isochrones, window: tuple[float, float]) -> "_Population":
        isochrone = fitted_isochrone(parameters, isochrones)
        born = isochrone.initial_mass
        edges = np.union1d(np.linspace(min(LIGHTEST_STAR, born[0]), born[0], _LIGHT_BINS + 1), born)
        primary, number, mass, light = binned_systems(isochrone, edges, _RATIOS, min(parameters.binary_fraction, 1))
        g_mag = as_seen(light, parameters)[G]
        inside = np.clip(np.minimum(g_mag - window[0], window[1] - g_mag) / _SOFTENING_MAG + 0.5, 0, 1)
        return cls(primary, number, mass, g_mag, inside * completeness(g_mag) * (primary >= born[0]))

    def masses(self, g_mag: Floats, law: PowerLaw, selection: SelectionFunction, row: int = 0) -> tuple[Floats, float]:
        """The mean mass of a system at each G, and the mass that goes unseen for each system that is counted."""
        systems = self.number * law.over_kroupa(self.primary)
        seen = systems * self.in_window * selection(self.g_mag, row)
        if not seen.any():
            return np.full(len(g_mag), np.nan), np.nan
        bins = ((self.g_mag - self.g_mag.min()) / _G_STEP).astype(int)
        number, total_g, total_mass = (np.bincount(bins, seen * values) for values in (1, self.g_mag, self.mass))
        filled = number > 0
        counted = np.interp(g_mag, total_g[filled] / number[filled], total_mass[filled] / number[filled])
        return counted, float((systems - seen) @ self.mass / seen.sum())
