"""Neighbouring clusters, which compete for stars."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ocsearch.mixture.background import Background
from ocsearch.mixture.cone import Cone
from ocsearch.mixture.fit import Fit, fit_cone
from ocsearch.mixture.model import Model
from ocsearch.mixture.sample import Sample


def without(background: Background, fits: Iterable[Fit]) -> Background:
    """The background once these clusters have claimed their stars: their density joins the field's."""
    rest = replace(background, density=background.density.copy(), free=background.free.copy())
    for fit in fits:
        _claim(rest, fit)
    return rest


def _claim(background: Background, fit: Fit, undo: bool = False) -> None:
    """Take a cluster's share of its stars from the background, in place, or give it back."""
    left = np.maximum(1 - fit.probability, 1e-9)
    factor = 1 / left if undo else left
    background.density[fit.cone.stars] /= factor
    background.free[fit.cone.stars] *= factor


def beside(fits: Sequence[Fit], index: int, background: Background) -> Background:
    """The background that one of the fits sees: the field and all the others."""
    return without(background, [*fits[:index], *fits[index + 1 :]])


def fit_jointly(models: Sequence[Model], sample: Sample, background: Background, max_stars: int) -> list[Fit]:
    """Fits that keep their models' place and size, so that none slides onto a neighbour before that has its stars.

    The compact ones choose first, and then each again beside all the others. None is given its evidence.
    """
    order = sorted(range(len(models)), key=lambda index: models[index].r50_deg)
    fits: dict[int, Fit] = {}
    rest = without(background, ())
    for index in order + order[:-1]:
        if earlier := fits.get(index):
            _claim(rest, earlier, undo=True)
        model = earlier.model if earlier else replace(models[index], is_held=True)
        fits[index] = fit_cone(model, Cone.around(model, sample, rest, max_stars), is_tested=False)
        _claim(rest, fits[index])
    return [fits[index] for index in range(len(models))]
