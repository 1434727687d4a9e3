"""A second opinion on the diagram, after the ASPS check of Chi et al. 2023: which kind of population does it show?"""

from dataclasses import dataclass, replace
from math import nan
from operator import attrgetter

import numpy as np

from ocsearch.core.errors import InputError
from ocsearch.core.measures import measure
from ocsearch.photometry.fit.default_priors import A_V, AGE, MODULUS
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.diagram import DIAGRAMS, select
from ocsearch.photometry.fit.newton import maximise
from ocsearch.photometry.fitted import isochrone_metallicity
from ocsearch.photometry.isochrones import Isochrones
from ocsearch.photometry.parameters import Parameters, Sightline
from ocsearch.photometry.populations import bursts
from ocsearch.photometry.populations.bursts import GAP, MIN_BURST_LOG_AGE, YOUNG, Bursts, Kind
from ocsearch.stars import Floats, Stars

# The numbers here are judgements.
#: With fewer members the diagram cannot tell one kind from another.
MIN_POPULATION_STARS = 40
#: A kind that leaves more of the members unexplained than this fits poorly.
MAX_OUTLIERS = 0.2
#: Two ages agree within this many dex, beyond twice the isochrone fit's statistical error.
AGE_TOLERANCE = 0.2
#: A kind must lead in this share of so many resamplings. A second burst is excluded if it loses by this much in ln L.
MIN_CONFIDENCE, RESAMPLINGS, EXCLUDING_LOSS = 0.8, 1000, 2
#: The search: its steps in log age over the grid and along a ridge, its iterations, and the rotation rates mixed.
_SCAN_STEP, _RIDGE_STEP, _ITERATIONS, _MAX_ROTATION_RATES = 0.12, 0.1, 15, 4
#: Where it starts in these parameters.
_START = {bursts.SPIN: 1.0, bursts.STRAGGLERS: 0.02, bursts.SCATTER: 0.015}
_LOG_POSTERIOR = attrgetter("log_posterior")


