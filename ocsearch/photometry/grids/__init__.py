"""Readers of published isochrone tables."""
