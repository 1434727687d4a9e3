"""Find the job's workers: MPI ranks under a launcher, else local processes.

This is the only importer of mpi4py, and it imports nothing heavy: a rank that gets no task never loads NumPy.
"""

import faulthandler
import os
import socket
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from ocsearch.core.errors import InputError
from ocsearch.jobs.pool import LocalProcesses, Pool, Team, ThisProcess
from ocsearch.jobs.worker import Executor, Job, one_thread

# Handing out tasks takes little time, so up to this many ranks, rank 0 lends its core to a child process.
MAX_RANKS_WITH_CHILD = 16
# More workers than this on a core only take memory; the other ranks of that node sleep.
MAX_WORKERS_PER_CORE = 2
START_TIMEOUT_S = 30.0
START_TIMEOUT_PER_RANK_S = 1.0
OPEN_MPI, MPICH = "Open MPI's mpirun", "MPICH's mpirun"
HELLO, WORK = 1, 2


@dataclass(frozen=True)
class Launch:
    """What the launcher's environment says about this process. Bare PMIx does not give the size."""

    launcher: str
    rank: int
    size: int | None


def launch() -> Launch | None:
    """How this process was started; None without a launcher. Does not touch MPI."""
    env = os.environ
    # mpirun comes first: inside an allocation it starts its own daemons with srun, whose variables the ranks inherit.
    if "OMPI_COMM_WORLD_SIZE" in env:
        return Launch(OPEN_MPI, int(env.get("OMPI_COMM_WORLD_RANK", 0)), int(env["OMPI_COMM_WORLD_SIZE"]))
    if "SLURM_PTY_PORT" in env and "MPI_LOCALNRANKS" not in env:
        return None  # The shell of `srun --pty` or `salloc`: a step, but one that nobody else is running.
    if "PMI_SIZE" in env:
        launcher = MPICH if "MPI_LOCALNRANKS" in env else "srun or another PMI launcher"
        return Launch(launcher, int(env.get("PMI_RANK", 0)), int(env["PMI_SIZE"]))
    # SLURM_NTASKS would not do: it is also set for a plain command in a batch script.
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return Launch("srun", int(env.get("SLURM_PROCID", 0)), int(env["SLURM_STEP_NUM_TASKS"]))
    if "PMIX_RANK" in env and "SLURM_STEP_NUM_TASKS" not in env:
        return Launch("a PMIx launcher", int(env["PMIX_RANK"]), None)
    return None


