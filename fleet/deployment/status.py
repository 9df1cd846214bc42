"""From what the hosts reported to a Status. Pure."""

from __future__ import annotations

from typing import cast

from fleet.deployment.results import ProcessStatus, State, Status
from fleet.lifecycle.changes import ended
from fleet.lifecycle.state import DeploymentState, ObservedProcess
from fleet.records import DeploymentRecord, ProcessRef, ProcessSpec


def slots_of(sites: DeploymentState, record: DeploymentRecord) -> list[tuple[ProcessRef, ObservedProcess | None]]:
    """The recorded processes, then any other that still runs. Each as it was started, where it was."""
    pairs = [(slot, sites.sighting(slot)) for slot in record["processes"]]
    listed = [seen for _, seen in pairs]
    strays = [seen for seen in sites.sightings if seen.alive and seen.spec and seen not in listed]
    return pairs + [(seen.spec, seen) for seen in strays]


def status_of(sites: DeploymentState, record: DeploymentRecord) -> Status:
    processes = [_process(sites, record, slot, seen) for slot, seen in slots_of(sites, record)]
    return Status(record["name"], record["owner"], record["endpoint"], processes)


def _process(
    sites: DeploymentState, record: DeploymentRecord, slot: ProcessRef, seen: ObservedProcess | None
) -> ProcessStatus:
    actual = seen.spec if seen and seen.alive and seen.spec else slot
    place = (slot["role"], slot["instance"], slot["rank"], slot["host"], actual["port"], actual["devices"])
    if error := sites.errors.get(sites.reach(slot["host"])):
        return ProcessStatus(*place, "unknown", detail=error.message)
    if seen is None:
        return ProcessStatus(*place, "stopped", detail="not started")
    leftovers = f"; {len(seen.pids)} of its processes still run" if seen.ending and seen.pids else ""
    return ProcessStatus(
        *place,
        state="stopped" if record["down"] and not (seen.alive or seen.why) else cast(State, seen.state),
        pid=seen.pid,
        uptime=None if seen.ending else seen.age,
        attempts=seen.tries,
        commits=_commits(seen.spec),
        detail=(seen.why or ended(seen.ending)) + leftovers,
    )


def _commits(spec: ProcessSpec) -> dict[str, str]:
    """A git fork's identity is its commit, in full. Any other's is a digest, which would mean nothing to the user."""
    identity = spec.get("settings", {}).get("identity", {})
    if "checkouts" not in spec:
        return {name: value for name, value in identity.items() if name != "image"}
    return {
        name: identity[name] if identity.get(name, "").startswith(checkout) else checkout
        for name, checkout in spec["checkouts"].items()
    }
