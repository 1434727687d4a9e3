"""Tell clusters from chance groups: physical features of a candidate's members, and a forest that judges them."""

from ocsearch.identify.features import FEATURES, Features, measure_features
from ocsearch.identify.forest import Forest

__all__ = ["FEATURES", "Features", "Forest", "measure_features"]
