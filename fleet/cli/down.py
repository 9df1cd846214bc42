"""fleet down: stop a deployment, and verify it."""

from __future__ import annotations

from typing import Annotated

import typer

import fleet
from fleet.cli.common import Json, Name, TakeOver, Which, console, print_json


def command(
    target: Annotated[str | None, typer.Argument(metavar="[INVENTORY]", help="The same as -i.")] = None,
    which: Which = None,
    name: Name = None,
    take_over: TakeOver = False,
    forget: Annotated[bool, typer.Option("--forget", help="Give up on hosts that do not answer.")] = False,
    as_json: Json = False,
) -> None:
    """Stop everything in reverse order, and restore the kernel settings. Logs stay."""
    from fleet.cli.view import View, watched

    view = View(stderr=as_json)
    try:
        deployment = fleet.find(
            which or target or None, name=name, include_down=False, on_event=view, on_prompt=view.paused
        )
    except fleet.NothingUp:
        _say(as_json, name, 0, "Nothing is up.")
        return
    with watched(deployment, view, "Some of it may still be running: `fleet down` goes on from here."):
        done = deployment.down(take_over=take_over, forget=forget)
    text = f"{deployment.name} is {'forgotten' if forget else 'down'}: {done.stopped} stopped"
    _say(as_json, deployment.name, done.stopped, text)


def _say(as_json: bool, name: str | None, stopped: int, text: str) -> None:
    if as_json:
        print_json({"name": name, "stopped": stopped})
    else:
        console().print(text, style="bold")
