"""Start and stop a deployment's processes on this host."""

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
from typing import TYPE_CHECKING

from fleet.remote import store
from fleet.remote.lifecycle import claims, procs, runtime
from fleet.remote.lifecycle.attempt import Attempt, attempts_of, latest, number_of
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.types import AttemptRecord, ClaimRequest, DeploymentRecord, ProcessSpec, Program, StartResult

KEPT_ATTEMPTS = 5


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
