"""The command line."""

import gc
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from ocsearch import __version__
from ocsearch.commands import terminal
from ocsearch.commands.completeness import completeness
from ocsearch.commands.export import export
from ocsearch.commands.field import field
from ocsearch.commands.figure import figure
from ocsearch.commands.ingest import catalogues, ingest
from ocsearch.commands.survey import survey
from ocsearch.commands.train import ManyAfterOneFlag, train
from ocsearch.core.errors import OcsearchError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (field, survey, completeness, ingest, catalogues, export, figure):
    app.command()(command)
app.command(cls=ManyAfterOneFlag)(train)


def _version(wanted: bool) -> None:
    if wanted:
        terminal.say(f"ocsearch {__version__}")
        raise typer.Exit


@app.callback()
def _ocsearch(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_version)] = False,
) -> None:
    """Find open star clusters in Gaia data, say which stars belong to them, and measure them."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A fault that the user can mend is one line, and status 2."""
    try:
        app(arguments, prog_name="ocsearch")
    except OcsearchError as fault:
        terminal.error(str(fault))
        sys.exit(2)


def run(arguments: Sequence[str] | None = None) -> None:
    """`main`, in a process of its own, which need not collect its garbage as it ends."""
    try:
        main(arguments)
    finally:
        gc.freeze()
