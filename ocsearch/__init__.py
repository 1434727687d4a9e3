"""Find open star clusters in Gaia data, say which stars belong to them, and measure them."""

__version__ = "0.1.0"
