"""Start, stop and survey a deployment's processes on this host."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, cast

from fleet.remote import containers, store
from fleet.remote.lifecycle import claims, procs, readiness, routing, runtime
from fleet.remote.lifecycle.attempt import Attempt, attempts_of, latest, number_of, processes_of
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.types import (
        AttemptRecord,
        ClaimRequest,
        DeploymentRecord,
        ProcessReport,
        ProcessSpec,
        ProcessState,
        Program,
        StartResult,
        Survey,
    )

KEPT_ATTEMPTS = 5
SURVEY_PROBE_SECONDS = 1
GATEWAY_START_SECONDS = 3  # it loads nothing, and one that does not listen can be replaced at no cost


@work("looking at the processes and their records in /var/tmp", hung="disk or docker")
def survey(name: str) -> Survey:
    """What this host knows of a deployment, and what others hold. It changes no process."""
    table = procs.Table()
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


@work("using fleet's records in /var/tmp")
def record(name: str, deployment: DeploymentRecord) -> None:
    store.write_record(os.path.join(store.user_dir(name), "deployment.json"), dict(deployment))


@work("using fleet's records in /var/tmp")
def scripts(name: str, process: str) -> dict[str, str]:
    attempt, found = latest(name, process), {}
    for script in ("launch.sh", "enter.sh"):
        with open(attempt.path(script), encoding="utf-8", newline="") as file:
            found[script] = file.read()
    return found


@work("starting a process", limit="slow", hung="disk or docker")
def start(
    name: str,
    spec: ProcessSpec,
    scripts: dict[str, str],
    programs: dict[str, Program],
    token: str,
    owner: str,
    secret: str,
    start_id: str = "",
) -> StartResult:
    """Start an attempt under a supervisor. Returns its `attempt` number, or the claim that is `in_the_way`."""
    earlier = attempts_of(name, spec["id"])
    for folder in earlier:
        if folder.endswith(token):
            return {"attempt": number_of(folder)}
    stop(name, spec["id"])
    wanted: ClaimRequest = {
        "name": name,
        "owner": owner,
        "process": spec["id"],
        "address": spec["address"],
        "devices": spec["devices"],
        "ports": spec["ports"],
    }
    claim = claims.take(token, wanted)
    if isinstance(claim, dict):
        return {"in_the_way": claim}
    number = number_of(earlier[-1]) + 1 if earlier else 1
    folder = store.user_dir(name, spec["id"], f"{number}-{token}", create=False)
    try:
        store.user_dir(name, spec["id"], f"{number}-{token}")
        _write_attempt_files(folder, scripts, programs)
        fields: AttemptRecord = {
            "spec": spec,
            "owner": owner,
            "start_id": start_id,
            "tries": Attempt(folder).tries,
            "boot": store.boot_id(),
            "time": time.time(),
            "monotonic": time.monotonic(),
        }
        store.write_record(os.path.join(folder, "attempt.json"), dict(fields))
        _spawn(Attempt(folder), secret, claim)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        os.unlink(claims.path_of(token))
        raise
    finally:
        os.close(claim)
    _prune(earlier)
    return {"attempt": number}


def _write_attempt_files(folder: str, scripts: dict[str, str], programs: dict[str, Program]) -> None:
    """The supervisor and the gateway outlive the connection, so their modules are written to disk."""
    files = {**scripts, "reserve": " " * 8192, "log.0": ""}
    files["procs.py"] = programs["supervisor"]["modules"]["lifecycle.procs"]
    for name, program in programs.items():
        files[f"{name}/__main__.py"] = f"from {program['main']} import main\nmain()\n"
        files[f"{name}/fleet/__init__.py"] = ""  # or a fleet that is installed on the host would be imported instead
        for module, text in program["modules"].items():
            files[f"{name}/fleet/remote/{module.replace('.', '/')}.py"] = text
    for name, text in files.items():
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        store.write_bytes(path, text.encode())


def _spawn(attempt: Attempt, secret: str, claim: int) -> None:
    """The supervisor inherits two locks and nothing else: one shows that it is alive, and the other holds its claim."""
    launch = runtime.spawn_args(attempt, bool(secret))
    job = {**launch._asdict(), "secret": secret, "claim": claims.path_of(attempt.token)}
    with open(attempt.path("alive"), "w") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        supervisor = subprocess.Popen(
            [sys.executable, "-I", "-B", attempt.path("supervisor"), attempt.folder],
            env={**os.environ, **launch.env, procs.KEEPER: attempt.token},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=(alive.fileno(), claim),
            start_new_session=True,
        )
    assert supervisor.stdin
    with supervisor.stdin:
        supervisor.stdin.write(json.dumps(job).encode())
    threading.Thread(target=supervisor.wait, daemon=True).start()


def _prune(earlier: list[str]) -> None:
    """Keep the newest attempts. Also keep the first of the latest failures in a row, which often shows the cause."""
    first_failure, in_a_run = None, False
    for attempt in map(Attempt, earlier):
        if not attempt.marked("stopped") and not in_a_run:
            first_failure, in_a_run = attempt.folder, True
        elif attempt.marked("stopped") and attempt.marked("ready"):
            in_a_run = False
    for folder in earlier[: -(KEPT_ATTEMPTS - 1)]:
        if folder != first_failure:
            shutil.rmtree(folder, ignore_errors=True)


@work("stopping", limit="slow", hung="disk or docker", shows="process")
def stop(name: str, process: str, grace: float = runtime.GRACE, blame: bool = False) -> None:
    """End every attempt of a process, and verify it. With `blame` it stays on record as failed."""
    for attempt in map(Attempt, attempts_of(name, process)):
        if attempt.marked("tidy"):
            continue
        if attempt.running and not blame:
            attempt.mark("stopped")
        if not attempt.from_another_boot:
            _end_processes(attempt, grace)
        runtime.remove_container(attempt)
        runtime.remove_files(attempt)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(claims.path_of(attempt.token))
        attempt.mark("tidy")


def _end_processes(attempt: Attempt, grace: float) -> None:
    left = runtime.stop_inside(attempt, grace)
    # A new supervisor may start its child after we have listed the processes, so list them again.
    deadline = time.monotonic() + grace + 20
    while not left:
        if not (attempt.marked("exit.json") and attempt.supervised and time.monotonic() < deadline):
            left = procs.stop(attempt.token, grace)
        if not attempt.supervised:
            left = procs.stop(attempt.token, grace)
            break
        table = procs.Table()
        keepers = {pid: table.started[pid] for pid in table.carriers(procs.KEEPER, attempt.token)}
        procs.send(keepers, signal.SIGCONT if time.monotonic() < deadline else signal.SIGKILL)
        if time.monotonic() > deadline + procs.KILL_WAIT:
            left = list(keepers) or [0]
        time.sleep(0.03)
    if left:
        raise RuntimeError(f"{attempt.id} still has processes after SIGKILL: {' '.join(map(str, left))}")
