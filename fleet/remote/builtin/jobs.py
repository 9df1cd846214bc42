"""Jobs for `async`. Each is a process in a session of its own, which leaves its result in ~/.ansible_async/ID."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time

from fleet.remote import shell, store
from fleet.remote.channel import boot, calls, helper
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RESULTS = "FLEET_JOB_RESULTS"
_READ_AND_RUN = "import sys; exec(sys.stdin.buffer.read())"


class _TimeIsUp(BaseException):
    pass


def _path_of(job: str) -> str:
    if not re.fullmatch(r"\w[\w.]*", job):
        raise calls.Problem(f"'{job}' is not the id of a job", "Give the ansible_job_id that a task registered.")
    return os.path.expanduser(f"~/.ansible_async/{job}")


def _write(path: str, result: dict[str, Any]) -> None:
    store.write_bytes(path, json.dumps(result).encode())


@work("starting a job")
def start(code: str) -> dict[str, Any]:
    job = f"j{int.from_bytes(os.urandom(5), 'big')}.{os.getpid()}"
    path = _path_of(job)
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    started = {"started": True, "finished": False, "ansible_job_id": job, "results_file": path}
    _write(path, {**started, "_boot": _boot()})
    child = subprocess.Popen(
        [sys.executable, "-I", "-S", "-X", "utf8", "-c", _READ_AND_RUN],
        env={**os.environ, _RESULTS: path},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    _write(path, {**started, "_boot": _boot(), "_pid": child.pid})  # it does nothing until it has read its code
    assert child.stdin
    with child.stdin:
        child.stdin.write(code.encode())
    threading.Thread(target=child.wait, daemon=True).start()
    return started


def work_on(sources: dict[str, str], function: str, arguments: dict[str, object], seconds: float) -> None:
    """The job itself."""

    def time_is_up(*_: object) -> None:
        raise _TimeIsUp

    path = os.environ.pop(_RESULTS)
    boot.SOURCES.update(sources)
    signal.signal(signal.SIGALRM, time_is_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        result = dict(boot.find(function)(**arguments))
    except _TimeIsUp:
        result = {"failed": True, "msg": f"async task did not complete within the requested time - {seconds:g}s"}
    except Exception as error:
        result = {"failed": True, "msg": f"{error} {getattr(error, 'fix', '')}".strip()}
    signal.setitimer(signal.ITIMER_REAL, 0)
    shell.stop_all()
    helper.clean_up()
    _write(path, {**result, "finished": True})


@work("waiting for a job", limit=None)
def status(job: str, wait: float) -> dict[str, Any]:
    """As soon as it has finished, or else after `wait` seconds."""
    path, deadline = _path_of(job), time.monotonic() + wait
    known = {"started": True, "ansible_job_id": job, "results_file": path}
    while True:
        found = _read(path)
        if found is None or (not found.get("finished") and not _runs(found) and _read(path) == found):
            return {**known, "finished": True, "failed": True, "msg": "could not find job"}
        if found.get("finished") or time.monotonic() >= deadline:
            return {**found, **known}
        time.sleep(0.05)


def _read(path: str) -> dict[str, Any] | None:
    try:
        with open(path, "rb") as file:
            return dict(json.load(file))
    except (OSError, ValueError, TypeError):
        return None


def _runs(started: dict[str, Any]) -> bool:
    try:
        os.kill(started["_pid"], 0)
    except (OSError, KeyError):
        return False
    return bool(started["_boot"] == _boot())


def _boot() -> str:
    return store.boot_id() if sys.platform == "linux" else ""


@work("removing a job's result")
def erase(job: str) -> str:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_path_of(job))
    return _path_of(job)
