"""The likelihood of a colour-magnitude diagram, and the search of its posterior."""
