"""fleet plan: what `up` would change, and why."""

from __future__ import annotations

from dataclasses import asdict

import fleet
from fleet.cli.common import InventoryArgument, Json, Name, Only, Overrides, Sim, Update, console, print_json, warn
from fleet.text import plain

_SIGNS = {"start": ("+", "green"), "restart": ("~", "yellow"), "remove": ("-", "red"), "prepare": ("*", "cyan")}


def command(
    inventory: InventoryArgument,
    overrides: Overrides = None,
    sim: Sim = False,
    name: Name = None,
    only: Only = None,
    update: Update = False,
    as_json: Json = False,
) -> None:
    """Ask the hosts what `up` would change, and why. Changes nothing."""
    with fleet.load(inventory, set=overrides or (), name=name, sim=sim) as deployment:
        changes = deployment.plan(only=only or (), update=update, on_event=warn)
    if as_json:
        effects = {"outage": changes.outage, "outage_reason": changes.outage_reason, "waves": changes.waves}
        print_json({"changes": [asdict(change) for change in changes], **effects})
        return
    if changes.outage:
        console().print(f"! {changes.outage_reason}", style="bold yellow")
    for change in changes:
        sign, style = _SIGNS[change.action]
        verb = "" if change.action == "prepare" else f"{change.action} "
        console().print(f"{sign} {verb}{change.subject}", style=style)
        for reason in change.reasons:
            console().print(f"    {plain(reason)}")
    if len(changes.waves) > 1:
        for number, wave in enumerate(changes.waves, 1):
            console().print(f"Wave {number}: {', '.join(wave)}")
    if not changes:
        console().print("Nothing would change.")
