"""fleet down: stop a deployment, and verify it."""

from __future__ import annotations

from typing import Annotated

import typer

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
    from fleet.api import find_session, nothing_is_up
    from fleet.cli.view import watched

    which = which or target
    if not which and nothing_is_up(name):
        return print_json({"name": name, "stopped": 0}) if as_json else console().print("Nothing is up.")
    session = find_session(which, name)
    left = "Some of it may still be running: `fleet down` goes on from here."
    with watched(session, as_json, left) as (deployment, view):
        done = deployment.down(take_over=take_over, forget=forget, on_event=view)
    if as_json:
        return print_json({"name": session.name, "stopped": done.stopped})
    return console().print(
        f"{session.name} is {'forgotten' if forget else 'down'}: {done.stopped} stopped", style="bold"
    )
