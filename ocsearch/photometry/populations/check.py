"""A second opinion on the diagram, after the ASPS check of Chi et al. 2023: which kind of population does it show?"""

from dataclasses import dataclass
from math import nan
from operator import attrgetter

import numpy as np

from ocsearch.core.errors import InputError
from ocsearch.core.measures import measure
from ocsearch.photometry.fit.diagram import DIAGRAMS, select
from ocsearch.photometry.isochrones import Isochrones
from ocsearch.photometry.parameters import Parameters, Sightline
from ocsearch.photometry.populations.fit import (
    AGE,
    BINARIES,
    DIFFERENTIAL,
    DUST,
    GAP,
    MIN_BURST_LOG_AGE,
    OUTLIERS,
    SPIN,
    YOUNG,
    Comparison,
    Kind,
    Solution,
)
from ocsearch.photometry.populations.models import AGE_STEP, Bursts
from ocsearch.sky.frames import mean_position, separation_deg
from ocsearch.stars import Floats, Stars

#: With fewer members the diagram cannot tell one kind from another.
MIN_MEMBERS = 40
#: A kind that leaves more of the members unexplained than this fits poorly.
MAX_OUTLIERS = 0.2
#: Two ages agree within this many dex, beyond twice the isochrone fit's error.
AGE_TOLERANCE = 0.2
_SCAN_STEP = 3 * AGE_STEP
_MOST_ROTATION_RATES = 4
_HEIGHT = attrgetter("height")


@dataclass(frozen=True)
class Population:
    """The kind of population that a cluster's diagram prefers."""

    population: str = measure("", "Preferred kind: ssSSP, bsSSP, ssCSP, bsCSP, sbrSSP or sbrCSP", "")
    population_runner_up: str = measure("", "The next best kind", "")
    population_margin: float = measure("", "Lead of population over the runner-up in ln L, after the penalties")
    population_confidence: float = measure("", "Share of resamplings of the members in which population stays ahead")
    composite_log_ratio: float = measure("", "ln L of the best composite kind less the best simple one's, unpenalised")
    population_log_age: float = measure("dex", "log10 of the age in years; of the older burst, if there are two")
    population_young_log_age: float = measure("dex", "The same for the younger burst of a composite population")
    population_young_share: float = measure("", "Share of the stars that were born in the younger burst")
    population_agrees: str = measure(
        "", "yes where the population is simple and has the isochrone fit's age, or no", ""
    )
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class PopulationCheck:
    """Fit synthetic diagrams of simple and composite populations, with and without binaries and rotation.

    Attributes
    ----------
    min_age_gap
        The least gap between two bursts, in dex. Rotation alone widens real turn-offs by up to about 0.2.
    min_burst_share
        The least share of the stars that either burst holds.
    composite_penalty, rotation_penalty
        What each addition must gain in ln L. Binaries need gain nothing, since every well-studied cluster has them.
    """

    min_age_gap: float = 0.3
    min_burst_share: float = 0.25
    composite_penalty: float = 7.0
    rotation_penalty: float = 3.0

    def __post_init__(self) -> None:
        if not (0 < self.min_age_gap <= 1 and 0 < self.min_burst_share <= 0.5):
            raise InputError(
                f"min_age_gap is {self.min_age_gap} and min_burst_share {self.min_burst_share}: "
                "give values above zero, up to 1 and 0.5"
            )

    def __call__(
        self,
        members: Stars,
        weights: Floats,
        parameters: Parameters,
        sightline: Sightline,
        isochrones: Isochrones,
        rng: np.random.Generator,
    ) -> Population:
        """Check ``members``, whose probabilities are ``weights``.

        The isochrone fit gives the metallicity and a start in distance and extinction; the age is searched afresh.
        """
        if not np.isfinite([parameters.log_age, parameters.distance_pc, parameters.a_v]).all():
            return Population()
        sample = select(DIAGRAMS["gaia"], members, np.asarray(weights, float), sightline)
        if sample is None or sample.probability.sum() < MIN_MEMBERS:
            return Population(flags=("too_few_for_population",))
        metallicity = float(np.nan_to_num(parameters.metallicity))
        bursts = Bursts(isochrones, metallicity, parameters.distance_pc, parameters.a_v, sample.magnitude.max())
        comparison = Comparison(sample, bursts, sightline, _depth_mag(members, weights))
        return self._judge(self._solutions(comparison, parameters), parameters, rng)

    def _solutions(self, comparison: Comparison, parameters: Parameters) -> dict[Kind, Solution]:
        start = comparison.table[0].copy()
        start[AGE] = parameters.log_age
        start[DIFFERENTIAL] = np.fmax(parameters.differential_a_v, 0.05)
        rates = comparison.bursts.isochrones.rotation_rates
        rates = tuple(rates[round(i)] for i in np.linspace(0, len(rates) - 1, min(len(rates), _MOST_ROTATION_RATES)))
        solutions: dict[Kind, Solution] = {}
        for binaries, spins in [(True, rates[:1]), (False, rates[:1])] + [(True, rates)] * (len(rates) > 1):
            solutions |= self._simple_and_composite(comparison, binaries, spins, start)
        return solutions

    def _simple_and_composite(
        self, comparison: Comparison, binaries: bool, rates: tuple[float, ...], start: Floats
    ) -> dict[Kind, Solution]:
        simple, composite = Kind(binaries, False, rates), Kind(binaries, True, rates)
        one = _search(comparison, simple, [start], *self._bounds(comparison, simple))
        low, high = self._bounds(comparison, composite)
        if low[AGE] > high[AGE]:
            return {simple: one}
        age, gap = one.values[AGE], self.min_age_gap
        around = [_changed(one.values, age + young * gap, gap, young) for young in (0, 0.5, 1)]
        two = _search(comparison, composite, around, low, high)
        if two.height > one.height:
            # A second burst must not win only because the search for a single one stopped on a lesser peak.
            for log_age in two.values[AGE] - two.values[GAP] * np.array([0, 0.5, 1]):
                again = comparison.climb(simple, _changed(two.values, log_age), *self._bounds(comparison, simple))
                one = max(one, again, key=_HEIGHT)
        # Where even two bursts leave many stars over, the second is only taking up some of the field stars.
        return {simple: one} if two.values[OUTLIERS] > MAX_OUTLIERS else {simple: one, composite: two}

    def _bounds(self, comparison: Comparison, kind: Kind) -> tuple[Floats, Floats]:
        """The range of each parameter; one that this kind does not have is held still."""
        low, high = comparison.table[1:3].copy()
        if kind.composite:
            low[AGE] = max(low[AGE], MIN_BURST_LOG_AGE) + self.min_age_gap
            low[[GAP, YOUNG]], high[YOUNG] = (self.min_age_gap, self.min_burst_share), 1 - self.min_burst_share
        still = [GAP, YOUNG] * (not kind.composite) + [BINARIES] * (not kind.binaries)
        still += [SPIN] * (len(kind.rotation_rates) == 1)
        high[still] = low[still]
        return low, high

    def _penalty(self, kind: Kind) -> float:
        return self.composite_penalty * kind.composite + self.rotation_penalty * (len(kind.rotation_rates) > 1)

    def _judge(self, solutions: dict[Kind, Solution], parameters: Parameters, rng: np.random.Generator) -> Population:
        scores = {kind: solution.height - self._penalty(kind) for kind, solution in solutions.items()}
        kinds = sorted(scores, key=scores.__getitem__, reverse=True)
        kind, values = kinds[0], solutions[kinds[0]].values
        terms = np.array([solutions[each].terms for each in kinds]).T
        extra = rng.multinomial(len(terms), np.full(len(terms), 1 / len(terms)), 1000) - 1
        confidence = float(np.mean((extra @ terms + [scores[each] for each in kinds]).argmax(axis=1) == 0))
        simple, composite = (
            max((found.height for each, found in solutions.items() if each.composite == wanted), default=nan)
            for wanted in (False, True)
        )
        tolerance = AGE_TOLERANCE + 2 * np.nan_to_num(parameters.log_age_error)
        agrees = not kind.composite and abs(values[AGE] - parameters.log_age) <= tolerance
        excluded = composite - simple < -2 and values[AGE] - self.min_age_gap > MIN_BURST_LOG_AGE
        doubts = {
            "population_ambiguous": confidence < 0.8,
            "second_burst_not_excluded": not (kind.composite or excluded),
            "population_poor_fit": values[OUTLIERS] > MAX_OUTLIERS,
        }
        return Population(
            population=kind.name,
            population_runner_up=kinds[1].name,
            population_margin=scores[kind] - scores[kinds[1]],
            population_confidence=confidence,
            composite_log_ratio=composite - simple,
            population_log_age=float(values[AGE]),
            population_young_log_age=float(values[AGE] - values[GAP]) if kind.composite else nan,
            population_young_share=float(values[YOUNG]) if kind.composite else nan,
            population_agrees="yes" if agrees else "no",
            flags=tuple(flag for flag, raised in doubts.items() if raised),
        )


