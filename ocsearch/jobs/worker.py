"""What a worker does with a job, whether it is an MPI rank or a local process. Imports nothing heavy."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from threadpoolctl import threadpool_limits

from ocsearch.core.errors import OcsearchError

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "ARROW_IO_THREADS",
)
PR_SET_PDEATHSIG = 1

# The pickled function (None: the same as for the last job) and its pickled argument.
Job = tuple[bytes | None, bytes]


@dataclass(frozen=True)
class Failure:
    """Why a job gave no result. ``fatal`` means that the worker could not do any other job either."""

    reason: str
    traceback: str = ""
    fatal: bool = False

    @classmethod
    def from_error(cls, error: BaseException, fatal: bool = False) -> "Failure":
        """One line for any error, and the traceback too unless the user can mend the fault."""
        text = " ".join(str(error).split())
        if isinstance(error, OcsearchError):
            return cls(text, fatal=fatal)
        reason = f"{type(error).__name__}: {text[:300]}".removesuffix(": ")
        return cls(reason, "".join(traceback.format_exception(error)), fatal)


class Executor:
    """Does jobs one after another, keeping the function between them."""

    function: Callable[[Any], Any]

    def __call__(self, job: Job) -> Any:
        """The function's result, or a `Failure`."""
        function, argument = job
        try:
            if function is not None:
                self.function = pickle.loads(function)
        except Exception as error:
            return Failure.from_error(error, fatal=True)
        try:
            return self.function(pickle.loads(argument))
        except (Exception, SystemExit) as error:
            return Failure.from_error(error)


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS, OpenMP and Arrow to one thread: here, whether or not they are loaded yet, and in child processes."""
    with ExitStack() as restore:
        for name in THREAD_VARIABLES:
            if name in os.environ:
                restore.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                restore.callback(os.environ.pop, name, None)
            os.environ[name] = "1"
        restore.enter_context(threadpool_limits(1))
        if arrow := sys.modules.get("pyarrow"):
            restore.callback(arrow.set_cpu_count, arrow.cpu_count())
            restore.callback(arrow.set_io_thread_count, arrow.io_thread_count())
            arrow.set_cpu_count(1)
            arrow.set_io_thread_count(1)
        yield


def serve_parent(descriptor: str, module: str) -> None:
    """Do the jobs that arrive on a socket. This is the whole life of a local worker process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends its workers.
    _die_with_parent()
    with suppress(Exception):  # The first job will meet the same error, and report it.
        import_module(module)
    execute = Executor()
    with Connection(int(descriptor)) as connection, suppress(EOFError, ConnectionError):
        while True:
            connection.send(execute(connection.recv()))


def _die_with_parent() -> None:
    # The parent holds the folder's lock, so an orphan would be writing into a folder that another job may have taken.
    def wait_for_end_of_input() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait_for_end_of_input, daemon=True).start()
    if sys.platform == "linux":  # This also stops a compiled kernel, during which no other thread runs.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
