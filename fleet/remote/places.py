"""The three places where a process runs: the host, a container of ours, or the user's own container."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
from typing import Any, NamedTuple

from . import containers, procs
from .attempt import Attempt

CANN_LOGS = "ASCEND_PROCESS_LOG_PATH"
DEPLOYMENT = "FLEET_DEPLOYMENT"
FILES = "FLEET_FILES"
GRACE = 10


class Launch(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    afterwards: list[list[str]]  # commands that tidy up


def place_of(attempt: Attempt) -> dict[str, Any]:
    return attempt.spec.get("place") or {}


def container_of(attempt: Attempt) -> str | None:
    place = place_of(attempt)
    if place.get("image"):
        return f"fleet-{attempt.id}-{attempt.token[:12]}"
    return place.get("existing")


def _docker(attempt: Attempt, *words: str) -> list[str]:
    return [*place_of(attempt).get("docker", ["docker"]), *words]


def _run(argv: list[str], timeout: float = 120) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, encoding="utf-8", errors="replace"
    )


def _procs_command(attempt: Attempt, verb: str, *arguments: Any) -> list[str]:
    with open(attempt.path("procs.py"), encoding="utf-8") as file:
        return [place_of(attempt)["python"], "-I", "-c", file.read(), verb, json.dumps(arguments)]


def _scratch_inside(attempt: Attempt) -> str:
    return f"/tmp/fleet-{attempt.token[:12]}"


def _cann_logs_inside(attempt: Attempt) -> str:
    return f"{_scratch_inside(attempt)}/cann"


def _copy_cann_logs(attempt: Attempt) -> list[str]:
    return _docker(attempt, "cp", f"{container_of(attempt)}:{_cann_logs_inside(attempt)}/.", attempt.path("cann"))


def launch(attempt: Attempt, name: str, script: str, has_secret: bool) -> Launch:
    place, container = place_of(attempt), container_of(attempt)
    # CANN's logs go to a folder of this attempt's, as colleagues who share the account write to the default one.
    if container is None:
        if has_secret:  # an engine may need the key in a file, which must not lie among the records
            os.symlink(tempfile.mkdtemp(prefix="fleet-"), attempt.path("files"))
        env = {DEPLOYMENT: name, CANN_LOGS: attempt.path("cann"), FILES: attempt.path("files")}
        return Launch(["bash", attempt.path("launch.sh")], env, [["rm", "-rf", _files(attempt)]] * has_secret)
    env = {DEPLOYMENT: name, CANN_LOGS: _cann_logs_inside(attempt), FILES: f"{_scratch_inside(attempt)}/files"}
    env[procs.TOKEN if place.get("image") else procs.KEEPER] = attempt.token
    options = ["--interactive", *(f"--env={key}={value}" for key, value in env.items())]
    save = _copy_cann_logs(attempt)
    if not place.get("image"):
        keep = _procs_command(attempt, "keep", attempt.token, GRACE, script)
        remove = _docker(attempt, "exec", container, "rm", "-rf", _scratch_inside(attempt))
        return Launch(_docker(attempt, "exec", *options, container, *keep), {}, [save, remove])
    labels = {"deployment": name, "process": attempt.id, "owner": attempt.record["owner"], "token": attempt.token}
    options += [f"--name={container}", "--log-driver=none"]
    options += [f"--label=fleet.{key}={value}" for key, value in labels.items()]
    run = containers.run_command(
        _docker(attempt), place["image"], [*place["options"], *options], ["bash", "-c", script]
    )
    return Launch(run, {}, [save, _docker(attempt, "rm", "--force", "--volumes", container)])


def container_runs(attempt: Attempt) -> bool:
    ask = _docker(attempt, "container", "inspect", "--format={{.State.Running}}", str(container_of(attempt)))
    try:
        return _run(ask).stdout.strip() == "true"
    except (OSError, subprocess.TimeoutExpired):
        return False


def _files(attempt: Attempt) -> str:
    return os.path.realpath(attempt.path("files"))


def remove_files(attempt: Attempt) -> None:
    shutil.rmtree(_files(attempt), ignore_errors=True)


def save_cann_logs(attempt: Attempt) -> None:
    if container_of(attempt) and attempt.running:
        _run(_copy_cann_logs(attempt))


def enter(attempt: Attempt, script: str, env: dict[str, str], terminal: bool) -> list[str]:
    """The command that runs another script beside the process."""
    place, container = place_of(attempt), container_of(attempt)
    pairs = [f"{key}={value}" for key, value in env.items()]
    if container is None:
        return ["env", *pairs, "bash", "-c", script]
    options = ["-it" if terminal else "-i", *(f"--env={pair}" for pair in pairs)]
    if attempt.running or not place.get("image"):
        return _docker(attempt, "exec", *options, container, "bash", "-c", script)
    options = [*place["options"], *options, "--rm"]
    return containers.run_command(_docker(attempt), place["image"], options, ["bash", "-c", script], terminal)


def inside(attempt: Attempt, verb: str, *arguments: Any) -> Any:
    """What a function of `procs` returns inside the attempt's container, or None where it cannot run there."""
    try:
        command = _procs_command(attempt, verb, *arguments)
        return json.loads(_run(_docker(attempt, "exec", str(container_of(attempt)), *command)).stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None


def stop_inside(attempt: Attempt, grace: float) -> list[int]:
    """Stop what Docker runs for us, which this user may not be allowed to signal. Returns what is left."""
    place = place_of(attempt)
    if place.get("existing"):
        return inside(attempt, "stop", attempt.token, grace) or []
    if place.get("image") and not attempt.marked("exit.json"):
        _run(_docker(attempt, "stop", "-t", str(int(grace)), str(container_of(attempt))), grace + 120)
    return []


def remove_container(attempt: Attempt) -> None:
    """Remove ours and verify it. A daemon that does not answer is an error, never "nothing there"."""
    known = bool(place_of(attempt).get("image"))
    if not known and (attempt.spec or not shutil.which("docker")):
        return
    find = _docker(attempt, "ps", "--all", "--quiet", f"--filter=label=fleet.token={attempt.token}")
    for _ in range(20):
        found = _run(find)
        if found.returncode and known:
            raise RuntimeError(f"cannot tell whether the container of {attempt.id} is gone: {found.stderr.strip()}")
        if not found.stdout.split():
            return
        _run(_docker(attempt, "rm", "--force", "--volumes", *found.stdout.split()))
    raise RuntimeError(f"Docker did not remove container {found.stdout.split()[0]} of {attempt.id}")
