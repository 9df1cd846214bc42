"""fleet status: what the hosts report, and with a probe, whether a real request goes through."""

from __future__ import annotations

from dataclasses import replace

from fleet.deployment.results import ProcessStatus, Status, WatcherStatus
from fleet.deployment.session import Launched, api_key
from fleet.errors import Failed, Unreachable
from fleet.lifecycle.endings import how_long_ago
from fleet.lifecycle.heal.heartbeat import is_on_schedule, newest, read_copies
from fleet.lifecycle.heal.unrouted import left_out
from fleet.lifecycle.state import ObservedProcess
from fleet.remote.types import ProcessRef, ProcessSpec

PROBE_SECONDS = 30


def status(launched: Launched, probe: bool = False) -> Status:
    record = launched.record
    processes = [_process_status(launched, wanted, process) for wanted, process in listed(launched)]
    found = Status(record["name"], record["owner"], record["endpoint"], processes, watcher=_watcher(launched))
    return _probed(launched, found) if probe else found


def listed(launched: Launched) -> list[tuple[ProcessRef, ObservedProcess | None]]:
    """The recorded processes, and then any other that still runs, each with what its host reported."""
    pairs = [(wanted, launched.state.process(wanted)) for wanted in launched.record["processes"]]
    recorded = [process for _, process in pairs]
    for process in launched.state.processes:
        if process.alive and process.spec and process not in recorded:
            pairs.append((process.spec, process))
    return pairs


def _watcher(launched: Launched) -> WatcherStatus | None:
    copies, _ = read_copies(launched.pool, launched.state.name, launched.state.surveys)
    found = newest(copies)
    if found is None:
        return None
    memory, age = found
    at_work = any(copy["in_round"] for copy in copies)  # a repair can take as long as a weight load
    alive = at_work or is_on_schedule(memory, age)
    return WatcherStatus(memory["who"], alive, 0.0 if at_work else age, memory["problems"] if alive else [])


def _probed(launched: Launched, found: Status) -> Status:
    from fleet.lifecycle.client import Client  # a plain status starts quicker without these
    from fleet.lifecycle.heal.naming import blaming_hangs
    from fleet.lifecycle.proof import TransferFailed, prove

    client = Client(launched.pool, launched.state, launched.record, api_key(launched.record["api_key_env"]))
    try:
        proof = blaming_hangs(client, PROBE_SECONDS, lambda: prove(client, PROBE_SECONDS))
    except TransferFailed as error:
        return replace(found, answering=False, probe=str(error))
    except (Failed, Unreachable) as error:
        return replace(found, answering=False, probe=error.message)
    return replace(found, answering=True, probe=proof.answer[:200], kv=proof.kv)


def _process_status(launched: Launched, wanted: ProcessRef, process: ObservedProcess | None) -> ProcessStatus:
    actual = process.spec if process and process.alive and process.spec else wanted
    place = (wanted["role"], wanted["instance"], wanted["rank"], wanted["host"], actual["port"], actual["devices"])
    if error := launched.state.errors.get(launched.state.connection_name(wanted["host"])):
        return ProcessStatus(*place, "unknown", detail=error.message)
    if process is None:
        return ProcessStatus(*place, "stopped", detail="not started")
    state = "stopped" if launched.record["down"] and not (process.alive or process.why) else process.state
    leftovers = f"; {len(process.pids)} of its processes still run" if process.ending and process.pids else ""
    detail = (process.why or how_long_ago(process.ending)) + leftovers
    if process.instance in left_out(launched.state):
        state, detail = "starting", "takes no requests yet: the proxy does not have it"
    elif process.kind == "proxy" and process.alive and launched.state.routed_proxy not in (None, process):
        detail = "being replaced"
    return ProcessStatus(
        *place,
        state=state,
        pid=process.pid,
        uptime=None if process.ending else process.age,
        attempts=process.tries,
        commits=_commits(process.spec) if process.spec else {},
        detail=detail,
    )


def _commits(spec: ProcessSpec) -> dict[str, str]:
    """A git fork's identity is its commit, in full. Any other's is a digest, which would mean nothing to the user."""
    identity = spec["settings"]["identity"]
    if "checkouts" not in spec:
        return {name: value for name, value in identity.items() if name != "image"}
    return {
        name: identity[name] if identity.get(name, "").startswith(checkout) else checkout
        for name, checkout in spec["checkouts"].items()
    }
