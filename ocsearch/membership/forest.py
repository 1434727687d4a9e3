"""A class-weighted random forest that is asked only about stars it has not seen."""

import numpy as np
from sklearn import config_context
from sklearn.tree import DecisionTreeClassifier

from ocsearch.stars import Floats, Mask

#: In pure leaves the class weights would have no effect.
LEAF_STARS = 3


def cross_validated(features: Floats, labels: Mask, trees: int, rng: np.random.Generator) -> Floats:
    """Each star's probability of the label, from ``trees`` trees that were grown without it.

    The stars are halved at random, class by class, and a tree grown on each half judges the other. Halving afresh
    for each pair of trees takes the place of the bootstrap, and no tree is grown that judges only a few stars.

    Parameters
    ----------
    features
        Finite, of shape (stars, features).
    labels
        With at least two stars in each class.
    """
    features = np.ascontiguousarray(features, np.float32)
    weights = np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))
    seeds = np.random.RandomState(rng.integers(2**32))
    tree = DecisionTreeClassifier(max_features="sqrt", min_samples_leaf=LEAF_STARS, random_state=seeds)
    votes = np.zeros(len(labels))
    # scikit-learn's checks cost more than a tree of this size does.
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for _ in range(trees):
            order = np.argsort(labels + rng.random(len(labels)))
            for seen, unseen in ((order[::2], order[1::2]), (order[1::2], order[::2])):
                tree.fit(features[seen], labels[seen], weights[seen], check_input=False)
                votes[unseen] += tree.predict_proba(features[unseen], check_input=False)[:, 1]
    return votes / trees
