"""A grid of isochrones, continuous in age and metallicity."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from ocsearch.core.errors import InputError
from ocsearch.gaia.passbands import dr4_less_edr3
from ocsearch.photometry.grids.files import NODE, read_isochrones
from ocsearch.photometry.grids.phases import PHASE, resample
from ocsearch.stars import Floats, Integers

#: Every band, under the name of its column in a table of stars.
BANDS = G, BP, RP, J, KS = ("phot_g_mean_mag", "phot_bp_mean_mag", "phot_rp_mean_mag", "j_m", "ks_m")
BUNDLED = Path(__file__).parent / "data" / "parsec.npz"


@dataclass(frozen=True, eq=False)
class Isochrone:
    """Stars of one age and metallicity, in order of initial mass.

    The two ends of a jump (red-giant tip to clump) share one initial mass, so interpolating in mass never puts a star
    inside it.
    """

    #: At birth and today, in solar masses.
    initial_mass: Floats
    mass: Floats
    #: 1 up to the end of the main sequence, 2 subgiant, 3 red giant, 4 core helium burning, 7 early AGB.
    phase: Integers
    #: Absolute magnitudes by band: `G`, `BP`, `RP` and, where the table has them, `J` and `KS`.
    magnitudes: Mapping[str, Floats]

    @property
    def bp_rp(self) -> Floats:
        """Intrinsic colour."""
        return self.magnitudes[BP] - self.magnitudes[RP]


@dataclass(frozen=True, eq=False)
class Isochrones:
    """Isochrones on a full grid of rotation rate, log age and [M/H], sampled at matching evolutionary points.

    Get them from `bundled` or `read`.

    Attributes
    ----------
    rotation_rates, log_ages, metallicities : sequence of float
        The nodes of the grid.
    bands : tuple of str
        The names of the magnitudes.
    points : numpy.ndarray
        With the axes (rotation, age, metallicity, quantity, point). The quantities are the logarithms of the initial
        and the present mass, then ``bands``.
    passbands : str
        The release whose passbands Gaia's magnitudes are in.
    is_transformed : bool
        Whether they were computed in another release's passbands, which adds to the errors of a fit.

    Examples
    --------
    >>> from ocsearch.photometry.isochrones import Isochrones
    >>> isochrone = Isochrones.bundled().at(log_age=9.6, metallicity=0.0)
    >>> print(isochrone.initial_mass, isochrone.bp_rp)
    """

    rotation_rates: tuple[float, ...]
    log_ages: Floats
    metallicities: Floats
    bands: tuple[str, ...]
    points: Floats
    passbands: str = "EDR3"
    is_transformed: bool = False

    @staticmethod
    @cache
    def bundled() -> "Isochrones":
        """PARSEC 1.2S without rotation, in Gaia EDR3 and 2MASS bands (see ``data/README.md``)."""
        with np.load(BUNDLED) as stored:
            return Isochrones((0.0,), stored["log_ages"], stored["metallicities"], BANDS, stored["points"])

    @staticmethod
    def read(path: Path | str) -> "Isochrones":
        """The output of PARSEC, MIST or BaSTI in Gaia EDR3 or DR4 bands: one file, several joined, or a folder.

        Parameters
        ----------
        path : path
            The file, gzipped or not, or the folder.

        Returns
        -------
        Isochrones
        """
        table = read_isochrones(Path(path))
        return Isochrones.from_table(table.rename(columns=dict(zip(("G", "BP", "RP", "J", "Ks"), BANDS, strict=True))))

    @staticmethod
    def from_table(table: pd.DataFrame) -> "Isochrones":
        """From PARSEC's rows: ``rotation``, ``logAge``, ``MH``, ``Mini``, ``Mass``, ``label`` and the `BANDS`."""
        bands = tuple(band for band in BANDS if band in table)
        rates, log_ages, metallicities = axes = [np.unique(table[key].to_numpy(float)) for key in NODE]
        shape = tuple(len(axis) for axis in axes)
        passbands, *others = np.unique(table.get("passbands", "EDR3"))
        if others:
            raise InputError(f"the isochrones mix the passbands of {passbands} and {others[0]}: give those of one")
        groups = table.groupby(NODE)
        if groups.ngroups != np.prod(shape):
            raise InputError(
                f"the table holds {groups.ngroups} isochrones, not the {np.prod(shape)} of a full grid: "
                "give every age at every metallicity and rotation rate"
            )
        each = [resample(rows[["Mini", "Mass", *bands]].to_numpy(float).T, rows.label.to_numpy()) for _, rows in groups]
        points = np.reshape(each, (*shape, -1, len(PHASE)))
        return Isochrones(tuple(rates.tolist()), log_ages, metallicities, bands, points, str(passbands))

    def in_passbands(self, passbands: str) -> "Isochrones":
        """These isochrones for a table in a release's ``passbands``. DR2 gets EDR3's, the nearest that are known."""
        return self if (passbands == "DR4") == (self.passbands == "DR4") else _transformed(self)

    def at(self, log_age: float, metallicity: float, rotation: float = 0.0) -> Isochrone:
        """The isochrone of this age, [M/H] and rotation rate, each held to the range of the grid.

        Parameters
        ----------
        log_age : float
            The logarithm of the age in years.
        metallicity : float
            [M/H] in dex.
        rotation : float
            The initial angular velocity over the critical one.

        Returns
        -------
        Isochrone
            Its stars' ``initial_mass``, present ``mass``, evolutionary ``phase``, intrinsic ``bp_rp``, and absolute
            ``magnitudes`` by band.
        """
        axes, values = (
            (np.array(self.rotation_rates), self.log_ages, self.metallicities),
            (rotation, log_age, metallicity),
        )
        places = [
            divmod(np.interp(value, nodes, np.arange(len(nodes))), 1) for nodes, value in zip(axes, values, strict=True)
        ]
        block = self.points[tuple(slice(int(low), int(low) + 2) for low, _ in places)]
        for _, share in places:
            block = block[0] if share == 0 else (1 - share) * block[0] + share * block[1]
        log_initial, log_mass, *magnitudes = block.astype(float)
        return Isochrone(10**log_initial, 10**log_mass, PHASE, dict(zip(self.bands, magnitudes, strict=True)))


@lru_cache(maxsize=2)
def _transformed(isochrones: Isochrones) -> Isochrones:
    """From EDR3's passbands into DR4's, or back."""
    passbands, sign = ("EDR3", -1) if isochrones.passbands == "DR4" else ("DR4", 1)
    points = isochrones.points.copy()
    g, bp, rp = (points[..., 2 + isochrones.bands.index(band), :] for band in (G, BP, RP))
    for magnitudes, change in zip((g, bp, rp), dr4_less_edr3(bp - rp), strict=True):
        magnitudes += sign * change
    return replace(isochrones, points=points, passbands=passbands, is_transformed=True)
