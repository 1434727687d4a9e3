"""The one way in which a function becomes a compiled kernel."""

from collections.abc import Callable
from typing import TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile ``function`` on its first call and keep the machine code on disk.

    Sums may be reordered so that loops vectorise; NaN and infinity keep their meaning.
    """
    return numba.njit(function, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"})
