"""Who uses the chips of some hosts, whichever deployments run there."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

from fleet.api.inventories import which_text
from fleet.api.sessions import sessions_with_hosts
from fleet.deployment.ls import Usage, usage_on
from fleet.errors import FleetError
from fleet.events import Listener, ignore


def ls(which: str | Path | None = None, *, on_event: Listener = ignore) -> Usage:
    """Who holds which chips and ports, on the hosts of `which` or of all your deployments."""
    usage = Usage([], [], {})
    asked: set[str] = set()
    for session in sessions_with_hosts(which_text(which), on_event):
        session.listener = on_event
        with closing(session):
            hosts = session.all_hosts()
            new = [host for host, entry in hosts.entries.items() if entry["address"] not in asked]
            asked.update(entry["address"] for entry in hosts.entries.values())
            usage.hosts.extend(new)
            for host, result in usage_on(hosts.pool, new).items():
                if isinstance(result, FleetError):
                    usage.unknown[host] = result.message
                else:
                    usage.holdings.extend(result)
    return usage
