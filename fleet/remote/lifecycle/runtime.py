"""Where a process runs: on the host, in a container of ours (alone, or with other ranks), or in the user's own."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fleet.remote import containers
from fleet.remote.lifecycle import caches, procs, workdir
from fleet.remote.lifecycle.attempt import Attempt
from fleet.remote.lifecycle.supervisor import SharedContainer

if TYPE_CHECKING:
    from fleet.remote.lifecycle.supervisor import SharedCommands
    from fleet.remote.types import Place

CANN_LOGS = "ASCEND_PROCESS_LOG_PATH"
DEPLOYMENT = "FLEET_DEPLOYMENT"
FILES = "FLEET_FILES"
START_ID = "FLEET_START_ID"  # new at each start of an instance, and the same for all its ranks
PROXY_ARGS = "FLEET_PROXY_ARGS"
GRACE = 10
_ON_THE_HOST: Place = {"docker": ["docker"], "image": None, "options": [], "existing": None, "python": "python3"}


class SpawnArgs(NamedTuple):
    """What the supervisor starts."""

    argv: list[str]
    env: dict[str, str]
    afterwards: list[list[str]]  # commands that tidy up
    stdin: str = ""  # comes before the line with the API key
    shared: SharedCommands | None = None


def place_of(attempt: Attempt) -> Place:
    """An attempt whose record is damaged has none."""
    place: Place | None = attempt.spec.get("place")
    return place or _ON_THE_HOST


def container_of(attempt: Attempt) -> str | None:
    place = place_of(attempt)
    if _shares(attempt):
        import hashlib  # slow to import, and most deployments share no container

        # Each rank comes to the same name by itself, and no other account or deployment does.
        key = hashlib.sha256(json.dumps([attempt.deployment_folder, place["ranks"]]).encode()).hexdigest()
        return f"fleet-{_instance(attempt)}-{key[:12]}"
    if place.get("image"):
        return f"fleet-{attempt.id}-{attempt.token[:12]}"
    return place.get("existing")


def _shares(attempt: Attempt) -> bool:
    return bool(place_of(attempt).get("ranks"))


def _instance(attempt: Attempt) -> str:
    return attempt.id.rpartition(".")[0]


def _locks(attempt: Attempt) -> str:
    return os.path.join(attempt.deployment_folder, str(container_of(attempt)))


def _docker(attempt: Attempt, *words: str) -> list[str]:
    return [*place_of(attempt).get("docker", ["docker"]), *words]


def _in_its_container(attempt: Attempt) -> containers.Location:
    return containers.Location(_docker(attempt), container=container_of(attempt))


def _in_a_new_container(attempt: Attempt, options: Sequence[str]) -> containers.Location:
    place = place_of(attempt)
    return containers.Location(_docker(attempt), image=place["image"], options=[*place["options"], *options])


def _run(argv: list[str], timeout: float = 120, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(argv, input=stdin, capture_output=True, timeout=timeout, encoding="utf-8", errors="replace")


def _read(attempt: Attempt, name: str) -> str:
    with open(attempt.path(name), encoding="utf-8", newline="") as file:
        return file.read()


def _procs_command(attempt: Attempt, verb: str, *arguments: object) -> list[str]:
    python = place_of(attempt)["python"]
    program = ["sh", "-c", 'exec "$HOME/$0" "$@"', python[2:]] if python.startswith("~/") else [python]
    return [*program, "-I", "-c", _read(attempt, "procs.py"), verb, json.dumps(arguments)]


def _scratch_inside(attempt: Attempt) -> str:
    return f"/tmp/fleet-{attempt.token[:12]}"


def _cann_logs_inside(attempt: Attempt) -> str:
    return f"{_scratch_inside(attempt)}/cann"


def _copy_cann_logs(attempt: Attempt) -> list[str]:
    return _docker(attempt, "cp", f"{container_of(attempt)}:{_cann_logs_inside(attempt)}/.", attempt.path("cann"))


def _variables(attempt: Attempt, cann_logs: str, files: str) -> dict[str, str]:
    start_id = attempt.record.get("start_id", "")
    variables = {DEPLOYMENT: attempt.deployment, START_ID: start_id, CANN_LOGS: cann_logs, FILES: files}
    if "behind" in attempt.spec:
        variables[PROXY_ARGS] = attempt.spec["behind"]["args"]
    if attempt.spec.get("kind") == "gateway":
        variables.update(FLEET_PYTHON=sys.executable, FLEET_ATTEMPT=attempt.folder)
    return variables


def _variables_inside(attempt: Attempt) -> dict[str, str]:
    return _variables(attempt, _cann_logs_inside(attempt), f"{_scratch_inside(attempt)}/files")


def files_as_seen(attempt: Attempt) -> str:
    """The process's $FLEET_FILES."""
    return _variables_inside(attempt)[FILES] if container_of(attempt) else attempt.path("files")


