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
from fleet.text import duration, plain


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
        fields = {"endpoint": done.endpoint, "changed": done.changed, "model": done.model}
        print_json({"name": deployment.name, **fields, "phases": done.phases, "stages": done.stages})
        return
    what = ", ".join(only) if only and not done.endpoint else deployment.name
    at = f" at {done.endpoint}" if done.endpoint else ""
    simulated = " (simulated)" if sim else ""
    console().print(f"\n{what} is up{at}{simulated}: {done.changed} changed", style="bold green")
    if done.curl:
        console().print(f"  {done.curl}")
    if done.behind_bastion:
        console().print(f"  It is behind a bastion. `fleet tunnel -i {deployment.name}` brings it to this machine.")
    if phases := _long_ones(done.phases):
        console().print(plain(f"  It took {duration(sum(done.phases.values()))}: {phases}."), style="dim")
    if stages := _long_ones(done.stages):
        console().print(plain(f"  The slowest start: {stages}."), style="dim")


def _long_ones(seconds: dict[str, float]) -> str:
    return ", ".join(f"{name} {duration(took)}" for name, took in seconds.items() if took >= 1)
