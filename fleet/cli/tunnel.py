"""fleet tunnel: the endpoint on this machine."""

from __future__ import annotations

import contextlib
import sys
import threading
from typing import Annotated

import typer

import fleet
from fleet.cli.common import Json, Name, Which, console, print_json, warn


def command(
    which: Which = None,
    name: Name = None,
    port: Annotated[int | None, typer.Option(help="By default the endpoint's own, or else any that is free.")] = None,
    as_json: Json = False,
) -> None:
    """Bring the endpoint to this machine's loopback, until Ctrl-C."""
    with fleet.find(which, name=name, on_event=warn) as deployment, deployment.tunnel(port=port) as tunnel:
        if as_json:
            print_json({"name": deployment.name, "endpoint": tunnel.endpoint, "port": tunnel.port})
        else:
            console().print(f"{deployment.name} is at {tunnel.endpoint} until you press Ctrl-C.", style="bold green")
        sys.stdout.flush()
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()