def spawn_args(attempt: Attempt, has_secret: bool) -> SpawnArgs:
    """CANN's logs go to a folder of this attempt's, as colleagues who share the account write to the default one."""
    place = place_of(attempt)
    if container_of(attempt) is None:
        return _spawn_on_host(attempt, has_secret)
    mounts, preamble = caches.prepare(attempt)
    if place.get("image"):
        mounts, preamble = [*mounts, *workdir.mount(attempt)], preamble + workdir.ENTER
    stdin = containers.script_input(preamble + _read(attempt, "launch.sh")).decode()
    if not place.get("image"):
        return _spawn_by_exec(attempt, stdin)
    if not _shares(attempt):
        env = {**_variables_inside(attempt), procs.TOKEN: attempt.token}
        run = containers.command(_to_create(attempt, mounts), env=env)
        return SpawnArgs(run, {}, [_copy_cann_logs(attempt), _remove(attempt)], stdin)
    create = containers.command(_to_create(attempt, [*mounts, "--detach"]), ["sleep", "infinity"], stdin=False)
    return _spawn_by_exec(attempt, stdin, {"locks": _locks(attempt), "create": create, "remove": _remove(attempt)})


def _spawn_on_host(attempt: Attempt, has_secret: bool) -> SpawnArgs:
    afterwards = []
    if has_secret:  # an engine may need the key in a file, which must not lie among the records
        os.symlink(tempfile.mkdtemp(prefix="fleet-"), attempt.path("files"))
        afterwards.append(["rm", "-rf", _files(attempt)])
    env = _variables(attempt, attempt.path("cann"), attempt.path("files"))
    return SpawnArgs(["bash", attempt.path("launch.sh")], env, afterwards)


def _spawn_by_exec(attempt: Attempt, stdin: str, shared: SharedCommands | None = None) -> SpawnArgs:
    location = _in_its_container(attempt)
    env = {**_variables_inside(attempt), procs.KEEPER: attempt.token}
    keep = _procs_command(attempt, "keep", attempt.token, GRACE, containers.RUN_SCRIPT)
    remove_scratch = containers.command(location, ["rm", "-rf", _scratch_inside(attempt)], stdin=False)
    afterwards = [_copy_cann_logs(attempt), remove_scratch]
    return SpawnArgs(containers.command(location, keep, env), {}, afterwards, stdin, shared)


def _to_create(attempt: Attempt, options: list[str]) -> containers.Location:
    """The attempt's own container, with its name and labels."""
    container = container_of(attempt)
    labels = {"deployment": attempt.deployment, "owner": attempt.record["owner"], "token": attempt.token}
    if _shares(attempt):
        labels.update(process=_instance(attempt), shared=str(container))
    else:
        labels.update(process=attempt.id)
    options = [*options, f"--name={container}", "--log-driver=none"]
    options += [f"--label=fleet.{key}={value}" for key, value in labels.items()]
    return _in_a_new_container(attempt, options)


def _remove(attempt: Attempt) -> list[str]:
    return _docker(attempt, "rm", "--force", "--volumes", str(container_of(attempt)))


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


def outlasts_a_command(attempt: Attempt) -> bool:
    """Whether the process's place is there. Otherwise a command gets a container of its own, which ends with it."""
    return not place_of(attempt).get("image") or attempt.running or (_shares(attempt) and container_runs(attempt))


