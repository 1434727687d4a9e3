"""A random forest as plain arrays, which need neither pickle nor scikit-learn to be read and used."""

import zipfile
import zlib
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from ocsearch.core.errors import InputError
from ocsearch.identify.features import FEATURES, Features
from ocsearch.jobs.atomic import atomic_write
from ocsearch.stars import Floats, Integers

FORMAT_VERSION = 2
#: How many of `FEATURES`, from the first, the models of each format know.
FEATURES_BY_VERSION = {1: 13, 2: len(FEATURES)}
FILE_NAME = "forest.npz"
#: Stands for a feature that was not measured. It lies below every real value, so a tree can set such cases apart.
BLANK = -1e6


def shipped_folder() -> Path:
    """The folder of the shipped model: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "models" if (package / "models").is_dir() else package.parent / "models"


def as_inputs(values: Floats) -> Floats:
    """Features as the trees compare them: finite, and in the single precision in which scikit-learn grows them."""
    return np.nan_to_num(np.clip(values, BLANK / 2, -BLANK), nan=BLANK).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees. A leaf is its own child on both sides; other nodes come before their children."""

    roots: Integers
    #: A case goes left where this one of `FEATURES` is at most ``threshold``.
    feature: Integers
    threshold: Floats
    left: Integers
    right: Integers
    #: At a leaf, the share of clusters.
    share: Floats

    def __call__(self, features: Features) -> float:
        """The probability that a candidate is a cluster."""
        return float(self.probabilities(np.array([astuple(features)], float))[0])

    def probabilities(self, values: Floats) -> Floats:
        """The same for each row of an array whose columns are `FEATURES`."""
        inputs, nodes = as_inputs(values), np.tile(self.roots, (len(values), 1))
        while (self.left[nodes] != nodes).any():
            goes_left = np.take_along_axis(inputs, self.feature[nodes], axis=1) <= self.threshold[nodes]
            nodes = np.where(goes_left, self.left[nodes], self.right[nodes])
        return self.share[nodes].mean(axis=1, dtype=float)

    def write(self, path: Path) -> None:
        with atomic_write(path) as temporary:
            np.savez_compressed(temporary, format_version=FORMAT_VERSION, features=FEATURES, **vars(self))

    @classmethod
    def read(cls, path: Path | str = "") -> Self:
        """The model in a file or in a folder of `ocsearch train`; by default the shipped one."""
        path = Path(path) if path else shipped_folder()
        path = path / FILE_NAME if path.is_dir() else path
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                known = FEATURES_BY_VERSION.get(stored["format_version"].item())
                if not known or stored["features"].tolist() != [*FEATURES[:known]]:
                    raise InputError(f"{path} is a model of another version of ocsearch: train it again with this one.")
                forest = cls(*(stored[item.name] for item in fields(cls)))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError(f"{path} is not a readable model: give the --out folder of `ocsearch train`.") from None
        if not forest._is_sound():
            raise InputError(f"{path} is damaged, as its trees are not whole: train the model again.")
        return forest

    def _is_sound(self) -> bool:
        """Whether every walk from a root ends at a leaf with a probability."""
        roots, *arrays = vars(self).values()
        kinds = "".join(array.dtype.kind for array in (roots, *arrays))
        count = self.share.size
        if kinds != "iifiif" or roots.ndim != 1 or not roots.size or any(each.shape != (count,) for each in arrays):
            return False
        nodes, children = np.arange(count), np.array([self.left, self.right])
        return bool(
            ((children == nodes).all(axis=0) | ((children > nodes) & (children < count)).all(axis=0)).all()
            and np.isin(roots, nodes).all()
            and np.isin(self.feature, np.arange(len(FEATURES))).all()
            and np.isfinite(self.threshold).all()
            and ((self.share >= 0) & (self.share <= 1)).all()
        )
