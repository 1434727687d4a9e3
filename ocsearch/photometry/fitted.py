"""The isochrone that a fit stands for, with the errors of the models that it has fitted."""

from collections.abc import Mapping
from dataclasses import replace
from math import isnan

import pandas as pd

from ocsearch.gaia.instrument import measured_bands
from ocsearch.photometry.isochrones import BP, RP, G, Isochrone, Isochrones
from ocsearch.photometry.models.corrections import colour_corrections
from ocsearch.photometry.models.extinction import USUAL_R_V
from ocsearch.photometry.models.synthetic import apparent
from ocsearch.photometry.parameters import CORRECTIONS, Parameters
from ocsearch.stars import Floats

#: The columns of `observed_isochrone` and their types.
ISOCHRONE_COLUMNS = {"mass": "float32", G: "float32", "bp_rp": "float32", "phase": "int8"}
#: No star is seen beyond this G, where BP has long since levelled off.
FAINTEST_G = 22.0


def isochrone_metallicity(parameters: Parameters) -> float:
    """The [M/H] of the isochrone that fits. A fit that gives none has the Sun's."""
    return float(sum(map(_or_zero, (parameters.metallicity, parameters.metallicity_offset))))


def _or_zero(value: float) -> float:
    return 0.0 if isnan(value) else float(value)


def fitted_isochrone(parameters: Parameters, isochrones: Isochrones, blue: str = BP) -> Isochrone:
    """In absolute magnitudes, which `as_seen` makes apparent.

    ``blue`` is the fitted colour's blue band. If that is Gaia's, the isochrone has no others.
    """
    model = isochrones.at(parameters.log_age, isochrone_metallicity(parameters))
    offset, *sizes = (_or_zero(getattr(parameters, name)) for name in CORRECTIONS)
    magnitudes = {band: model.magnitudes[band] + offset for band in ((G, BP, RP) if blue == BP else model.magnitudes)}
    magnitudes[blue] += colour_corrections(model.bp_rp, model.magnitudes[G], (model.phase == 1).sum(), tuple(sizes))
    return replace(model, magnitudes=magnitudes)


def as_seen(magnitudes: Mapping[str, Floats], parameters: Parameters) -> dict[str, Floats]:
    """Absolute magnitudes as apparent ones, with ``bp_rp`` added."""
    r_v = parameters.r_v if parameters.r_v > 0 else USUAL_R_V
    return apparent(magnitudes, parameters.distance_pc, parameters.a_v, r_v)


def observed_isochrone(parameters: Parameters, isochrones: Isochrones) -> pd.DataFrame:
    """The single stars' line in the colour-magnitude diagram, from the lightest on; empty without a fit."""
    if not parameters.has_isochrone:
        return pd.DataFrame(columns=list(ISOCHRONE_COLUMNS)).astype(ISOCHRONE_COLUMNS)
    model = fitted_isochrone(parameters, isochrones)
    seen = as_seen(model.magnitudes, parameters)
    blue, red = measured_bands(seen[G], seen["bp_rp"])
    values = zip(ISOCHRONE_COLUMNS.items(), (model.initial_mass, seen[G], blue - red, model.phase), strict=True)
    return pd.DataFrame({name: each[seen[G] < FAINTEST_G].astype(kind) for (name, kind), each in values})
