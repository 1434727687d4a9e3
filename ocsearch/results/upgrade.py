"""Tables of format version 1, as version 2 has them. The files stay as they are."""

import numpy as np
from astropy.table import Column, Table

from ocsearch.core.flags import COLUMNS, divided

WARNING = "Read from format version 1: the total errors are the statistical ones with that release's usual additions."


def from_version_1(table: Table) -> Table:
    """Errors were statistical alone, and ``flags`` held the notes too."""
    table.meta["format_version"] = 2
    if "flags" in table.colnames and "notes" not in table.colnames:
        parts = [divided(text.split(",")) for text in table["flags"]]
        for name, meaning in COLUMNS.items():
            table[name] = Column(np.array([part[name] for part in parts], str), description=meaning)
    # What the manual of 0.1.0 told its readers to add. A user may have removed columns from the table.
    additions = {
        "log_age": lambda log_age: np.where(log_age < 8.3, 0.2, 0.1),
        "distance_pc": lambda distance: 0.05 * distance,
        "a_v": lambda a_v: 0.1 + 0.15 * a_v,
        "metallicity": lambda _: 0.15,
        "mass": lambda mass: 0.4 * mass,
    }
    names = [name for name in additions if {name, f"{name}_error"} <= set(table.colnames)]
    for name in names:
        value, error = np.asarray(table[name]), table[f"{name}_error"]
        added, statistical = additions[name](value), np.array(error)
        table[f"{name}_stat_error"] = error.copy()
        error[:], error.description = np.hypot(statistical, added), f"Total 1-sigma uncertainty of {name}"
        for ending, sign in (("p16", -1), ("p84", 1)):
            old = table.columns.get(f"{name}_{ending}", value + sign * statistical)
            edge = np.maximum(value + sign * np.hypot(old - value, added), 0 if name != "metallicity" else -np.inf)
            meaning = f"{ending[1:]}th percentile of {name}, by its total uncertainty"
            table[f"{name}_{ending}"] = Column(np.asarray(edge), unit=error.unit, description=meaning)
    if names:
        table.meta["warnings"] = [*table.meta.get("warnings", ()), WARNING]
    return table
