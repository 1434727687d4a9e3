"""The cluster-plus-field model behind the default search and its membership probabilities."""
