"""Hand out tasks to `concurrent.futures` executors as their workers come free. Imports nothing heavy."""

import ctypes
import gc
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import import_module
from multiprocessing import current_process, resource_tracker
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import Any

import cloudpickle

from ocsearch.core.errors import InputError, OcsearchError, ServiceError

# With this many deaths in a row the fault lies with the machine, not with the tasks.
MAX_DEATHS_IN_A_ROW = 20
PR_SET_PDEATHSIG, SEMAPHORE_BYTES = 1, 32  # From the headers of Linux and glibc.


@dataclass(frozen=True)
class Failure:
    """Why a task gave no result: one line, and the traceback too unless the user can mend the fault."""

    reason: str
    traceback: str = ""
    is_service_error: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        text = " ".join(str(error).split())
        if isinstance(error, OcsearchError):
            return cls(text, is_service_error=isinstance(error, ServiceError))
        reason = f"{type(error).__name__}: {text[:300]}".removesuffix(": ")
        return cls(reason, "".join(traceback.format_exception(error)))


class ThisProcess(Executor):
    """Works in the caller's process, where a debugger or a profiler sees it."""

    cpu_seconds = 0.0

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future:
        future, started = Future[Any](), time.process_time()
        future.set_result(function(*arguments, **keywords))
        self.cpu_seconds += time.process_time() - started
        return future


class Child(Executor):
    """One of loky's processes, started when first needed. It has an executor to itself, since a death breaks one."""

    _loky: Any = None
    #: What takes its tasks once it has died, where no new process may be started.
    substitute: Any = None

    def start(self) -> None:
        check_shared_memory(SEMAPHORE_BYTES, "add --jobs 1")
        with _deferring_ctrl_c():
            from joblib.externals.loky import ProcessPoolExecutor  # This loads NumPy.

            self._loky = ProcessPoolExecutor(1, initializer=_start_worker, initargs=(os.getpid(),))
            resource_tracker.ensure_running()
            # Starting a tracker lifts this mask, so it comes last. The child inherits it, and never sees a Ctrl-C.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                self._loky.submit(int)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future:
        if self._loky:
            with suppress(BrokenExecutor):
                return self._loky.submit(function, *arguments, **keywords)
        if not self.substitute:
            self.start()
        return (self.substitute or self._loky).submit(function, *arguments, **keywords)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._loky:
            self._loky.shutdown(wait, kill_workers=True)
            self._loky = None


