"""Gaia's services: the archive, the bulk files and HATS."""
