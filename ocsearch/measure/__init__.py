"""A cluster's place, motion, shape and dynamics, from its members."""
