"""A table in memory that is read like a star store, so that one field is searched exactly as a survey searches it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ocsearch.sky import pixels
from ocsearch.sky.pixels import Cover
from ocsearch.sources.store import parts
from ocsearch.sources.store.manifest import COUNT_ORDER
from ocsearch.sources.store.parts import EVERY_STAR, SELECTION_COLUMNS, Columns, Selection, layer_bits, layers, take
from ocsearch.stars import Integers, Stars


class Sky(Protocol):
    """Stars that can be read by position: a `Store`, whose methods are described there, or a `Loaded` table."""

    def counts(self, order: int = ..., selection: Selection = ...) -> tuple[Integers, Integers]: ...

    def read(self, cover: Cover, selection: Selection = ..., columns: Sequence[str] | None = ...) -> Stars: ...

    def holds_more(self, cover: Cover, selection: Selection, stars: int) -> bool: ...

    def depth(self, cover: Cover, selection: Selection, stars: int) -> float: ...


@dataclass(eq=False)
class Loaded:
    """A `Sky` of the stars of one table."""

    stars: Stars

    def __post_init__(self) -> None:
        pixel = pixels.at(self.stars["ra"], self.stars["dec"])
        self._order = np.argsort(pixel, kind="stable")
        self._pixel = pixel[self._order]

    @cached_property
    def _judged(self) -> Columns:
        return {name: self.stars[name].to_numpy() for name in SELECTION_COLUMNS}

    def counts(self, order: int = COUNT_ORDER, selection: Selection = EVERY_STAR) -> tuple[Integers, Integers]:
        bits = layer_bits(selection)
        counted = self._pixel[layers(self._judged)[self._order] & bits == bits]
        return np.unique(counted >> 2 * (pixels.FINEST - order), return_counts=True)

    def read(self, cover: Cover, selection: Selection = EVERY_STAR, columns: Sequence[str] | None = None) -> Stars:
        names = [name for name in self.stars if columns is None or name in {"source_id", "ra", "dec", *columns}]
        return self.stars[names].take(np.sort(self._rows(cover, selection))).reset_index(drop=True)

    def holds_more(self, cover: Cover, selection: Selection, stars: int) -> bool:
        return len(self._rows(cover, selection)) > stars

    def depth(self, cover: Cover, selection: Selection, stars: int) -> float:
        g_mag = np.sort(self._judged["phot_g_mean_mag"][self._rows(cover, selection)])
        faintest = np.floor(10 * float(g_mag[stars])) / 10 if len(g_mag) > stars else parts.BEYOND_EVERY_G
        return min(faintest, selection.max_g)

    def _rows(self, cover: Cover, selection: Selection) -> Integers:
        rows = self._order[cover.among(self._pixel)]
        return rows if selection == EVERY_STAR else rows[selection.keeps(take(self._judged, rows))]