def _depth_mag(members: Stars, weights: Floats) -> float:
    """The spread in G of a cluster that is as deep as it is wide."""
    radii = separation_deg(*mean_position(members["ra"], members["dec"], weights), members["ra"], members["dec"])
    return float(5 / np.log(10) * np.radians(np.quantile(radii, 0.5, weights=weights, method="inverted_cdf")))


def _changed(values: Floats, log_age: float, gap: float = 0.0, young: float = 0.0) -> Floats:
    """The same parameters with another history of star formation."""
    values = values.copy()
    values[[AGE, GAP, YOUNG]] = log_age, gap, young
    return values


def _search(comparison: Comparison, kind: Kind, starts: list[Floats], low: Floats, high: Floats) -> Solution:
    """Climb from the starts, then try every other age (or pair of ages) and climb from the best of them."""
    best = max((comparison.climb(kind, start, low, high) for start in starts), key=_HEIGHT)
    ages = _SCAN_STEP * np.arange(np.ceil(low[AGE] / _SCAN_STEP), high[AGE] / _SCAN_STEP)
    gaps = _SCAN_STEP * np.arange(np.ceil(low[GAP] / _SCAN_STEP), high[GAP] / _SCAN_STEP + 0.1)
    local = comparison.about(kind, best.values)
    rivals = [
        local(_changed(best.values, age, gap, 0.5 * kind.composite))
        for age in ages
        for gap in gaps
        if max(abs(age - best.values[AGE]), abs(gap - best.values[GAP])) > _SCAN_STEP / 2
    ]
    if rivals:
        best = max(best, comparison.climb(kind, max(rivals, key=_HEIGHT).values, low, high), key=_HEIGHT)
    # Older looks like dustier, and a few subgiants break that ridge into separate peaks.
    for step in (-0.1, 0.1):
        along = best.values.copy()
        along[[AGE, DUST]] += step, -step
        best = max(best, comparison.climb(kind, along, low, high), key=_HEIGHT)
    return best
