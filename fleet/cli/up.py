"""fleet up: from an inventory to a service that answers."""

from __future__ import annotations

from typing import Annotated

import typer

import fleet
from fleet.cli.common import (
    InventoryArgument,
    Json,
    Name,
    Only,
    Overrides,
    Sim,
    TakeOver,
    Timeout,
    Update,
    console,
    print_json,
)


def command(
    inventory: InventoryArgument,
    overrides: Overrides = None,
    sim: Sim = False,
    name: Name = None,
    only: Only = None,
    update: Update = False,
    skip_check: Annotated[list[str] | None, typer.Option(metavar="CODE", help="Go ahead despite this check.")] = None,
    timeout: Timeout = None,
    down_on_failure: Annotated[
        bool, typer.Option("--down-on-failure", help="Stop everything if the launch fails.")
    ] = False,
    take_over: TakeOver = False,
    as_json: Json = False,
) -> None:
    """Check, prepare, launch in order, and prove it with a real request."""
    from fleet.cli.view import View, watched

    view = View(stderr=as_json)
    deployment = fleet.load(inventory, set=overrides or (), name=name, sim=sim, on_event=view, on_prompt=view.paused)
    left = "What was launched keeps running: `fleet up` goes on from here, and `fleet down` stops it."
    with watched(deployment, view, left):
        done = deployment.up(
            only=only or (),
            update=update,
            skip_checks=skip_check or (),
            timeout=timeout,
            down_on_failure=down_on_failure,
            take_over=take_over,
        )
    if as_json:
        print_json({"name": deployment.name, "endpoint": done.endpoint, "changed": done.changed, "model": done.model})
        return
    what = ", ".join(only) if only and not done.endpoint else deployment.name
    at = f" at {done.endpoint}" if done.endpoint else ""
    simulated = " (simulated)" if sim else ""
    console().print(f"\n{what} is up{at}{simulated}: {done.changed} changed", style="bold green")
    if done.curl:
        console().print(f"  {done.curl}")