@dataclass(frozen=True, eq=False)
class _Solution:
    """The highest mode of one kind: its vector, its log posterior, each star's term, and the share of outliers."""

    values: Floats
    log_posterior: float
    terms: Floats
    outliers: float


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
        The minimum gap between two bursts, in dex. Rotation alone widens real turn-offs by up to about 0.2.
    min_burst_share
        The minimum share of the stars that either burst holds.
    composite_penalty, rotation_penalty
        What each addition must gain in ln L. Binaries need gain nothing, since every well-studied cluster has them.
    """

    # Judgements, which scripts/measure/check_populations.py tests on simulated clusters.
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
        if not parameters.has_isochrone:
            return Population()
        sample = select(DIAGRAMS["gaia"], members, np.asarray(weights, float), sightline)
        if sample is None or sample.probability.sum() < MIN_POPULATION_STARS:
            return Population(flags=("too_few_for_population",))
        rates = isochrones.rotation_rates
        chosen = np.linspace(0, len(rates) - 1, min(len(rates), _MAX_ROTATION_RATES)).round().astype(int)
        tracks = tuple(Tracks.of(isochrones, DIAGRAMS["gaia"], rotation=rates[index]) for index in chosen)
        modulus = 5 * np.log10(parameters.distance_pc) - 5
        metallicity = float(np.clip(isochrone_metallicity(parameters), *isochrones.metallicities[[0, -1]]))
        sightline = replace(
            sightline, priors=replace(sightline.priors, log_age={}, metallicity=metallicity, binary_fraction={})
        )
        coarse = Tracks.of(isochrones, DIAGRAMS["gaia"], coarse=True)
        limits = {"min_age_gap": self.min_age_gap, "min_burst_share": self.min_burst_share}
        solutions: dict[Kind, _Solution] = {}
        for binaries, spins in [(True, tracks[:1]), (False, tracks[:1])] + [(True, tracks)] * (len(tracks) > 1):
            kind = Kind(binaries, False, spins)
            simple = Bursts(tracks[0], sample, sightline, metallicity_scatter=0.0, kind=kind, coarse=coarse, **limits)
            start = np.zeros(simple.bounds.shape[1])
            start[[AGE, MODULUS, A_V]] = parameters.log_age, modulus, parameters.a_v
            start[list(_START)] = list(_START.values())
            solutions |= self._simple_and_composite(simple, [start, *(each.values for each in solutions.values())])
        return self._compare(solutions, parameters, rng)

    def _simple_and_composite(self, simple: Bursts, starts: list[Floats]) -> dict[Kind, _Solution]:
        """``starts`` hold the other kinds' solutions, so that none loses only because its search stopped short."""
        composite = replace(simple, kind=replace(simple.kind, composite=True))
        one = _search(simple, starts)
        if composite.bounds[0, AGE] > composite.bounds[1, AGE]:
            return {simple.kind: one}
        age, gap = one.values[AGE], self.min_age_gap
        around = [_changed(one.values, age + young * gap, gap, young) for young in (0, 0.5, 1)]
        two = _search(composite, around + [start for start in starts if start[GAP]])
        if two.log_posterior > one.log_posterior:
            # A second burst must not win only because the search for a single one stopped on a secondary mode.
            ages = two.values[AGE] - two.values[GAP] * np.array([0, 0.5, 1])
            one = max(one, _highest(simple, [_changed(two.values, age) for age in ages]), key=_LOG_POSTERIOR)
        # Where even two bursts leave many stars over, the second is only taking up some of the field stars.
        return {simple.kind: one} | ({} if two.outliers > MAX_OUTLIERS else {composite.kind: two})

    def _penalty(self, kind: Kind) -> float:
        return self.composite_penalty * kind.composite + self.rotation_penalty * (len(kind.tracks) > 1)

    def _compare(
        self, solutions: dict[Kind, _Solution], parameters: Parameters, rng: np.random.Generator
    ) -> Population:
        scores = {kind: solution.log_posterior - self._penalty(kind) for kind, solution in solutions.items()}
        kinds = sorted(scores, key=scores.__getitem__, reverse=True)
        kind, values = kinds[0], solutions[kinds[0]].values
        terms = np.array([solutions[each].terms for each in kinds]).T
        extra = rng.multinomial(len(terms), np.full(len(terms), 1 / len(terms)), RESAMPLINGS) - 1
        confidence = float(np.mean((extra @ terms + [scores[each] for each in kinds]).argmax(axis=1) == 0))
        simple, composite = (
            max((found.log_posterior for each, found in solutions.items() if each.composite == wanted), default=nan)
            for wanted in (False, True)
        )
        tolerance = AGE_TOLERANCE + 2 * np.nan_to_num(parameters.log_age_stat_error)
        agrees = not kind.composite and abs(values[AGE] - parameters.log_age) <= tolerance
        excluded = composite - simple < -EXCLUDING_LOSS and values[AGE] - self.min_age_gap > MIN_BURST_LOG_AGE
        flags = {
            "population_ambiguous": confidence < MIN_CONFIDENCE,
            "second_burst_not_excluded": not (kind.composite or excluded),
            "population_poor_fit": solutions[kind].outliers > MAX_OUTLIERS,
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
            flags=tuple(flag for flag, raised in flags.items() if raised),
        )


def _changed(values: Floats, log_age: float, gap: float = 0.0, young: float = 0.0) -> Floats:
    """The same parameters with another history of star formation."""
    values = values.copy()
    values[[AGE, GAP, YOUNG]] = log_age, gap, young
    return values


def _highest(posterior: Bursts, starts: list[Floats]) -> _Solution:
    points, log_posts, _ = maximise(posterior, np.array(starts), _ITERATIONS)
    best = points[[log_posts.argmax()]]
    outliers = posterior.outlier_shares(best)[0, 0]
    return _Solution(best[0], float(log_posts.max()), posterior.terms(best)[0][0], float(outliers))


def _search(posterior: Bursts, starts: list[Floats]) -> _Solution:
    """Maximise from the starts, and then from the best of every other age or pair of ages."""
    best, (low, high) = _highest(posterior, starts), posterior.bounds
    others = [
        _changed(best.values, age, gap, 0.5 * posterior.kind.composite)
        for age in np.arange(low[AGE], high[AGE], _SCAN_STEP)
        for gap in np.arange(low[GAP], high[GAP] + 0.01, _SCAN_STEP)
        if max(abs(age - best.values[AGE]), abs(gap - best.values[GAP])) > _SCAN_STEP / 2
    ]
    starts = [others[posterior(np.array(others)).argmax()]] if others else []
    # Older looks like dustier, and a few subgiants break that ridge into separate modes.
    along = _RIDGE_STEP * np.subtract(*np.eye(len(low))[[AGE, A_V]])
    return max(best, _highest(posterior, [*starts, best.values + along, best.values - along]), key=_LOG_POSTERIOR)