def enter(attempt: Attempt, env: dict[str, str], terminal: bool) -> tuple[list[str], bytes]:
    """The command that runs the attempt's enter.sh beside the process, and what to feed it first.

    A terminal is the user's input, so there the script travels in a private file, and there is nothing to feed.
    """
    is_ours, path = bool(place_of(attempt).get("image")), attempt.path("enter.sh")
    if container_of(attempt) is None:
        return containers.command(containers.Location(), ["bash", path], env), b""
    if is_ours:
        env = {**_variables_inside(attempt), **env}
    is_there = outlasts_a_command(attempt)
    script = (workdir.ENTER if is_ours else "") + _read(attempt, "enter.sh")
    options = [] if is_there else [*workdir.mount(attempt), "--rm"]
    if not terminal:
        location = _in_its_container(attempt) if is_there else _in_a_new_container(attempt, options)
        return containers.command(location, env=env), containers.script_input(script)
    if is_there:
        location, argv = _in_its_container(attempt), _copy_script_in(attempt, script)
    else:
        os.chmod(path, 0o644)  # for whichever user the image has. On the host, its folder keeps it private
        location = _in_a_new_container(attempt, [f"--volume={path}:/fleet-enter.sh:ro", *options])
        argv = ["bash", "-c", workdir.ENTER + "exec bash /fleet-enter.sh"]
    return containers.command(location, argv, env, terminal=True), b""


def _copy_script_in(attempt: Attempt, script: str) -> list[str]:
    """Put enter.sh into the running container, and return the command that runs and removes it."""
    path = f"/dev/shm/fleet-{os.urandom(16).hex()}"  # writable even in a read-only container
    write = containers.command(_in_its_container(attempt), ["sh", "-c", 'umask 077; cat >"$0"', path])
    done = _run(write, stdin=script)
    if done.returncode:
        raise RuntimeError(f"cannot enter the container of {attempt.id}: {done.stderr.strip()}")
    return ["bash", "-c", 'fleet_script=$(<"$1"); rm -f "$1"; shift; eval "$fleet_script"', "bash", path]


def _procs_inside(attempt: Attempt, verb: str, *arguments: object) -> Any:
    """Run the attempt's own copy of procs.py in its container. None where it cannot run there.

    An older fleet may have written that copy, so the verbs and their arguments must never change.
    """
    try:
        argv = _procs_command(attempt, verb, *arguments)
        return json.loads(_run(containers.command(_in_its_container(attempt), argv, stdin=False)).stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None


def listeners_inside(attempt: Attempt, port: int) -> procs.Listeners | None:
    found: procs.Listeners | None = _procs_inside(attempt, "listeners", attempt.token, port)
    return found


def stop_token_inside(attempt: Attempt, token: str, grace: float) -> list[int]:
    """Stop what carries a token in the attempt's container. Returns the pids that are left."""
    return _procs_inside(attempt, "stop", token, grace) or []


def stop_inside(attempt: Attempt, grace: float) -> list[int]:
    """Stop what Docker runs for us, which this user may not be allowed to signal. Returns what is left."""
    place = place_of(attempt)
    if place.get("existing") or _shares(attempt):
        return stop_token_inside(attempt, attempt.token, grace)
    if place.get("image") and not attempt.marked("exit.json"):
        _run(_docker(attempt, "stop", "-t", str(int(grace)), str(container_of(attempt))), grace + 120)
    return []


def remove_container(attempt: Attempt) -> None:
    """Remove ours and verify it. A daemon that does not answer is an error, never "nothing there"."""
    if _shares(attempt):
        SharedContainer(_locks(attempt)).leave(lambda: _remove_labelled(attempt, f"shared={container_of(attempt)}"))
    elif place_of(attempt).get("image") or (not attempt.spec and shutil.which("docker")):
        _remove_labelled(attempt, f"token={attempt.token}")


def _remove_labelled(attempt: Attempt, label: str) -> None:
    find = _docker(attempt, "ps", "--all", "--quiet", f"--filter=label=fleet.{label}")
    for _ in range(20):
        found = _run(find)
        if found.returncode and attempt.spec:
            raise RuntimeError(f"cannot tell whether the container of {attempt.id} is gone: {found.stderr.strip()}")
        if not found.stdout.split():
            return
        _run(_docker(attempt, "rm", "--force", "--volumes", *found.stdout.split()))
    raise RuntimeError(f"Docker did not remove container {found.stdout.split()[0]} of {attempt.id}")
