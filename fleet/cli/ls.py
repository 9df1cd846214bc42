"""fleet ls: who holds which chips."""

from __future__ import annotations

from dataclasses import asdict

import typer

import fleet
from fleet.cli.common import Json, Which, console, print_json, table, warn
from fleet.text import duration, ranges


def command(which: Which = None, as_json: Json = False) -> None:
    """Show who holds which chips and ports, on the hosts of -i or of all your deployments."""
    usage = fleet.ls(which, on_event=warn)
    rows = [_row(one) for one in usage.holdings]
    if as_json:
        print_json({"holdings": [asdict(one) for one in usage.holdings], "unknown": usage.unknown})
    elif rows:
        console().print(
            table(["HOST", "CHIPS", "DEPLOYMENT", "PROCESS", "PORTS", "OWNER", "UPTIME"], rows), soft_wrap=False
        )
    elif not usage.unknown:
        console().print(
            "Nothing holds chips on these hosts." if usage.hosts else "Nothing is up. Name hosts to look at with -i."
        )
    for message in usage.unknown.values():
        console(stderr=True).print(f"unknown: {message}", style="yellow")
    raise typer.Exit(4 if usage.unknown else 0)


def _row(one: fleet.ChipUsage) -> list[str]:
    uptime = "" if one.uptime is None else duration(one.uptime)
    deployment = one.deployment or "(not fleet's)"
    return [one.host, ranges(one.devices), deployment, one.process, ranges(one.ports), one.owner or "", uptime]
