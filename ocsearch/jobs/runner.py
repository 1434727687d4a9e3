"""Run stages of tasks on a pool, so that a job can be killed at any moment and resumed."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from ocsearch.core.errors import OcsearchError
from ocsearch.jobs.atomic import atomic_write, observing_writes
from ocsearch.jobs.checkpoint import Checkpoints, Receipt, TaskFunction, checksum
from ocsearch.jobs.folder import Folder
from ocsearch.jobs.pool import Failure, Pool
from ocsearch.jobs.progress import progress_bar

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    """One call of a stage's function. ``key`` is unique in the stage; ``cost`` only orders the tasks."""

    key: str
    arguments: Any
    cost: float = 1.0


def task_rng(seed: int, key: str) -> np.random.Generator:
    """Random numbers that depend on the run's seed and the task's key, and not on who does the task or when."""
    digest = hashlib.sha256(f"{seed}:{key}".encode(errors="surrogatepass")).digest()
    return np.random.default_rng(int.from_bytes(digest))


@dataclass(frozen=True)
class Stage:
    """The outcome of a stage. The tables stay on disk until they are asked for.

    Attributes
    ----------
    failures
        One line for each task that failed, by key.
    timings
        A row for each task that succeeded: key, cost, cpu_seconds, wall_seconds, peak_memory_mb (of its worker, up
        to the end of the task) and reused (an earlier job did it, and the figures are that job's).
    """

    failures: dict[str, str]
    timings: pd.DataFrame
    _receipts: dict[str, Receipt]
    _checkpoints: Checkpoints

    @property
    def keys(self) -> list[str]:
        """The tasks that succeeded, sorted."""
        return list(self._receipts)

    def read(self, key: str, table: str) -> pd.DataFrame:
        """One table of one task."""
        if table not in self._receipts[key].tables:
            raise KeyError(f"task {key} returned no table {table}")
        return self._checkpoints.read(key, table)

    def tables(self, table: str) -> Iterator[pd.DataFrame]:
        """That table of every task that returned one, one at a time, in key order."""
        return (self.read(key, table) for key, receipt in self._receipts.items() if table in receipt.tables)


