"""GUMM: a Gaussian on a uniform background, fitted to positions on the sky (Pera et al. 2021)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ocsearch.stars import Floats

MAX_ROUNDS = 50
#: The fit stops when ln L gains less than this a star in a round.
TOLERANCE = 1e-3
#: The Gaussian's variance is padded by this share of the field's area, so that it cannot collapse on a few stars.
VARIANCE_FLOOR = 2e-5


@dataclass(frozen=True)
class Gumm:
    """The mixture on a field of a given area. ``share`` is the Gaussian's."""

    area: float
    centre: Floats
    covariance: Floats
    share: float = 0.5

    @classmethod
    def fit(cls, positions: Floats, area: float, centre: Floats, width: float) -> Self:
        """Expectation-maximisation on positions of shape (stars, 2), from a round Gaussian at ``centre``."""
        floor = VARIANCE_FLOOR * area * np.eye(2)
        model, best = cls(area, centre, width**2 * np.eye(2) + floor), -np.inf
        for _ in range(MAX_ROUNDS):
            density = model.density(positions)
            weights, likelihood = 1 - (1 - model.share) / density, np.log(density).sum()
            total = weights.sum()
            if likelihood - best < TOLERANCE * len(positions) or total < 1:
                break
            centre = weights @ positions / total
            offsets = positions - centre
            covariance = (offsets.T * weights) @ offsets / total + floor
            model, best = cls(area, centre, covariance, min(total / len(positions), 0.999)), likelihood
        return model

    def gaussian(self, positions: Floats) -> Floats:
        """The Gaussian's density over that of a uniform field."""
        (xx, xy), (_, yy) = self.covariance.tolist()
        x, y = (positions - self.centre).T
        determinant = xx * yy - xy**2
        height = self.area / (2 * np.pi * determinant**0.5)
        return height * np.exp((2 * xy * x * y - yy * x**2 - xx * y**2) / (2 * determinant))

    def density(self, positions: Floats) -> Floats:
        """The mixture's density over that of a uniform field."""
        return 1 - self.share + self.share * self.gaussian(positions)

    def probability(self, positions: Floats) -> Floats:
        """Each star's probability of belonging to the Gaussian."""
        return 1 - (1 - self.share) / self.density(positions)

    def gain(self, positions: Floats, field: Floats) -> float:
        """ln L of the positions over that of a random draw from the field's, so that its shape and dust cancel."""
        # A narrow Gaussian may fall between the field's stars, which says little of the density there.
        crowding = max(self.gaussian(field).mean(), 0.5)
        return float(np.log(1 - self.share + self.share * self.gaussian(positions) / crowding).sum())
