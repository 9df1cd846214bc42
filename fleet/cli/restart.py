"""fleet restart: one role, an instance at a time."""

from __future__ import annotations

from typing import Annotated

import typer

import fleet
from fleet.cli.common import Json, Name, TakeOver, Timeout, Which, console, print_json


def command(
    role: Annotated[str, typer.Argument(metavar="ROLE", help="A role, or one instance as ROLE.N.")],
    which: Which = None,
    name: Name = None,
    timeout: Timeout = None,
    take_over: TakeOver = False,
    as_json: Json = False,
) -> None:
    """Restart a role's instances in turn, with the settings as launched."""
    from fleet.cli.view import View, watched

    view = View(stderr=as_json)
    deployment = fleet.find(which, name=name, on_event=view, on_prompt=view.paused)
    with watched(deployment, view, "What was launched keeps running: `fleet up` starts whatever is missing."):
        done = deployment.restart(role, timeout=timeout, take_over=take_over)
    if as_json:
        print_json({"name": deployment.name, "endpoint": done.endpoint, "changed": done.changed})
    else:
        console().print(f"{role} is back: {done.changed} restarted", style="bold green")
