"""UPMASK and its steps."""

from ocsearch.membership.upmask.method import Focus, Upmask

__all__ = ["Focus", "Upmask"]
