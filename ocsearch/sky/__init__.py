"""Geometry: frames, pixels, areas, footprints and the Galaxy."""
