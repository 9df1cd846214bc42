"""fleet profile: traces of a role's servers, brought to the controller."""

from __future__ import annotations

from typing import Annotated

import typer

import fleet
from fleet.cli.common import Json, Name, Which, console, print_json
from fleet.text import plain, size


def command(
    role: Annotated[str, typer.Argument(metavar="ROLE", help="A role, or one of its instances.")],
    which: Which = None,
    name: Name = None,
    seconds: Annotated[float, typer.Option(help="How long the profiler runs.")] = 5,
    output: Annotated[str | None, typer.Option("-o", "--output", metavar="DIR", help="A new folder.")] = None,
    as_json: Json = False,
) -> None:
    """Profile every server of a role, and fetch the traces."""
    from fleet.cli.view import View, watched

    view = View(stderr=as_json)
    deployment = fleet.find(which, name=name, on_event=view, on_prompt=view.paused)
    with watched(deployment, view, "The profiler was told to stop."):
        files = deployment.profile(role, seconds=seconds, output=output)
    if as_json:
        print_json({"name": deployment.name, "files": [str(file) for file in files]})
        return
    for file in files:
        console().print(plain(f"{size(file.stat().st_size):>9}  {file}"))
