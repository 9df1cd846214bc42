"""Options and output that the verbs share. Text is never read as markup."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleet import Event, FleetError
from fleet.text import plain

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

InventoryArgument = Annotated[str, typer.Argument(metavar="INVENTORY", help="An inventory file.")]
Which = Annotated[
    str | None,
    typer.Option("-i", "--inventory", help="An inventory or a deployment's name. Not needed with one deployment up."),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in roles.decode.tp=8.")
]
Name = Annotated[str | None, typer.Option("--name", help="The deployment's name, in place of the inventory's.")]
Only = Annotated[list[str] | None, typer.Option("--only", metavar="ROLE", help="Leave the other roles as they are.")]
Update = Annotated[bool, typer.Option("--update", help="Look up the forks' branches again.")]
TakeOver = Annotated[bool, typer.Option("--take-over", help="Go ahead although it has another owner.")]
Timeout = Annotated[
    float | None, typer.Option("--timeout", min=0.001, metavar="SECONDS", help="How long to wait for readiness.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Sim = Annotated[bool, typer.Option("--sim", help="Use simulated hosts and stand-in engines.")]


@cache
def console(stderr: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 200  # a table that goes to a file need not fit a screen
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False, soft_wrap=True)


def to_json(document: Any, indent: int | None = None) -> str:
    """Escapes what stdout might not carry, so that no locale turns a value into question marks."""
    return json.dumps(document, indent=indent, ensure_ascii=sys.stdout.encoding != "utf-8", default=str)


def print_json(document: Any) -> None:
    print(to_json(document, indent=2))


def table(headers: Sequence[str], rows: Sequence[Sequence[str | Text]]) -> Table:
    """Columns that are empty in every row are left out."""
    from rich.table import Table
    from rich.text import Text

    used = [index for index in range(len(headers)) if any(row[index] for row in rows)]
    drawn = Table(box=None, pad_edge=False, padding=(0, 1), header_style="dim")
    for index in used:
        drawn.add_column(headers[index], overflow="fold", no_wrap=index != len(headers) - 1 and index < 3)
    for row in rows:
        cells = (row[index] for index in used)
        drawn.add_row(*(Text(plain(cell)) if isinstance(cell, str) else cell for cell in cells))
    return drawn


def warn(event: Event) -> None:
    """A listener for verbs whose stdout is their result."""
    if event.kind in ("warning", "note"):
        console(stderr=True).print(plain(event.text), style="yellow" if event.kind == "warning" else "dim")


class LoggedWarnings(logging.Handler):
    """Draws each warning that the library logs, once."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._drawn: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if text not in self._drawn:
            self._drawn.add(text)
            warn(Event("warning", text=text))


def report(error: FleetError) -> None:
    """An error on stderr and, with --json, as the document on stdout."""
    words = sys.argv[: sys.argv.index("--")] if "--" in sys.argv else sys.argv
    if "--json" in words:
        fields = {"message": error.message, "evidence": error.evidence, "fix": error.fix}
        print(to_json({"error": fields, "exit_code": error.exit_code}))
    headline, _, rest = plain(str(error)).partition("\n")
    console(stderr=True).print(f"✗ {headline}", style="bold red")
    if rest:
        console(stderr=True).print(rest)
