"""Report this host's deployments, and the state of their processes."""

from __future__ import annotations

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, cast

from fleet.remote import containers, store
from fleet.remote.lifecycle import claims, procs, readiness, routing, runtime
from fleet.remote.lifecycle.attempt import Attempt, latest, processes_of
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.types import DeploymentRecord, LockHolder, ProcessReport, ProcessState, Survey

SURVEY_PROBE_SECONDS = 1
GATEWAY_START_SECONDS = 3  # it loads nothing, and one that does not listen can be replaced at no cost


@work("looking at the processes and their records in /var/tmp", hung="disk or docker")
def survey(name: str) -> Survey:
    """What this host knows of a deployment, and what others hold. It changes no process."""
    table = procs.table_since(time.monotonic())
    _restore_deleted(name, table)
    attempts = [latest(name, process) for process in processes_of(name)]
    with ThreadPoolExecutor(len(attempts) or 1) as threads:
        described = list(threads.map(lambda attempt: _describe(attempt, table), attempts))
    top = store.user_dir(create=False)
    found = os.stat(top) if os.path.isdir(top) else None
    return {
        "machine_id": f"{store.boot_id()}/{found.st_dev}/{found.st_ino}" if found else None,
        "deployment": _stored(name),
        "processes": described,
        "claims": claims.of_others(name),
    }


@work("looking at the processes and their records in /var/tmp", hung="disk or docker")
def lock_and_survey(name: str, holder: LockHolder) -> tuple[LockHolder | None, Survey | None]:
    """Who has the lock, or else the survey. Together they save a round trip."""
    other = claims.lock(name, holder)
    return (other, None) if other else (None, survey(name))


def _restore_deleted(name: str, table: procs.Table) -> None:
    """Someone may have cleared out /var/tmp under a running process. Its supervisor still names its folder."""
    top = store.user_dir(name, create=False)
    for pid in (pid for mark, pids in table.marked.items() if mark.startswith(procs.KEEPER.encode()) for pid in pids):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/cmdline", "rb") as file:
            folder = os.fsdecode(file.read().split(b"\0")[-2])
            beside_us = os.readlink(f"/proc/{pid}/ns/mnt") == os.readlink("/proc/self/ns/mnt")
            if beside_us and os.path.dirname(os.path.dirname(folder)) == top and not os.path.isdir(folder):
                store.user_dir(name, *folder.split("/")[-2:])


def _describe(attempt: Attempt, table: procs.Table) -> ProcessReport:
    state: ProcessState
    ending, why, route = attempt.ending(), "", None
    ours = [] if attempt.from_another_boot else list(table.ours(attempt.token))
    if attempt.marked("stopped") and not (attempt.marked("tidy") or attempt.from_another_boot):
        # This user may not see into its container, so only a finished `stop` shows that it has ended.
        state, why = "failed", "it was told to stop, and that has not finished"
    elif ending:
        state = "stopped" if ending["how"] in ("stopped", "rebooted") else "failed"
    elif not attempt.spec:
        state, why = "failed", "its record is damaged"
    else:
        state, why = _health(attempt)
    if state == "ready" and attempt.spec.get("kind") == "gateway":
        state, why, route = _gateway_health(attempt)
    elif state == "starting" and attempt.spec.get("kind") == "gateway" and (attempt.age or 0) > GATEWAY_START_SECONDS:
        state, why = "failed", why or "it does not listen"
    return {
        "id": attempt.id,
        "attempt": attempt.number,
        "tries": attempt.tries,
        "state": state,
        "why": why,
        "ending": ending,
        "alive": bool(ours) or attempt.supervised,
        "tidy": attempt.marked("tidy"),
        "pid": None if ending else _main_pid(attempt, ours),
        "pids": ours,
        "devices": attempt.spec.get("devices", []),
        "ports": attempt.spec.get("ports", []),
        "age": attempt.age,
        "owner": attempt.record.get("owner"),
        "spec": attempt.spec or None,
        "route": route,
    }


def _health(attempt: Attempt) -> tuple[ProcessState, str]:
    for pause in (0, 1, 2):  # `up` restarts what has failed, so one bad answer is not enough
        time.sleep(pause)
        verdict, why = readiness.probe(attempt, SURVEY_PROBE_SECONDS)
        if verdict not in ("closed", "unhealthy") or not attempt.marked("ready") or not attempt.running:
            break
    if verdict == "ready":
        attempt.mark("ready")
        return "ready", ""
    if not attempt.marked("ready"):
        return "starting", why if verdict == "foreign" else ""
    # A server that was ready is not restarted for being slow, or because another process has its port.
    return ("ready" if verdict in ("slow", "foreign") else "failed"), why


def _gateway_health(attempt: Attempt) -> tuple[ProcessState, str, str | None]:
    """Also returns the proxy that it sends requests to."""
    try:
        route = routing.status_of(attempt)["upstream"]
    except OSError as error:
        return "failed", f"it does not answer on its control socket: {error}", None
    return ("ready", "", route) if route else ("starting", "it has no proxy, and answers 503", None)


def _main_pid(attempt: Attempt, ours: list[int]) -> int | None:
    """The engine's pid on this host. If this user cannot see into the container, the pid of Docker's client."""
    if runtime.container_of(attempt):
        for pid in ours:
            with contextlib.suppress(OSError), open(f"/proc/{pid}/comm") as file:
                if not file.read().startswith(("docker", "sudo", containers.INIT_NAME)):
                    return pid
    return ours[0] if ours else None


def _stored(name: str) -> DeploymentRecord | None:
    path = store.user_dir(name, "deployment.json", create=False)
    return cast("DeploymentRecord | None", store.read_record(path))


@work("using fleet's records in /var/tmp")
def deployments() -> list[DeploymentRecord]:
    top = store.user_dir(create=False)
    names = sorted(os.listdir(top)) if os.path.isdir(top) else []
    return list(filter(None, map(_stored, names)))
