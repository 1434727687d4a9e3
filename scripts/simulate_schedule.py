"""Replay a finished folder's task times on more ranks, serial steps included, and print the efficiency."""

import argparse
import heapq
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from ocsearch.core.errors import OcsearchError
from ocsearch.jobs.folder import Folder
from ocsearch.jobs.parallel import MAX_RANKS_WITH_CHILD


def stage_seconds(durations: Iterable[float], workers: int, dispatch_seconds: float) -> float:
    """How long tasks take if rank 0 hands them out in this order, spending ``dispatch_seconds`` on each."""
    free_at, clock = [0.0] * workers, 0.0
    for duration in durations:
        clock = max(clock, free_at[0]) + dispatch_seconds
        heapq.heapreplace(free_at, clock + duration)
    return max(free_at)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the output folder of a finished run")
    parser.add_argument("--ranks", type=int, nargs="+", default=[64, 1024])
    parser.add_argument("--copies", type=int, default=1, help="project to this many times the tasks and serial work")
    arguments = parser.parse_args()
    if min(arguments.copies, *arguments.ranks) < 1:
        parser.error("--ranks and --copies must be 1 or more")
    folder = Folder(arguments.out)
    try:
        state = folder.read_state()
    except OcsearchError as error:
        parser.error(str(error))
    if not (state.finished and state.rank_0_cpu_seconds):
        parser.error(f"{arguments.out} holds no finished run")
    seconds = state.rank_0_cpu_seconds

    stages = []
    for name, dispatch in seconds["dispatch"].items():
        tasks = pd.read_csv(folder.private / "timings" / f"{name}.csv").sort_values(
            "cost", ascending=False, kind="stable"
        )
        if len(tasks):
            cpu = tasks.cpu_seconds.to_numpy()
            print(
                f"{name}: {len(cpu)} tasks, {cpu.sum():.1f} CPU s, longest {cpu.max():.2f} s, "
                f"peak {tasks.peak_memory_mb.max():.0f} MB, {1000 * dispatch / len(cpu):.2f} ms of rank 0 a task"
            )
            stages.append((np.repeat(cpu, arguments.copies), dispatch / len(cpu)))
    print(f"rank 0: {seconds['start']:.1f} CPU s to start, {seconds['serial']:.1f} CPU s between and after the stages")
    if arguments.copies > 1:
        print(f"projection to {arguments.copies} copies of this run")

    serial = seconds["start"] + arguments.copies * seconds["serial"]
    alone = serial + sum(cpu.sum() for cpu, _ in stages)
    for ranks in arguments.ranks:
        workers = ranks if ranks <= MAX_RANKS_WITH_CHILD else ranks - 1
        # Workers import the package when their first task comes, which is taken to last as long as rank 0's start.
        total = serial + seconds["start"] + sum(stage_seconds(cpu, workers, each) for cpu, each in stages)
        print(f"{ranks} ranks: {total:.1f} s, speed-up {alone / total:.1f}, efficiency {alone / total / ranks:.1%}")


if __name__ == "__main__":
    main()
