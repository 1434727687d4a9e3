"""From examples and a reviewer's verdicts to a forest, and to how well it does on what it has not seen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GroupKFold

from ocsearch.core.errors import InputError
from ocsearch.identify import FEATURES, Forest
from ocsearch.identify.forest import as_inputs
from ocsearch.sources.tables.columns import find_columns, labels, numbers
from ocsearch.sources.tables.formats import naming, read_table

TREES, LEAF_EXAMPLES, FOLDS = 200, 3, 5
#: A verdict counts as this many examples: enough to be in every tree, and to fill a leaf of its own there.
VERDICT_COPIES = 10
VERDICTS_VERSION = 1


def grow(examples: pd.DataFrame, seed: int) -> Forest:
    """The forest of these examples."""
    rows = examples.take(np.repeat(range(len(examples)), np.where(examples["origin"] == "verdict", VERDICT_COPIES, 1)))
    if rows["is_cluster"].nunique() < 2:
        raise InputError("There are too few examples to learn from: give more --scenes, or fields with more stars.")
    # More evidence never counts against a candidate, which keeps clusters richer than any example safe.
    rising = [int(name == "feature_evidence") for name in FEATURES]
    grown = RandomForestClassifier(
        TREES, min_samples_leaf=LEAF_EXAMPLES, monotonic_cst=rising, random_state=seed % 2**32
    )
    return as_arrays(grown.fit(as_inputs(rows[list(FEATURES)].to_numpy(float)), rows["is_cluster"]))


def as_arrays(grown: RandomForestClassifier) -> Forest:
    """scikit-learn's forest as ours."""
    trees = [each.tree_ for each in grown.estimators_]
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    feature, threshold, left, right, value = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("feature", "threshold", "children_left", "children_right", "value")
    )
    left, right = np.where(left < 0, np.arange(len(left)), np.repeat(roots, sizes) + np.array([left, right]))
    share = value[:, 0, 1] / value[:, 0].sum(axis=1)
    return Forest(roots, feature.clip(0), threshold, left, right, share)


def cross_validated(examples: pd.DataFrame, seed: int) -> np.ndarray:
    """Each example's probability from a forest that saw nothing of its field. No cluster lies in two fields."""
    fields = examples["field"].to_numpy(str)
    if len(set(fields)) < FOLDS:
        raise InputError(f"Only {len(set(fields))} fields gave examples, too few to test a model: give more --scenes.")
    probability = np.empty(len(examples))
    for seen, unseen in GroupKFold(FOLDS).split(examples, groups=fields):
        values = examples[list(FEATURES)].to_numpy(float)[unseen]
        probability[unseen] = grow(examples.take(seen), seed).probabilities(values)
    return probability


def read_verdicts(files: Sequence[str]) -> pd.DataFrame:
    """The accepted and rejected clusters of the review page's exports, as examples. Of two verdicts, the last holds."""
    rows = pd.concat(map(_verdicts, files), ignore_index=True)
    rows = rows[~rows[list(FEATURES)].round(3).duplicated(keep="last") & (rows["verdict"] != "unsure")]
    if rows.empty:
        raise InputError(f"{', '.join(files)}: no cluster is accepted or rejected; give verdicts, then export again")
    about = {"scene": "", "origin": "verdict", "name": "", "is_cluster": rows["verdict"] == "accept"}
    return rows[list(FEATURES)].assign(field=[f"verdict {number}" for number in range(len(rows))], **about)


def _verdicts(file: str) -> pd.DataFrame:
    names = ("format_version", "verdict", *FEATURES)
    with naming(file):
        table = read_table(file, names)
        found = find_columns(table.columns, dict.fromkeys(names, ()))
        for name in (name for name in names if name not in found):
            raise InputError(f"it has no column {name}: export the verdicts from report.html, and keep every column")
        verdicts = labels(table[found["verdict"]]).str.lower()
        table, verdicts = table[verdicts != ""], verdicts[verdicts != ""]
        for word in verdicts[~verdicts.isin(["accept", "reject", "unsure"])]:
            raise InputError(f"{word!r} is not a verdict: write accept, reject or unsure")
        if (numbers(table, found["format_version"], "format_version") != VERDICTS_VERSION).any():
            raise InputError(f"its format_version is not {VERDICTS_VERSION} in every row: export the verdicts again")
        rows = pd.DataFrame({name: numbers(table, found[name], name) for name in FEATURES})
        # A cluster measured from its members alone had no field, and so has no features.
        return rows.assign(verdict=verdicts.to_numpy(str)).dropna(subset="feature_members")