class Run:
    """A job's hold on its output folder; see `Run.open`.

    Attributes
    ----------
    out : Path
        The folder.
    work : Path
        A place inside it for files that pass from one stage to the next.
    log : Path
        The file that holds the tracebacks of failed tasks, if there are any.
    finished : bool
        An earlier job finished this same run with no failure, and its outputs are still there.
    failures : dict
        One line for each task that has failed in this job, by "stage/key".
    """

    def __init__(self, folder: Folder, state: dict[str, Any], pool: Pool, progress: bool, outputs: Sequence[str]):
        self.out, self.work, self.log = folder.path, folder.work, folder.log
        self.finished = state["finished"] and all((self.out / name).exists() for name in state.get("outputs", ()))
        self.failures: dict[str, str] = {}
        self._folder, self._state, self._pool, self._progress, self._outputs = folder, state, pool, progress, outputs
        self._task_files: dict[str, str] = {}
        self._own_files: set[str] = set()
        self._dispatch_seconds: dict[str, float] = {}
        self._start_seconds, self._stage_seconds = time.process_time(), 0.0

    @classmethod
    @contextmanager
    def open(
        cls,
        out: str | Path,
        fingerprint: Mapping[str, Any],
        pool: Pool,
        progress: bool = False,
        overwrite: bool = False,
        outputs: Sequence[str] = (),
    ) -> Iterator["Run"]:
        """Lock a folder and begin a run in it, or resume the one that is there.

        Parameters
        ----------
        fingerprint
            Every setting and input that the results depend on, as plain values and paths in dicts and lists.
        progress
            Show a bar for each stage on standard error.
        overwrite
            Start afresh: delete the files named in ``outputs`` and those written with `atomic_write`, and no others.
        outputs
            The names of the files and subfolders that the caller will write in the folder.

        Raises
        ------
        InputError
            If another job has the folder, if its run has another fingerprint, or if it holds ``outputs`` but no run.
        """
        folder = Folder(Path(out).resolve())
        with folder.locked():
            run = cls(folder, folder.claim(fingerprint, outputs, overwrite), pool, progress, outputs)
            folder.work.mkdir(exist_ok=True)
            with observing_writes(lambda path: run._own_files.add(folder.record(path))):
                yield run

    def stage(self, name: str, function: TaskFunction, tasks: Iterable[Task]) -> Stage:
        """Call ``function(task.arguments)`` for each task, costliest first, and store the tables that it returns.

        A stored result is reused only if it is intact and these are unchanged: the function and its bound arguments,
        the task's arguments, the files that earlier stages wrote, and those that the caller wrote in `work`. Files
        count only if they were written with `atomic_write`. A task that raises is recorded and the others go on.
        """
        ordered = sorted(tasks, key=lambda task: (-task.cost, task.key))
        repeated = [key for key, count in Counter(task.key for task in ordered).items() if count > 1]
        if repeated or name in self._dispatch_seconds:
            raise ValueError(f"stage {name}: {f'the key {repeated[0]}' if repeated else 'the name'} is used twice")
        if self._state["finished"]:
            self._save(finished=False)
        checkpoints = Checkpoints(self._folder, name)
        started = time.process_time()
        receipts, failures = self._perform(checkpoints, function, ordered)
        self.failures |= {f"{name}/{key}": reason for key, reason in failures.items()}
        for receipt in receipts.values():
            self._task_files |= receipt.files
        own = sum(one.cpu_seconds for one in receipts.values() if not one.reused) * self._pool.is_this_process
        self._dispatch_seconds[name] = time.process_time() - started - own
        self._stage_seconds += time.process_time() - started
        return Stage(failures, self._keep_timings(name, ordered, receipts), receipts, checkpoints)

    def prune(self, subfolder: str) -> None:
        """Delete the files in a subfolder that an earlier job wrote but this one has neither written nor reused.

        After a resume that changed the candidates, these are the figures of the ones that are gone.
        """
        stale = self._folder.recorded() - self._own_files - self._task_files.keys()
        self._folder.remove({name for name in stale if Path(name).is_relative_to(subfolder)})

    def finish(self) -> None:
        """Record that the outputs are written. A run with failures stays unfinished: the next job retries them."""
        outputs = [name for name in self._outputs if (self.out / name).exists()]
        if self._dispatch_seconds:
            serial = time.process_time() - self._start_seconds - self._stage_seconds
            seconds = {"start": self._start_seconds, "serial": serial, "dispatch": self._dispatch_seconds}
            self._state["rank_0_cpu_seconds"] = seconds
        self._save(finished=not self.failures, outputs=outputs)

    def _perform(
        self, checkpoints: Checkpoints, function: TaskFunction, tasks: list[Task]
    ) -> tuple[dict[str, Receipt], dict[str, str]]:
        context = joblib.hash((function, self._upstream_files()))
        jobs = ((task.key, f"{context}-{joblib.hash(task.arguments)}", task.arguments) for task in tasks)
        receipts, failures = {}, {}
        bar = progress_bar(checkpoints.stage, len(tasks)) if self._progress and tasks else nullcontext()
        with bar as report, closing(self._pool.map(partial(checkpoints.perform, function), jobs)) as results:
            for done, (position, result) in enumerate(results, 1):
                key = tasks[position].key
                if isinstance(result, Failure):
                    failures[key] = result.reason
                    self._log_failure(f"{checkpoints.stage}/{key}", result)
                else:
                    receipts[key] = result
                if report:
                    report(done, len(failures))
        return dict(sorted(receipts.items())), dict(sorted(failures.items()))

    def _upstream_files(self) -> list[tuple[str, str]]:
        own = [name for name in self._own_files if (self.out / name).is_relative_to(self.work)]
        present = {name: checksum(self.out / name) for name in own if (self.out / name).exists()}
        return sorted((self._task_files | present).items())

    def _log_failure(self, task: str, failure: Failure) -> None:
        logger.info("%s failed: %s", task, failure.reason)
        if failure.traceback:
            # On a full disk the reason still reaches the caller.
            with suppress(OSError), self.log.open("a", encoding="utf-8", errors="backslashreplace") as log:
                log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {task}\n{failure.traceback}\n")

    def _keep_timings(self, name: str, tasks: list[Task], receipts: dict[str, Receipt]) -> pd.DataFrame:
        costs = {task.key: task.cost for task in tasks}
        measured = ["cpu_seconds", "wall_seconds", "peak_memory_mb", "reused"]
        rows = [(key, costs[key], *(getattr(one, column) for column in measured)) for key, one in receipts.items()]
        timings = pd.DataFrame(rows, columns=["key", "cost", *measured])
        # On a full disk the caller can do without this file, but not without the stage's failures.
        with (
            suppress(OcsearchError),
            observing_writes(None),
            atomic_write(self._folder.timings / f"{name}.csv") as path,
        ):
            timings.to_csv(path, index=False, errors="backslashreplace")
        return timings

    def _save(self, **changes: Any) -> None:
        self._state |= changes
        self._folder.write_state(self._state)
