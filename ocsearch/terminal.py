"""All that the commands print. Text from users' files is never read as markup, and cannot steer the terminal."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from typer import Exit

if TYPE_CHECKING:
    from ocsearch.results import SourceRecord, Summary

MOST_ROWS = 40


def _console(stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def say(line: str) -> None:
    _console().print(_printable(line), soft_wrap=True)


def progress(line: str) -> None:
    _console(stderr=True).print(_printable(line), soft_wrap=True)


def warn(line: str) -> None:
    _console(stderr=True).print(_printable(line), style="bold yellow", soft_wrap=True)


def error(line: str) -> None:
    _console(stderr=True).print(_printable(f"error: {line}"), style="red", soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*map(_printable, row))
    _console().print(table)


def show_figures(figures: Mapping[str, str]) -> None:
    for name, value in figures.items():
        say(f"{name}: {value}")


def show_left_out(lead: str, counts: Mapping[str, int]) -> None:
    if counts:
        say(f"{lead}: " + ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items()))


def show_failures(failures: Mapping[str, str]) -> None:
    for name, reason in list(failures.items())[:MOST_ROWS]:
        error(reason if name.split(" (")[0] in reason else f"{name}: {reason}")
    if len(failures) > MOST_ROWS:
        error(f"and {len(failures) - MOST_ROWS} more")


def finish(summary: "Summary", out: Path) -> None:
    """Say what a run found, and end with status 1 if it is partial."""
    without_cluster = summary.without_cluster
    for source in summary.sources[:MOST_ROWS]:
        _show_source(source, summary)
        if source.name in without_cluster:
            say(f"  no cluster: {without_cluster[source.name]}")
    if len(summary.clusters):
        _show_clusters(summary.clusters, with_field=len(summary.sources) > 1)
    show_failures(summary.failures)
    if summary.sources:
        say(f"{len(summary.clusters):,} accepted and {len(summary.rejected):,} rejected; results in {out}")
        for line in summary.warnings:
            warn(line)
    if summary.failures:
        raise Exit(1)


def _show_source(source: "SourceRecord", summary: "Summary") -> None:
    say(f"{source.name}: {source.stars:,} stars, Gaia {source.release}")
    show_left_out("  left out", source.left_out)
    for note in source.notes.values():
        if note not in summary.warnings:
            say(f"  {note}")


def _show_clusters(clusters: Any, with_field: bool) -> None:
    numbers = {"ra": 3, "dec": 3, "pmra": 2, "pmdec": 2, "parallax": 3, "n_members": 0, "significance": 1}
    numbers |= {"log_age": 2, "distance_pc": 0, "a_v": 2}
    header = ["id", *["field"] * with_field, "name", "ra", "dec", "pmra", "pmdec", "plx", "N", "sigma"]
    rows = [
        [
            row["cluster_id"],
            *[row["field"]] * with_field,
            {"known": "{}", "possible": "{}?"}.get(row["match_status"], row["match_status"]).format(row["known_name"]),
            *(_number(row[name], digits) for name, digits in numbers.items()),
            row["cmd_class"],
        ]
        for row in clusters[:MOST_ROWS]
    ]
    show_table([*header, "log age", "pc", "A_V", "class"], rows)
    if len(clusters) > MOST_ROWS:
        say(f"... and {len(clusters) - MOST_ROWS:,} more")
    elif len(clusters) <= 10:
        for row in clusters[clusters["flags"] != ""]:
            say(f"{row['cluster_id']} is flagged: {row['flags'].replace(',', ', ')}")
    if "not checked" in clusters["match_status"]:
        say("No list of known clusters was at hand: run `ocsearch catalogues`, or pass --catalogue FILE.")


def _number(value: float, digits: int) -> str:
    return f"{value:.{digits}f}" if isfinite(value) else "-"
