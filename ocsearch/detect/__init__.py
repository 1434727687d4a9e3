"""Detectors: each turns the stars of a region into candidates."""
