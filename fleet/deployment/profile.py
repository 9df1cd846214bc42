"""fleet profile: run the engines' profiler for a while, analyse the traces where they lie, and fetch them."""

from __future__ import annotations

import hashlib
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fleet.deployment.bench import ready_client
from fleet.deployment.exec import link_beside
from fleet.deployment.session import Launched
from fleet.errors import BadInput, Failed, FleetError, raise_worst, suggest
from fleet.events import Event, Listener
from fleet.lifecycle.client import COMPLETIONS, Client, long_prompt, problem_with
from fleet.lifecycle.log_sources import source_of
from fleet.lifecycle.readings import servers_of, take_readings
from fleet.plan.engines.vllm import PROFILER_FOLDER, PROFILER_PATH
from fleet.plan.model import BACK_ENDS
from fleet.prepare.container import within
from fleet.records import instance_of, select
from fleet.remote.lifecycle import exec as remote_exec
from fleet.remote.types import ProcessSpec
from fleet.text import masked, plain
from fleet.transfer import Party, collect, list_files

MAX_SECONDS = 600
START_SECONDS = 120
STOP_SECONDS = 1800  # the engine writes its traces before it answers

# On Ascend, workers leave raw data, which only torch_npu can read. Each rank's two summaries are small, and a whole
# trace is not, so only the first rank's is fetched whole. Other profilers write their finished traces themselves.
ANALYSE_AND_LIST = """\
cd "$folder" 2>/dev/null || exit 0
set -e; shopt -s nullglob
raw=(*_ascend_pt)
[ ${#raw[@]} -gt 0 ] || exec printf '\\0%s' *
python3 -c 'from torch_npu.profiler.profiler import analyse; import sys; analyse(sys.argv[1])' "$PWD" >&2
whole=("${raw[0]}"/ASCEND_PROFILER_OUTPUT/*)
[ ${#whole[@]} -gt 0 ] || { echo "torch_npu's analysis wrote nothing in $PWD" >&2; exit 1; }
[ -n "$first" ] || whole=()
printf '\\0%s' "${whole[@]}" */ASCEND_PROFILER_OUTPUT/{op_statistic,step_trace_time}.cs[v]
"""
_REMOVE = 'rm -rf -- "$folder"'
_RENEW = f'{_REMOVE} && mkdir -p -- "$folder"'


def profile(launched: Launched, target: str, seconds: float, output: str | Path | None, emit: Listener) -> list[Path]:
    if not 0 < seconds <= MAX_SECONDS:
        raise BadInput(f"cannot profile for {seconds:g} s", fix=f"Give up to {MAX_SECONDS} seconds. A few are enough.")
    client = ready_client(launched)
    specs = _chosen(client, target)
    into = _empty_folder(Path(output or f"profile-{target}-{time.strftime('%Y%m%d-%H%M%S')}"))
    folders = _trace_folders(client, specs)

    client.pool.all(folders, lambda process: _run(client, specs[process], _RENEW, folders[process]))
    is_idle = not any(rank.values.get("running") for rank in take_readings(client, servers_of(client)).values())
    with _profiling(client, [spec for spec in specs.values() if spec["port"]], folders, emit):
        if is_idle:
            emit(Event("note", text="No request shows in the metrics, so fleet sends a few requests of its own."))
            _send_requests(client, seconds)
        else:
            time.sleep(seconds)

    emit(Event("task", "analysing and fetching the traces"))
    first = next(iter(specs))
    fetched = client.pool.all(
        specs, lambda id_: _fetch(client, specs[id_], folders[id_], id_ == first, into / id_, emit)
    )
    files = [file for own in fetched.values() for file in own]
    if not files:
        raise Failed(f"the profiler of {target} wrote no trace", fix=f"See `fleet logs {target}`.")
    return files


def _chosen(client: Client, target: str) -> dict[str, ProcessSpec]:
    """With their followers, whose workers write traces too."""
    engines = [process for process in client.record["processes"] if process["kind"] in BACK_ENDS]
    instances = {instance_of(process["id"]) for process in select(engines, target)}
    if not instances:
        roles = [process["role"] for process in engines]
        raise BadInput(f"{client.record['name']} has no engine '{target}'", fix=suggest(target, roles))
    specs = {spec["id"]: spec for spec in client.ready_specs() if instance_of(spec["id"]) in instances}
    for spec in specs.values():
        if spec.get("engine") != "sglang" and spec["settings"]["env"].get(PROFILER_FOLDER) != PROFILER_PATH:
            raise Failed(
                f"{source_of(spec)} was launched without a profiler",
                fix="Add `profiling: true` to the inventory, and run `fleet up`. That restarts vLLM.",
            )
    return specs


