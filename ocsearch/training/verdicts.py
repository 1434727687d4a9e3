"""A reviewer's verdicts as examples to learn from."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer
from sklearn.preprocessing import QuantileTransformer

from ocsearch.core.errors import InputError
from ocsearch.identify import FEATURES
from ocsearch.identify.forest import FEATURES_BY_VERSION
from ocsearch.results.verdicts import owners, read_verdicts

logger = logging.getLogger(__name__)


def verdict_examples(files: Sequence[str], examples: pd.DataFrame) -> pd.DataFrame:
    """The accepted and rejected clusters of the review page's exports. Of two verdicts on one, the last holds.

    Features that are newer than a file come from the most similar of the ``examples``.
    """
    rows = _with_features(files[0], examples)
    for file in files[1:]:
        later = _with_features(file, examples)
        rows = pd.concat([rows.drop(index=owners(rows, later)["row"]), later], ignore_index=True)
    rows = rows[~rows[list(FEATURES)].round(3).duplicated(keep="last") & (rows["verdict"] != "unsure")]
    if rows.empty:
        raise InputError(f"{', '.join(files)}: no cluster is accepted or rejected; give verdicts, then export again")
    about = {"scene": "", "origin": "verdict", "name": "", "is_cluster": rows["verdict"] == "accept"}
    return rows[list(FEATURES)].assign(field=[f"verdict {number}" for number in range(len(rows))], **about)


def _with_features(file: str, examples: pd.DataFrame) -> pd.DataFrame:
    rows = read_verdicts(file)
    lacking = [name for name in FEATURES if name not in rows]
    if lacking and lacking[0] in FEATURES[: FEATURES_BY_VERSION[1]]:
        advice = "export the verdicts from report.html, and keep every column"
        raise InputError(f"{file}: it has no column {lacking[0]}: {advice}")
    # A cluster measured from its members alone had no field, and so has no features.
    rows = rows[(rows["verdict"] != "") & rows["feature_members"].notna()].reset_index(drop=True)
    rows = rows.assign(**dict.fromkeys(lacking, np.nan))
    if lacking and len(rows):
        # Left blank, they would let the forest tell these rows from every real candidate, and learn nothing.
        logger.warning("%s lacks %s: similar examples stand in for that.", file, ", ".join(lacking))
        known, given = (each[list(FEATURES)].astype(float) for each in (examples, rows))
        ranks = QuantileTransformer(n_quantiles=100, subsample=None).set_output(transform="pandas").fit(known)
        imputer = KNNImputer(keep_empty_features=True).set_output(transform="pandas").fit(ranks.transform(known))
        filled = np.asarray(ranks.inverse_transform(imputer.transform(ranks.transform(given))))
        rows[lacking] = filled[:, [FEATURES.index(name) for name in lacking]]
    return rows
