"""The `check` task's looks at model folders and into launch environments."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fleet.assets import remote_source
from fleet.checks.environment import check_environment, model_path, not_probed, request_for, scripts_of
from fleet.checks.finding import Finding, found
from fleet.checks.hosts import is_native
from fleet.checks.model import check_model, chip_memory
from fleet.checks.versions import Build, planned, version
from fleet.events import Event
from fleet.facts import HostFacts
from fleet.plan.model import Process
from fleet.plan.script import SCRIPT_REFUSED
from fleet.prepare.container import outside_path
from fleet.prepare.preparation import Preparation
from fleet.prepare.runtime import run_in

PROBE_SECONDS = 300  # a first import of vLLM from a network disk takes minutes
_MARK = "\nFLEET-PROBE "
_LOADER = ("LD_", "PYTHON", "PATH", "VLLM_PLUGINS", "VLLM_VERSION", "FLEET_PROXY_DIR")


@dataclass(frozen=True)
class Probed:
    findings: list[Finding]
    plugins: Mapping[str, Build]  # by process: the version of vllm-ascend that its environment has


def probe_environments(preparation: Preparation) -> Probed:
    """One probe for each image or host environment, on the first host that has it."""
    groups: dict[str, list[Process]] = {}
    for process in preparation.plan.processes:
        if process.engine != "command":
            groups.setdefault(_environment_of(preparation, process), []).append(process)

    def probe(host: str) -> list[Probed]:
        return [_probe(preparation, identity, group) for identity, group in groups.items() if group[0].host == host]

    findings: list[Finding] = []
    plugins: dict[str, Build] = {}
    hosts = dict.fromkeys(processes[0].host for processes in groups.values())
    for host, results in preparation.pool.all(hosts, probe).items():
        for probed in results:
            findings += [replace(finding, host=host) for finding in probed.findings]
            plugins.update(probed.plugins)
    return Probed(findings, plugins)


def _on_hosts(
    preparation: Preparation, hosts: Iterable[str], look: Callable[[str], Iterator[Finding]]
) -> list[Finding]:
    results = preparation.pool.all(dict.fromkeys(hosts), lambda host: list(look(host)))
    return [replace(finding, host=host) for host, findings in results.items() for finding in findings]


def _environment_of(preparation: Preparation, process: Process) -> str:
    runtime = preparation.runtime(process)
    loader = {name: value for name, value in process.env.items() if name.startswith(_LOADER)}
    settings = [process.engine, process.hardware, process.python, process.source, process.workdir, loader]
    return json.dumps([runtime.identity, runtime.image or process.host, repr(process.container), *settings])


def _probe(preparation: Preparation, identity: str, processes: list[Process]) -> Probed:
    first, link = processes[0], preparation.pool.link(processes[0].host)
    request = request_for(processes)
    key = hashlib.sha256(json.dumps([identity, request, remote_source("checks.inspect_env")]).encode()).hexdigest()[:32]
    report = link.call("checks.inspect_host.remembered", key=key)
    # An image cannot change under its digest. Any other environment is asked whether it has.
    if not report or not preparation.runtime(first).image or (first.container and first.container.mounts):
        asked = json.dumps({**request, "passed": report and report["stamp"]})
        answer = _run(preparation, first, "checks.inspect_env", [asked, *scripts_of(first)])
        if not isinstance(answer, dict):
            return Probed([answer] if answer else [], {})
        if not answer.get("unchanged"):
            report = answer
            if not any(map(report.get, ("absent", "imports", "failed", "rejected", "unknown_models"))):
                link.call("checks.inspect_host.remember", key=key, record=report)
    plugin = version(report.get("versions", {}).get("vllm-ascend"))
    return Probed(list(check_environment(processes, report)), {process.id: plugin for process in processes})


def _run(
    preparation: Preparation, process: Process, module: str, arguments: list[str]
) -> dict[str, Any] | Finding | None:
    """What a probe reported, or why it did not; None where its environment is not there yet."""
    runtime, what = preparation.runtime(process), f"the launch environment of {process.role}"
    later = Event("note", "check", f"{what} is not prepared yet; `fleet up` checks it once it is", process.host)
    if runtime.pending or not (is_native(process) or runtime.image or runtime.container_id):
        preparation.emit(later)
        return None
    python = "python" if process.python == "python3" else process.python
    done = run_in(preparation, process, [python, "-c", remote_source(module), *arguments], PROBE_SECONDS)
    with contextlib.suppress(ValueError, TypeError):
        if _MARK in done.stdout:
            return dict(json.loads(done.stdout.rpartition(_MARK)[2].partition("\n")[0]))
    if "No such image" in done.stderr:
        preparation.emit(later)
        return None
    last = done.stderr.strip().rpartition("\n")[2][:500]
    if done.rc == SCRIPT_REFUSED and last.startswith("fleet: "):
        message = f"the launch script of {process.role} stops before it starts anything"
        return found(
            "launch-script",
            message,
            last.removeprefix("fleet: "),
            "Correct that, on the host or in the inventory.",
            certain=True,
        )
    from fleet.diagnose import diagnose  # slow to import, and only a failure needs it

    cause = diagnose({"probe": [done.stderr.encode()]}).cause
    return not_probed(what, cause.line if cause else last or f"the probe exited with {done.rc} and no report")


def check_models(
    preparation: Preparation,
    facts: Mapping[str, HostFacts],
    plugins: Mapping[str, Build],
    inside: bool,
    prepared: bool,
) -> list[Finding]:
    """With `inside`, a folder that a container's host lacks is looked for in the container.

    `prepared` says that the images and weights are in place, so that what is missing now will stay missing.
    """
    wanted = {process.id: path for process in preparation.plan.processes if (path := model_path(process))}

    def look(host: str) -> Iterator[Finding]:
        folders: dict[tuple[str, str], Any] = {}
        for process in preparation.plan.on(host):
            if path := wanted.get(process.id):
                key = path, repr((process.image, process.container))
                if key not in folders:
                    folders[key] = _folder(preparation, process, path, inside)
                yield from _judge(
                    preparation, facts.get(host), plugins.get(process.id), process, path, folders[key], prepared
                )

    return _on_hosts(
        preparation, (process.host for process in preparation.plan.processes if process.id in wanted), look
    )


def _folder(preparation: Preparation, process: Process, path: str, inside: bool) -> dict[str, Any] | None:
    """The folder's description; {} where it is absent, and None where that is not known yet."""
    folder = None
    if not process.existing_container:
        outside = path if is_native(process) else outside_path(process, path)
        if outside.startswith("/"):  # or else it is in a named volume
            folder = preparation.pool.link(process.host).call("checks.inspect_model.folder", path=outside)
    if is_native(process) or (folder and "unreadable" not in folder):
        return dict(folder or {})
    answer = _run(preparation, process, "checks.inspect_model", [path]) if inside else None
    if isinstance(answer, dict):
        return dict(answer["folder"] or {})
    return folder or ({"unsure": True} if inside else None)


def _judge(
    preparation: Preparation,
    facts: HostFacts | None,
    plugin: Build,
    process: Process,
    path: str,
    folder: dict[str, Any] | None,
    prepared: bool,
) -> Iterator[Finding]:
    hooks = preparation.plan.inventory.hooks
    coming = not prepared and bool((process.model and process.model.source) or any("prepare" in name for name in hooks))
    if folder is None or "unsure" in folder or not folder:
        if folder is not None and not coming:
            seen = "not on the host; it may be in the image" if folder else f"as {process.role} would see it"
            fix = "Correct model.path, mount the weights, or set model.source to have them downloaded."
            yield found("model-missing", f"{path} does not exist", seen, fix, certain=not folder)
        return
    plugin = plugin or planned(preparation.plan, process, "vllm-ascend")
    for finding in check_model(process, path, folder, plugin, chip_memory(process, facts)):
        if not (coming and finding.code in ("model-missing", "model-shards")):
            yield finding
