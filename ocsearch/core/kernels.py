"""The one way in which a function becomes a compiled kernel."""

import gc
import hashlib
import inspect
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from filelock import FileLock
from numba.core.registry import cpu_target
from numba.extending import register_jitable, typeof_impl

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., object])

OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
}
# The wrapper that Python would call takes as long to compile as a small kernel does.
_INLINED = OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
# Whoever holds a kernel's lock for longer than this is stuck, and the others compile for themselves.
COMPILE_TIMEOUT_S = 300


def kernel(function: Function) -> Function:
    """Compile ``function`` on its first call and keep the machine code on disk. One kernel may call another.

    Sums may be reordered so that loops vectorise; NaN and infinity keep their meaning. Of the processes that call it
    on a cold cache, one compiles and the others wait. If the package is read-only, the user's cache folder is used.
    """
    return function if numba.config.DISABLE_JIT else cast(Function, Kernel(function))  # type: ignore[attr-defined]


def single_precision_kernel(function: Function) -> Function:
    """A `kernel` whose floating-point constants are float32, as are those of every function that it calls.

    On float32 arrays it then fits twice the values in a vector. An integer in a sum or product makes that double
    again, so such code writes 1.0 and not 1.
    """
    return function if numba.config.DISABLE_JIT else cast(Function, Kernel(function, True))  # type: ignore[attr-defined]


def for_kernels_too(function: Function) -> Function:
    """A plain function, which a kernel may call as well."""
    return cast(Function, register_jitable(**_INLINED)(function))


class Kernel:
    """It waits for the first call, since only then is every global that the function uses sure to be defined."""

    def __init__(self, function: Any, is_single: bool = False) -> None:
        update_wrapper(self, function)
        self.py_func, self.is_single = function, is_single
        self.compiled: Any = None
        # The file may be edited between now and the first call; the key must describe the code that was imported.
        self.source = _file_digest(inspect.getfile(function))

    def __call__(self, *arguments: Any) -> Any:
        if self.compiled:
            return self.compiled(*arguments)
        with self._compiling():
            if not self._cached or self.awaits_compiling:
                announce()
            self.compiled = self._cached or self._jitted(self._name, **OPTIONS)
            try:
                return self.compiled(*arguments)
            except OSError:  # A full home folder must not fail the task.
                self.compiled = self._jitted(self._name, **OPTIONS)
                return self.compiled(*arguments)

    @property
    def awaits_compiling(self) -> bool:
        """Whether its machine code can be kept on disk, and is not there yet."""
        return bool(self._cached) and not self._done.exists()

    def compile(self, calls: Iterable[tuple]) -> None:
        """Store the machine code for arguments of the same types as each of these."""
        with self._compiling():
            for arguments in calls:
                self._cached.compile(tuple(map(numba.typeof, arguments)))

    @cached_property
    def inlined(self) -> Any:
        """As another kernel calls it. Inlined, it rounds alike whether that one was compiled or loaded."""
        return self._jitted(f"{self._name}_inlined", **_INLINED)

    def _jitted(self, name: str, **options: Any) -> Any:
        code, known = self.py_func.__code__, self.py_func.__globals__
        if self.is_single:
            code = code.replace(co_consts=_as_single(code.co_consts))
            known = known | {each: _as_single(known[each]) for each in code.co_names if each in known}
        function = FunctionType(code, known, None, self.py_func.__defaults__, self.py_func.__closure__)
        function.__qualname__ = name
        return numba.njit(function, **options)

    @cached_property
    def _name(self) -> str:
        # Numba notices changes only in a function's own file, but it files the machine code under the function's name.
        # The name holds the type of CPU too, so that each type that shares the folder has a lock of its own.
        cpu = cpu_target.target_context.codegen().magic_tuple()
        key = (
            sys.version,
            numba.__version__,
            cpu,
            sorted(OPTIONS["fastmath"]),
            self.is_single,
            *self.dependencies(set()),
        )
        return f"{self.py_func.__name__}_{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"

    @cached_property
    def _cached(self) -> Any:
        """None if no folder can be written, so that each process has to compile."""
        with suppress(RuntimeError):
            return self._jitted(self._name, cache=True, **OPTIONS)
        return None

    @property
    def _done(self) -> Path:
        return Path(self._cached.stats.cache_path, f"{self._name}.done")

    @contextmanager
    def _compiling(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.awaits_compiling:
                with suppress(OSError, NotImplementedError):  # Without locks, compiling twice only costs time.
                    stack.enter_context(FileLock(self._done.with_suffix(".lock"), timeout=COMPILE_TIMEOUT_S))
                stack.callback(_mark, self._done, self._cached)
                if gc.isenabled():  # The compiler makes millions of objects, and the collector would take a fifth.
                    gc.disable()
                    stack.callback(gc.enable)
            yield

    def dependencies(self, seen: set["Kernel"]) -> Iterator[str]:
        """Its file, and the functions and constants that are compiled into it."""
        seen.add(self)
        yield self.source
        names = list(_names(self.py_func.__code__))
        values = [self.py_func.__globals__.get(name) for name in names]
        values += [vars(module).get(name) for module in values if isinstance(module, ModuleType) for name in names]
        for value in values:
            if isinstance(value, Kernel) and value not in seen:
                yield from value.dependencies(seen)
            elif isinstance(value, FunctionType):
                yield _file_digest(inspect.getfile(value))
            elif isinstance(value, int | float | tuple | np.generic):
                yield repr(value)
            elif isinstance(value, np.ndarray):
                yield hashlib.sha256(value.tobytes()).hexdigest()


@typeof_impl.register(Kernel)
def _type_inside_a_kernel(value: Kernel, _context: Any) -> Any:
    return numba.typeof(value.inlined)


def _as_single(value: Any) -> Any:
    if isinstance(value, Kernel | FunctionType):
        return _single_version(getattr(value, "py_func", value))
    if type(value) is tuple:
        return tuple(map(_as_single, value))
    return np.float32(value) if isinstance(value, float) else value


@cache
def _single_version(function: FunctionType) -> Kernel:
    return Kernel(function, is_single=True)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _mark(done: Path, dispatcher: Any) -> None:
    with suppress(OSError):
        if dispatcher.signatures:
            done.touch()


@cache
def announce() -> None:
    logger.warning("Compiling for this machine, which slows only the first run.")


@cache
def _file_digest(name: str) -> str:
    path = Path(name)
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else name


@kernel
def unsigned(first: int, end: int) -> range:
    """A range for kernels. Its indices spare the test for negative ones, which lets a loop vectorise."""
    return range(np.uint64(first), np.uint64(end))


@kernel
def polynomial(coefficients: tuple, x: float) -> float:
    """A polynomial, from its highest power down."""
    value = 0.0
    for k in range(len(coefficients)):
        value = value * x + coefficients[k]
    return value
