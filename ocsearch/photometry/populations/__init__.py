"""The check of a cluster's kind of population."""

from ocsearch.photometry.populations.check import Population, PopulationCheck

__all__ = ["Population", "PopulationCheck"]