def _empty_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise BadInput(f"{folder}: is not empty", fix="Give -o a new folder, so that two profiles do not mix.")
    except OSError as error:
        raise BadInput(f"{folder}: {(error.strerror or 'cannot be made').lower()}", fix="Check -o.") from None
    return folder


def _trace_folders(client: Client, specs: dict[str, ProcessSpec]) -> dict[str, str]:
    """By process. vLLM has its folder from its launch. SGLang is told one, which is the same on all its hosts."""

    def folder_of(process: str) -> str:
        is_sglang = specs[process].get("engine") == "sglang"
        owner = specs[f"{instance_of(process)}.0" if is_sglang else process]
        files = client.link_to(owner).call(remote_exec.files_of, name=client.state.name, process=owner["id"])
        if is_sglang:  # the same name each time, so that the next profile clears what an interrupted one left
            return f"/tmp/fleet-profile-{hashlib.sha256(files.encode()).hexdigest()[:16]}"
        return PROFILER_PATH.replace("$FLEET_FILES", files)

    return client.pool.all(specs, folder_of)


@contextmanager
def _profiling(client: Client, servers: list[ProcessSpec], folders: dict[str, str], emit: Listener) -> Iterator[None]:
    """A profiler that is left running slows the service and fills its memory, so it is stopped whatever happens."""
    by_id = {spec["id"]: spec for spec in servers}

    def post(process: str, path: str, body: object, timeout: float) -> None:
        reply = client.fetch(by_id[process], path, body, timeout)
        if reply["error"] or reply["status"] != 200:
            problem = reply["error"] or f"HTTP {reply['status']}"
            raise client.failure(by_id[process], path, problem, reply["body"].decode(errors="replace"))

    def start(process: str) -> None:
        is_sglang = by_id[process].get("engine") == "sglang"
        body = {"output_dir": folders[process], "with_stack": False} if is_sglang else {}
        post(process, "/start_profile", body, START_SECONDS)

    emit(Event("task", "profiling"))
    try:
        client.pool.all(by_id, start)
        yield
    finally:
        emit(Event("task", "stopping the profiler, which can take minutes"))
        stopped = client.pool.each(by_id, lambda process: post(process, "/stop_profile", {}, STOP_SECONDS))
    raise_worst(result for result in stopped.values() if isinstance(result, FleetError))


def _send_requests(client: Client, seconds: float) -> None:
    """Enough at once that every rank gets some."""
    deadline = time.monotonic() + seconds

    def keep_asking(_: int) -> None:
        while time.monotonic() < deadline:
            body = client.with_model({"prompt": long_prompt(), "max_tokens": 16, "ignore_eos": True})
            reply = client.fetch(client.front, COMPLETIONS, body, START_SECONDS)
            if problem := problem_with(reply, reply["body"].decode(errors="replace")):
                raise client.failure(client.front, COMPLETIONS, problem, reply["body"].decode(errors="replace"))

    ranks = len(take_readings(client, servers_of(client)))
    client.pool.all(range(max(ranks, 2)), keep_asking)


def _fetch(client: Client, spec: ProcessSpec, folder: str, is_first: bool, into: Path, emit: Listener) -> list[Path]:
    printed = _run(client, spec, f"first={'yes' if is_first else ''}\n{ANALYSE_AND_LIST}", folder)
    wanted = [os.fsdecode(name) for name in printed.split(b"\0")[1:] if name]  # a sourced script may print first
    with link_beside(client.link_to(spec), client.state.name, spec, to_write=False) as link:
        party = Party(spec["host"], link)
        listing = list_files(party, folder)
        files = (
            [entry for entry in listing["files"] if any(within(entry["name"], w) for w in wanted)] if listing else []
        )
        if listing and files:
            outcome = collect(party, {**listing, "files": files, "folders": []}, str(into), spec["label"], emit)
            if isinstance(outcome, FleetError):
                raise outcome
    _run(client, spec, _REMOVE, folder)  # they can be gigabytes, in a folder that colleagues need too
    return [into / entry["name"] for entry in files]


def _run(client: Client, spec: ProcessSpec, script: str, folder: str) -> bytes:
    """In the process's own environment, where its traces and its torch_npu are."""
    printed, said, env = b"", b"", {"FLEET_COMMAND": f"folder={shlex.quote(folder)}\n{script}"}
    stream = client.link_to(spec).stream(
        remote_exec.run, name=client.state.name, process=spec["id"], env=env, stdin=b""
    )
    with stream as parts:
        for part in parts:
            said = (said + part.get("err", b""))[-2000:]
            printed += part.get("out", b"")
            if part.get("rc"):
                raise Failed(
                    f"the traces of {source_of(spec)} could not be read",
                    evidence=masked(plain(said.decode(errors="replace")), [client.key]).strip(),
                    fix=f"They are still there: `fleet shell {spec['id']}` leads to them.",
                )
    return printed
