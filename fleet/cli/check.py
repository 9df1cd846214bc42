"""fleet check: what will fail, before any weights load."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

import fleet
from fleet import Event, Refused
from fleet.cli.common import InventoryArgument, Json, Name, Overrides, Sim, console, print_json, warn
from fleet.text import plain


def command(
    inventory: InventoryArgument,
    offline: Annotated[bool, typer.Option("--offline", help="Check the inventory alone; dial no host.")] = False,
    skip: Annotated[
        list[str] | None, typer.Option("--skip-check", metavar="CODE", help="Leave out the findings with this code.")
    ] = None,
    overrides: Overrides = None,
    sim: Sim = False,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Say what will fail, before any weights load. Exits 3 if the launch is certain to."""
    notes: list[Event] = []

    def listen(event: Event) -> None:
        if event.state == "waiting":
            warn(event)
        else:
            notes.append(event)

    with fleet.load(inventory, set=overrides or (), name=name, sim=sim) as deployment:
        findings = deployment.check(offline=offline, skip_checks=skip or (), on_event=listen)
    errors = sum(finding.level == "error" for finding in findings)
    for text in dict.fromkeys(event.text for event in notes if event.kind in ("note", "warning")):
        console(stderr=True).print(plain(text), style="dim")
    if as_json:
        print_json({"findings": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            headline, _, rest = str(finding).partition("\n")
            mark, style = ("✗", "bold red") if finding.level == "error" else ("!", "yellow")
            console().print(f"{mark} {headline}", style=style)
            console().print(rest)
        counts = {"error": errors, "warning": len(findings) - errors}
        total = ", ".join(f"1 {level}" if count == 1 else f"{count} {level}s" for level, count in counts.items())
        console().print(total + (". The hosts and the model were not looked at." if offline else "."))
    raise typer.Exit(Refused.exit_code if errors else 0)
