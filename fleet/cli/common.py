"""Options and output that the verbs share. Text is never read as markup."""

from __future__ import annotations

import json
import sys
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleet.errors import FleetError
from fleet.text import plain

if TYPE_CHECKING:
    from rich.console import Console

InventoryArgument = Annotated[str, typer.Argument(metavar="INVENTORY", help="An inventory file.")]
Which = Annotated[
    str | None,
    typer.Option("-i", "--inventory", help="An inventory or a deployment's name. Not needed with one deployment up."),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in roles.decode.tp=8.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Sim = Annotated[bool, typer.Option("--sim", help="Use simulated hosts and stand-in engines.")]


@cache
def console(stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, ensure_ascii=False, default=str))


def report(error: FleetError) -> None:
    """An error on stderr and, with --json, as the document on stdout."""
    words = sys.argv[: sys.argv.index("--")] if "--" in sys.argv else sys.argv
    if "--json" in words:
        fields = {"message": error.message, "evidence": error.evidence, "fix": error.fix}
        print(json.dumps({"error": fields, "exit_code": error.exit_code}, ensure_ascii=False))
    headline, _, rest = plain(str(error)).partition("\n")
    console(stderr=True).print(f"✗ {headline}", style="bold red")
    if rest:
        console(stderr=True).print(rest)