@contextmanager
def workers(jobs: int | None = None) -> Iterator[Pool | None]:
    """Give rank 0, or a lone process, its pool. Other ranks serve until rank 0 leaves the block, then get None.

    Parameters
    ----------
    jobs
        Local processes, by default one for each core; 1 works in this process. Ignored with two or more ranks.

    Raises
    ------
    InputError
        If the launcher does not belong to the MPI library, or there is no library.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs is {jobs}: give 1 or more, or leave it out to use every core")
    started = launch()
    with one_thread():
        if started is None or started.size == 1:
            context = _local_pool(jobs or (1 if started else len(_cores())))
        else:
            context = _mpi_pool(started)
        with context as pool:
            yield pool


def _cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


@contextmanager
def _local_pool(jobs: int) -> Iterator[Pool | None]:
    if jobs == 1:
        yield Pool([ThisProcess()], "1 process")
    else:
        with closing(LocalProcesses(jobs)) as processes:
            yield Pool([processes], f"{jobs} local processes")


@contextmanager
def _mpi_pool(started: Launch) -> Iterator[Pool | None]:
    try:
        world = _join_world(started)
    except InputError:
        if started.rank == 0:
            raise
        world = None  # Rank 0 says it once. Failing here could make the launcher kill it before it has.
    if world is None:
        yield None
    elif world.rank > 0:
        _serve(world)
        yield None
    else:
        with closing(_Ranks(world)) as ranks, closing(LocalProcesses(1)) as local:
            teams: list[Team] = [ranks, local] if ranks.leave_room else [ranks]
            pool = Pool(teams, f"{world.size} MPI ranks")
            if ranks.size < world.size - 1:
                pool.description += f" ({pool.size} of them at work, as there are too few cores for more)"
            yield pool


def _join_world(started: Launch) -> Any:
    mpi = _load_library(started)
    vendor = mpi.get_vendor()[0]
    advice = (
        "use the library's own mpirun (or the right `srun --mpi=`), or point MPI4PY_LIBMPI at the launcher's library"
    )
    if not mpi.Is_initialized():
        # These two mismatches are caught beforehand, as MPI_Init would abort or print pages of its own.
        if started.launcher == (MPICH if vendor == "Open MPI" else OPEN_MPI):
            raise InputError(f"started by {started.launcher}, but the MPI library is {vendor}: {advice}")
        _wait_until_every_rank_has_started(mpi, started.size or 1024)
    if started.size not in (None, mpi.COMM_WORLD.size) or (started.size is None and mpi.COMM_WORLD.size == 1):
        raise InputError(
            f"{started.launcher} started {started.size or 'its'} processes, but the MPI library ({vendor}) "
            f"sees {mpi.COMM_WORLD.size}: {advice}"
        )
    return mpi.COMM_WORLD


def _load_library(started: Launch) -> Any:
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "suspicious MPI execution environment")  # We refuse instead.
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"started by {started.launcher}, but no MPI library loads: load your centre's MPI module, "
            "or install one with `pip install mpich`, or run without the launcher"
        ) from error
    return MPI


def _wait_until_every_rank_has_started(mpi: Any, size: int) -> None:
    # MPICH waits for ever for a rank that died before MPI_Init, and no Python thread can run meanwhile.
    # The watchdog prints this function's name.
    faulthandler.dump_traceback_later(START_TIMEOUT_S + START_TIMEOUT_PER_RANK_S * size, exit=True, file=2)
    try:
        mpi.Init_thread(mpi.THREAD_FUNNELED)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _abort_at_exit() -> None:
    # MPI_Finalize would wait for the other ranks. Aborting at exit, not now, lets the error be printed first.
    from mpi4py.run import set_abort_status

    set_abort_status(1)


def _wait_for(world: Any, source: int, tag: int) -> Any:
    # A blocking receive spins on a whole core.
    started = time.monotonic()
    while not world.iprobe(source, tag):
        time.sleep(min((time.monotonic() - started) / 10, 0.1))
    return world.recv(source=source, tag=tag)


def _serve(world: Any) -> None:
    execute = Executor()
    try:
        world.send((socket.gethostname(), _cores()), 0, HELLO)
        while (job := _wait_for(world, 0, WORK)) is not None:
            world.send(execute(job), 0, WORK)
    except BaseException:
        _abort_at_exit()
        raise


def choose_ranks(places: list[tuple[str, set[int]]]) -> list[int]:
    """The ranks above 0 that get tasks, given each rank's host and the cores that it may use."""
    cores: dict[str, set[int]] = defaultdict(set)
    for host, allowed in places:
        cores[host] |= allowed
    seen: Counter[str] = Counter()
    turn = {}
    for rank, (host, _) in enumerate(places):
        if seen[host] < MAX_WORKERS_PER_CORE * len(cores[host]):
            turn[rank] = seen[host]
        seen[host] += 1
    # The hosts take turns, so that the costliest tasks, which start first, do not share one node's memory.
    return sorted(turn, key=turn.__getitem__)[1:]


class _Ranks:
    """The other ranks, as rank 0 sees them."""

    def __init__(self, world: Any) -> None:
        from mpi4py import MPI

        self._world, self._status = world, MPI.Status()
        self._sending: dict[int, Any] = {}
        try:
            others = [_wait_for(world, rank, HELLO) for rank in range(1, world.size)]
        except BaseException:
            _abort_at_exit()
            raise
        self._ranks = choose_ranks([(socket.gethostname(), _cores()), *others])
        self._workers = {rank: worker for worker, rank in enumerate(self._ranks)}
        self._abandoned = False
        self.size = len(self._ranks)
        self.leave_room = self.size < MAX_RANKS_WITH_CHILD

    def send(self, worker: int, job: Job) -> None:
        if self._abandoned:
            raise RuntimeError("the ranks are still busy with the tasks of an interrupted stage")
        self._sending[worker] = self._world.isend(job, self._ranks[worker], WORK)

    def receive(self, timeout_s: float) -> tuple[int, Any] | None:
        if not self._world.iprobe(tag=WORK, status=self._status):
            time.sleep(timeout_s)
            return None
        rank = self._status.source
        result = self._world.recv(source=rank, tag=WORK)
        self._sending.pop(self._workers[rank]).wait()
        return self._workers[rank], result

    def interrupt(self) -> None:
        if self._sending:
            self._abandoned = True
            _abort_at_exit()

    def close(self) -> None:
        self.interrupt()
        if not self._abandoned:
            for request in [self._world.isend(None, rank, WORK) for rank in range(1, self._world.size)]:
                request.wait()
