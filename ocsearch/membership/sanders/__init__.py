"""The Vasilevskis-Sanders method of Cui et al. 2026."""

from ocsearch.membership.sanders.method import Sanders, SandersMethod, sanders_probabilities

__all__ = ["Sanders", "SandersMethod", "sanders_probabilities"]
