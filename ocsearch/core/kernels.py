"""The one way in which a function becomes a compiled kernel."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numba
import numpy as np
from filelock import FileLock
from numba.core.caching import FunctionCache
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., object])

# Whoever holds a kernel's lock for longer than this is stuck, and the others compile for themselves.
COMPILE_TIMEOUT_S = 300


def kernel(function: Function) -> Function:
    """Compile ``function`` on its first call and keep the machine code on disk.

    Sums may be reordered so that loops vectorise; NaN and infinity keep their meaning. Of the processes that call it
    on a cold cache, one compiles and the others wait. If the package is read-only, the user's cache folder is used.
    """
    dispatcher: Any = numba.njit(function, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"})
    if dispatcher is function:  # NUMBA_DISABLE_JIT is set.
        return function
    try:
        shared = dispatcher._cache = _SharedCache(function)
    except RuntimeError:  # No folder can be written, so each process has to compile.
        return dispatcher
    load_or_compile = dispatcher.compile

    def compile_and_unlock(signature: Any) -> Any:
        with shared.held:
            return load_or_compile(signature)

    dispatcher.compile = compile_and_unlock
    return dispatcher


class _SharedCache(FunctionCache):
    """Numba's cache, with a lock from a miss until the save, and a key that covers what the kernel borrows."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._function = function
        self.held = ExitStack()
        # One lock for each kernel: they are taken from caller to callee, so they cannot deadlock.
        self._lock = FileLock(Path(self.cache_path) / f"{function.__module__}.{function.__name__}.lock")
        # The file may be edited between now and the first call; the key must describe the code that was imported.
        _file_digest(inspect.getfile(function))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (loaded := super().load_overload(sig, target_context)) is not None:
            return loaded
        with suppress(OSError, NotImplementedError):  # Without locks, compiling twice only costs time.
            self.held.enter_context(self._lock.acquire(timeout=COMPILE_TIMEOUT_S))
        return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full home folder must not fail the task.
            super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        borrowed = "".join(_ingredients(self._function, set()))
        return *super()._index_key(sig, codegen), hashlib.sha256(borrowed.encode()).hexdigest()


def _ingredients(function: Any, seen: set[Any]) -> Iterator[str]:
    """The kernels and constants that are compiled into a function. Numba notices changes only in its own file."""
    seen.add(function)
    yield _file_digest(inspect.getfile(function))
    names = function.__code__.co_names
    values = [function.__globals__.get(name) for name in names]
    values += [vars(module).get(name) for module in values if isinstance(module, ModuleType) for name in names]
    for value in values:
        if is_jitted(value) and value.py_func not in seen:
            yield from _ingredients(value.py_func, seen)
        elif isinstance(value, int | float | tuple | np.generic):
            yield repr(value)
        elif isinstance(value, np.ndarray):
            yield hashlib.sha256(value.tobytes()).hexdigest()


@cache
def _file_digest(name: str) -> str:
    path = Path(name)
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else name
