"""What the readers of every kind of isochrone file share."""

import io
from collections.abc import Mapping

import pandas as pd

_NEEDED = ["Mini", "Mass", "G", "BP", "RP"]
_OPTIONAL = ["logAge", "MH", "label", "omega", "J", "Ks"]


def read_rows(text: str, header: str, names: Mapping[str, str], models: str) -> pd.DataFrame:
    """The columns of an output that have a use, renamed by ``names`` into PARSEC's terms."""
    table = pd.read_csv(io.StringIO(text), sep=r"\s+", comment="#", names=header.split(), dtype=float)
    table = table.rename(columns=names)
    if missing := [name for name in _NEEDED if name not in table]:
        raise ValueError(f"no column {', '.join(missing)}")
    if table.empty or table.isna().any(axis=None):
        raise ValueError("the table is cut short")
    table = table.filter([*_NEEDED, *_OPTIONAL])
    table.attrs["models"] = models
    return table
