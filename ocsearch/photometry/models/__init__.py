"""From an isochrone to the stars that are seen: the mass function, binaries and dust."""
