"""The selection of stars that Chi et al. 2023 search."""

from dataclasses import dataclass
from math import inf

import numpy as np

from ocsearch.core.errors import InputError
from ocsearch.sky.frames import to_galactic
from ocsearch.stars import Stars, column


@dataclass(frozen=True)
class Cuts:
    """Limits on the stars that are searched. The defaults are the paper's; an infinite limit is none."""

    #: The faintest G, in mag.
    max_g: float = 18.0
    #: The minimum parallax, in mas.
    min_parallax: float = 0.2
    #: In mas. The paper prints 0.7, but follows Liu & Pang 2019, who cut at 7, and lists clusters at 3 mas.
    max_parallax: float = 7.0
    #: The maximum size of each component of the proper motion, in mas/yr.
    max_motion: float = 30.0
    #: The maximum Galactic latitude, north or south. `ocsearch field` drops this cut.
    max_latitude_deg: float = 25.0

    def __post_init__(self) -> None:
        if not (self.min_parallax < self.max_parallax and self.max_motion > 0 and self.max_latitude_deg > 0):
            raise InputError(f"{self} leaves no star: order the parallax limits, and keep the others above 0.")

    def __call__(self, stars: Stars) -> tuple[Stars, dict[str, int]]:
        """The stars that pass, and how many failed each cut. A star counts once, under the first cut that it fails."""
        passes = {}
        if self.max_g < inf:
            passes["cut_g"] = column(stars, "phot_g_mean_mag") < self.max_g
        if self.min_parallax > -inf or self.max_parallax < inf:
            parallax = column(stars, "parallax")
            passes["cut_parallax"] = (parallax > self.min_parallax) & (parallax < self.max_parallax)
        if self.max_motion < inf:
            passes["cut_motion"] = np.maximum(abs(column(stars, "pmra")), abs(column(stars, "pmdec"))) < self.max_motion
        if self.max_latitude_deg < inf:
            passes["cut_latitude"] = abs(to_galactic(stars["ra"], stars["dec"])[1]) < self.max_latitude_deg
        kept, left_out = np.ones(len(stars), bool), {}
        for reason, passed in passes.items():
            if failed := int((kept & ~passed).sum()):
                left_out[reason] = failed
            kept &= passed
        return (stars[kept].reset_index(drop=True) if left_out else stars), left_out


NO_CUTS = Cuts(inf, -inf, inf, inf, inf)