class Pool:
    """The workers of one job, each given by its executor; `ocsearch.jobs.parallel.workers` makes it."""

    def __init__(self, workers: Sequence[Executor]) -> None:
        self._workers, self.size = workers, len(workers)
        #: The tasks in hand, with their positions. Those of an interrupted `map` stay here.
        self.busy: dict[Future, tuple[int, Executor]] = {}
        self._reserved: dict[str, Sequence[Executor]] = {}

    @cached_property
    def alone(self) -> "Pool":
        """A pool of this process only."""
        return self if isinstance(self._workers[0], ThisProcess) else Pool([ThisProcess()])

    def for_short(self, stage: str) -> "Pool":
        """For a stage that does not repay starting workers: all if they run, else its reserve, else this process."""
        reserved = [each for own in self._reserved.values() for each in own]
        if any(getattr(worker, "_loky", True) for worker in self._workers if worker not in reserved):
            return self
        return Pool(self._reserved[stage]) if self._reserved.get(stage) else self.alone

    def own_seconds(self) -> float:
        """This process's CPU time, without that of any tasks that it did itself."""
        return time.process_time() - getattr(self.alone._workers[0], "cpu_seconds", 0)

    def preload(self, module: str, is_busy: bool = True) -> None:
        """Have the local workers import a module now. While this process ``is_busy``, one leaves it its core."""
        for worker in [each for each in self._workers if isinstance(each, Child)][: -1 if is_busy else None]:
            worker.submit(_import, module)

    def reserve(self, stage: str, preparation: str, most: int) -> None:
        """Have spare local workers get ready for a short stage now, by calling the function "module:name"."""
        spare = [each for each in self._workers if isinstance(each, Child)][1:][-most:]
        with suppress(InputError):  # Where none can start, this process does the stage.
            for worker in spare:
                worker.submit(_prepare, preparation)
            self._reserved[stage] = spare

    def map(
        self, function: Callable[[Any], Any], arguments: Iterable[Any], at_once: int | None = None
    ) -> Generator[tuple[int, Any], None, None]:
        """Yield (position, result or `Failure`) for each argument as it is done. Arguments are taken only as needed."""
        code, waiting, free = cloudpickle.dumps(function), enumerate(arguments), list(self._workers[:at_once])[::-1]
        done: SimpleQueue[Future] = SimpleQueue()
        size, deaths = len(free), 0
        while True:
            while free and (item := next(waiting, None)):
                if isinstance(free[-1], ThisProcess):
                    future = free[-1].submit(_attempt, function, item[1])
                else:
                    future = free[-1].submit(_call, code, cloudpickle.dumps(item[1]))
                self.busy[future] = item[0], free.pop()
                future.add_done_callback(done.put)
            if len(free) == size:
                return
            position, worker = self.busy.pop(future := done.get())
            free.append(worker)
            try:
                result, deaths = future.result(), 0
            except BrokenExecutor as error:
                killed = "was killed, probably for lack of memory: repeat the command with fewer workers"
                result, deaths = Failure(f"its worker {killed if 'SIGKILL' in str(error) else 'died'}"), deaths + 1
            if deaths == MAX_DEATHS_IN_A_ROW:
                raise OcsearchError(f"stopped after {deaths} tasks in a row ended alike: {result.reason}")
            yield position, result


def check_shared_memory(size: int, way_out: str) -> None:
    """Refuse a machine on which a file of this size cannot be made in /dev/shm. macOS has no such folder."""
    try:
        with suppress(FileNotFoundError), tempfile.TemporaryFile(dir="/dev/shm") as file:
            file.truncate(size)
    except OSError as error:
        fault = f"the workers cannot share memory in /dev/shm ({error.strerror})"
        raise InputError(f"{fault}: make it writable and check `ulimit -f`, or {way_out}") from None


def _call(code: bytes, argument: bytes) -> Any:
    function = _loaded(code)
    return _attempt(lambda given: function(pickle.loads(given)), argument)


def _attempt(function: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return function(argument)
    except (Exception, SystemExit) as error:
        return Failure.of(error)


@lru_cache(maxsize=1)
def _loaded(code: bytes) -> Callable[[Any], Any]:
    try:
        function = pickle.loads(code)
    except Exception as error:
        advice = "give every node the same Python environment"
        raise OcsearchError(f"a worker cannot load its task ({error!r}): {advice}") from None
    if current_process().name != "MainProcess":  # Loky collects every second; spare it all that was imported.
        gc.freeze()
    return function


def _import(module: str) -> None:
    import_module(module)


def _prepare(function: str) -> None:
    gc.disable()  # The libraries make half a million objects, and no garbage.
    try:
        resolve_name(function)()
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _deferring_ctrl_c() -> Iterator[None]:
    """A child whose parent is interrupted while it starts would print a traceback of its own."""
    pressed: list[int] = []
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            handler = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
            stack.callback(signal.signal, signal.SIGINT, handler)
        yield
    if pressed:
        signal.raise_signal(signal.SIGINT)


def _start_worker(parent: int) -> None:
    from joblib.externals.loky import process_executor

    # The parent holds the folder's lock, so an orphan would be writing into a folder that another job may have taken.
    def die_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    process_executor._USE_PSUTIL = False  # Else loky starts a new worker whenever one's memory has grown.
    threading.Thread(target=die_with_parent, daemon=True).start()
    if sys.platform == "linux":  # This also stops a compiled kernel, during which no other thread runs.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
