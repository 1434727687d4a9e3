"""A cluster's shape on the sky: its radial density profile and a King model."""

from ocsearch.structure.king import King, fit_king
from ocsearch.structure.profile import RadialProfile, Structure

__all__ = ["King", "RadialProfile", "Structure", "fit_king"]
