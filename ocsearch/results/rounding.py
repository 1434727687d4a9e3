"""Numbers as a paper prints them."""

from math import floor, inf, log10


def rounded(error: float, *values: float) -> list[str]:
    """Each value to the last digit that ``error`` allows: its second if it begins below 355, else its first.

    That is the Particle Data Group's rule. Without an error, a value keeps four digits.
    """
    if not 0 < error < inf:
        return [f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}" for value in values]
    digits = -floor(log10(error / 3.55))
    return [f"{round(value, digits) + 0.0:.{max(digits, 0)}f}" for value in values]
