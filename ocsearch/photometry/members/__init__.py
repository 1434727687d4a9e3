"""What the fitted isochrone says of the members: each one's mass, companion and type, and their mass function."""
