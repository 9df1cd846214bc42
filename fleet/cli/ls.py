"""fleet ls: who holds which chips."""

from __future__ import annotations

from contextlib import closing
from dataclasses import asdict

import typer

from fleet.cli.common import Json, Which, console, print_json, table
from fleet.deployment.results import ChipUsage
from fleet.errors import FleetError
from fleet.text import duration, ranges


def command(which: Which = None, as_json: Json = False) -> None:
    """Show who holds which chips and ports, on the hosts of -i or of all your deployments."""
    from fleet.api import sessions_with_hosts
    from fleet.deployment.ls import holdings

    found, unknown, asked = [], {}, set()
    for session in sessions_with_hosts(which):
        with closing(session):
            sites = session.all_sites()
            hosts = [host for host, entry in sites.hosts.items() if entry["address"] not in asked]
            asked |= {entry["address"] for entry in sites.hosts.values()}
            for host, result in holdings(sites.pool, hosts).items():
                if isinstance(result, FleetError):
                    unknown[host] = result.message
                else:
                    found += result
    rows = [_row(one) for one in found]
    if as_json:
        print_json({"holdings": [asdict(one) for one in found], "unknown": unknown})
    elif rows:
        console().print(
            table(["HOST", "CHIPS", "DEPLOYMENT", "PROCESS", "PORTS", "OWNER", "UPTIME"], rows), soft_wrap=False
        )
    elif not unknown:
        console().print(
            "Nothing holds chips on these hosts." if asked else "Nothing is up. Name hosts to look at with -i."
        )
    for message in unknown.values():
        console(stderr=True).print(f"unknown: {message}", style="yellow")
    raise typer.Exit(4 if unknown else 0)


def _row(one: ChipUsage) -> list[str]:
    uptime = "" if one.uptime is None else duration(one.uptime)
    deployment = one.deployment or "(not fleet's)"
    return [one.host, ranges(one.devices), deployment, one.process, ranges(one.ports), one.owner or "", uptime]
