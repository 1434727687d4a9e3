"""Hand out jobs to workers as they come free. Imports nothing heavy."""

import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import Any, Protocol

import cloudpickle

from ocsearch.core.errors import OcsearchError
from ocsearch.jobs.worker import Executor, Failure, Job

# With this many deaths in a row the fault lies with the machine, not with the tasks.
MAX_DEATHS_IN_A_ROW = 20


class Team(Protocol):
    """Workers of one kind, numbered from 0."""

    size: int

    def send(self, worker: int, job: Job) -> None:
        """Start a job on a free worker."""

    def receive(self, timeout_s: float) -> tuple[int, Any] | None:
        """A worker and its result, if one comes in time."""

    def interrupt(self) -> None:
        """Give up the jobs in hand."""


class Death(Failure):
    """The worker's process ended during the job."""


class ThisProcess:
    """A team of one that works in the caller's process, where a debugger or a profiler sees it."""

    size = 1

    def __init__(self) -> None:
        self._execute = Executor()
        self._jobs: list[Job] = []

    def send(self, worker: int, job: Job) -> None:
        self._jobs.append(job)

    def receive(self, timeout_s: float) -> tuple[int, Any]:
        return 0, self._execute(self._jobs.pop())

    def interrupt(self) -> None:
        self._jobs.clear()


class LocalProcesses:
    """Child processes, started when first needed and replaced when they die.

    They are fresh interpreters: forking is unsafe under MPI, and multiprocessing's spawn runs the user's script again.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._children: dict[int, tuple[subprocess.Popen[bytes], Any]] = {}
        self._busy: set[int] = set()

    def send(self, worker: int, job: Job) -> None:
        if worker not in self._children:
            self._start(worker)
        self._busy.add(worker)
        with suppress(ConnectionError):  # `receive` reports the death.
            self._children[worker][1].send(job)

    def receive(self, timeout_s: float) -> tuple[int, Any] | None:
        workers = {self._children[worker][1].fileno(): worker for worker in self._busy}
        sockets = select.poll()
        for descriptor in workers:
            sockets.register(descriptor, select.POLLIN)
        ready = sockets.poll(1000 * timeout_s)
        if not ready:
            return None
        worker = workers[ready[0][0]]
        self._busy.remove(worker)
        try:
            return worker, self._children[worker][1].recv()
        except (EOFError, OSError):
            return worker, Death(_cause_of_death(self._end(worker, grace_s=5)))

    def interrupt(self) -> None:
        while self._busy:
            self._end(self._busy.pop(), grace_s=0)

    def close(self) -> None:
        """End every child."""
        self.interrupt()
        for worker in list(self._children):
            self._end(worker, grace_s=0)

    def preload(self, module: str) -> None:
        """Start all children but one, whose core this process is still using, and have them import a module."""
        for worker in set(range(self.size - 1)) - self._children.keys():
            self._start(worker, module)

    def _start(self, worker: int, module: str = "ocsearch.jobs.worker") -> None:
        ours, theirs = Pipe()
        program = (
            "import sys; sys.path[:] = sys.argv[3:]; import ocsearch.jobs.worker as w; w.serve_parent(*sys.argv[1:3])"
        )
        with theirs:
            command = [sys.executable, "-c", program, str(theirs.fileno()), module, *map(str, sys.path)]
            self._children[worker] = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()]), ours

    def _end(self, worker: int, grace_s: float) -> int:
        process, connection = self._children.pop(worker)
        with process, connection:
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace_s)
            process.kill()
        return process.returncode


def _cause_of_death(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its worker was killed, probably for lack of memory: repeat the command with fewer workers"
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"its worker died ({cause})"


class Pool:
    """The workers of one job; `ocsearch.jobs.parallel.workers` makes it.

    Attributes
    ----------
    size : int
        How many tasks can run at once.
    description : str
        What the workers are, such as "64 MPI ranks".
    waiting_cpu_seconds : float
        CPU time that this process has spent on getting results, which includes any tasks that it did itself.
    """

    def __init__(self, teams: Sequence[Team], description: str) -> None:
        self._teams = teams
        self.size = sum(team.size for team in teams)
        self.description = description
        self.waiting_cpu_seconds = 0.0

    def preload(self, module: str) -> None:
        """Let local workers import a module now, while this process does the same, and not with their first task."""
        for team in self._teams:
            if isinstance(team, LocalProcesses):
                team.preload(module)

    def map(self, function: Callable[[Any], Any], arguments: Iterable[Any]) -> Generator[tuple[int, Any], None, None]:
        """Yield (position, result) for each argument, in order of completion. A result may be a `Failure`.

        The function travels to each worker once. The first workers are used first, so spare ones never import it.
        """
        code = cloudpickle.dumps(function)
        waiting = enumerate(arguments)
        free = [(team, worker) for team in self._teams for worker in range(team.size)][::-1]
        busy: dict[tuple[Team, int], int] = {}
        briefed: set[tuple[Team, int]] = set()
        deaths = 0
        try:
            while True:
                while free and (item := next(waiting, None)):
                    team, worker = place = free.pop()
                    team.send(worker, (None if place in briefed else code, cloudpickle.dumps(item[1])))
                    briefed.add(place)
                    busy[place] = item[0]
                if not busy:
                    return
                place, result = self._receive()
                free.append(place)
                if isinstance(result, Death):
                    briefed.remove(place)
                deaths = deaths + 1 if isinstance(result, Death) else 0
                if isinstance(result, Failure) and (result.fatal or deaths == MAX_DEATHS_IN_A_ROW):
                    raise OcsearchError(_why_stop(result))
                yield busy.pop(place), result
        finally:
            for team in self._teams:
                team.interrupt()

    def _receive(self) -> tuple[tuple[Team, int], Any]:
        started, cpu = time.monotonic(), time.process_time()
        while True:
            # Short naps while results come thick and fast, longer ones during long tasks.
            nap_s = min(0.0002 + (time.monotonic() - started) / 50, 0.02)
            for team in self._teams:
                if reply := team.receive(nap_s):
                    self.waiting_cpu_seconds += time.process_time() - cpu
                    return (team, reply[0]), reply[1]


def _why_stop(failure: Failure) -> str:
    if failure.fatal:
        return f"a worker cannot load its task ({failure.reason}): give every node the same Python environment"
    return f"stopped after {MAX_DEATHS_IN_A_ROW} tasks in a row ended alike: {failure.reason}"
