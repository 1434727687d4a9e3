"""A run's selection function: its chance of finding a cluster, measured by planting clusters among its stars."""

from ocsearch.completeness.model import Completeness

__all__ = ["Completeness"]
