"""Loading the engine, which is half of a short command's time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

#: The module that brings in all that a worker needs.
ENGINE = "ocsearch.pipeline.run"


@contextmanager
def importing() -> Iterator[None]:
    """Keep the collector off the half million objects that the libraries make, while they load and afterwards."""
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        gc.enable()
