"""fleet rollback: back to a revision that the hosts keep."""

from __future__ import annotations

from typing import Annotated

import typer

import fleet
from fleet.cli.common import Json, Name, TakeOver, Timeout, Which, console, print_json


def command(
    revision: Annotated[
        int | None, typer.Argument(metavar="[N]", min=1, help="A revision, as `fleet history` numbers them.")
    ] = None,
    which: Which = None,
    name: Name = None,
    timeout: Timeout = None,
    take_over: TakeOver = False,
    as_json: Json = False,
) -> None:
    """Go back to a stored revision: by default, the last verified one before the current one."""
    from fleet.cli.view import View, watched

    view = View(stderr=as_json)
    deployment = fleet.find(which, name=name, on_event=view, on_prompt=view.paused)
    with watched(deployment, view, "What was launched keeps running: the same `fleet rollback` goes on from here."):
        done = deployment.rollback(revision, timeout=timeout, take_over=take_over)
    if as_json:
        print_json({"name": deployment.name, "endpoint": done.endpoint, "changed": done.changed, "model": done.model})
        return
    at = f" at {done.endpoint}" if done.endpoint else ""
    console().print(f"\n{deployment.name} is up{at}: {done.changed} changed", style="bold green")
