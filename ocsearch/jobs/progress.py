"""A progress bar on standard error, for terminals and for logs."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

# Called after each task with the number done, and the number of those that failed.
ShowProgress = Callable[[int, int], None]


@contextmanager
def progress_bar(name: str, total: int) -> Iterator[ShowProgress]:
    """Show a live bar on a terminal; elsewhere, as under mpirun, print it as a plain line now and then."""
    console = Console(stderr=True)
    if not console.is_interactive:
        yield _plain_lines(name, total)
        return
    label, note = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[note]}", style="red")
    with Progress(label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), note, console=console) as progress:
        bar = progress.add_task(name, total=total, note="")
        yield lambda done, failed: progress.update(bar, completed=done, note=_note(failed))


def _note(failed: int) -> str:
    return f"{failed} failed" if failed else ""


def _plain_lines(name: str, total: int) -> ShowProgress:
    started = due = time.monotonic()

    def report(done: int, failed: int) -> None:
        nonlocal due
        now = time.monotonic()
        # A lone task has no progress to show, and its refusal should be the only line.
        if (now >= due or done == total) and (total > 1 or done > failed):
            due = now + min(max(2, (now - started) / 5), 300)  # Ever rarer, so that a night's log stays short.
            bar = ("#" * (20 * done // max(total, 1))).ljust(20, "-")
            line = f"{name} [{bar}] {done}/{total} {timedelta(seconds=round(now - started))} {_note(failed)}"
            print(line.rstrip(), file=sys.stderr, flush=True)

    report(0, 0)
    return report
