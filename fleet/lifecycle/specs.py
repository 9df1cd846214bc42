"""From the plan and the prepared runtimes to what a host needs to start a process."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache

from fleet.plan import render_script, shown
from fleet.plan.model import BACK_ENDS, Instance, Plan, Process
from fleet.plan.script import own_template
from fleet.prepare.preparation import Runtime
from fleet.records import instance_of
from fleet.remote.types import Behind, Gate, Place, ProcessSpec, Settings

_ENTER = ("bash", "-c", 'eval "$FLEET_COMMAND"')


@dataclass(frozen=True)
class InstanceSpec:
    """An instance that is ready to launch. In each spec, `host` is the connection name."""

    id: str
    specs: list[ProcessSpec]
    scripts: Callable[[str], dict[str, str]]  # of a process, by its id. They are rendered only when they are needed
    after: tuple[str, ...] = ()
    awaits_install: bool = False
    installs_live: bool = False  # and that install changes the environment that it runs in now

    @property
    def kind(self) -> str:
        return self.specs[0]["kind"]

    @property
    def is_behind_gateway(self) -> bool:
        """Only a proxy can be."""
        return "behind" in self.specs[0]


def instance_specs(plan: Plan, runtimes: Mapping[str, Runtime], api_key: str) -> list[InstanceSpec]:
    processes = {process.id: process for process in plan.processes}
    runtime_of = {process: runtimes.get(process) or Runtime() for process in processes}
    counts = Counter(process.role for process in plan.processes)
    roles = list(counts)
    template, key = digest(own_template(plan), plan.name), digest(api_key, plan.name)
    back_ends: dict[str, str] = {
        instance_of(process.id): process.kind for process in plan.processes if process.kind in BACK_ENDS
    }

    def spec(instance: Instance, process: Process) -> ProcessSpec:
        runtime, gate = runtime_of[process.id], process.gate
        made = ProcessSpec(
            id=process.id,
            label=process.role if counts[process.role] == 1 else process.id,
            role=process.role,
            kind=process.kind,
            engine=process.engine,
            instance=process.instance,
            rank=process.rank,
            host=process.host,
            address=process.address,
            port=process.port,
            devices=list(process.devices),
            ports=sorted(process.ports),
            hardware=process.hardware,
            order=roles.index(process.role),
            retries=instance.retries,
            gate=Gate(kind=gate.kind, port=gate.port, target=gate.target, timeout=gate.timeout),
            milestones=[[milestone.stage, milestone.pattern] for milestone in process.milestones],
            place=_place(process, runtime),
            checkouts=runtime.checkouts,
            settings=_settings(instance, process, runtime, "" if process.kind == "gateway" else template, key),
        )
        if process.slots:
            made["behind"] = Behind(slots=[dict(slot) for slot in process.slots], back_ends=back_ends, args="")
        return made

    @cache
    def scripts(process_id: str) -> dict[str, str]:
        process, runtime = processes[process_id], runtime_of[process_id]
        shared_env = runtime.sharing.env if runtime.sharing else {}
        process = replace(process, env={**process.env, **runtime.env, **shared_env})
        return {"launch.sh": render_script(plan, process), "enter.sh": render_script(plan, process, _ENTER)}

    return [
        InstanceSpec(
            instance.id,
            [spec(instance, process) for process in instance.processes],
            scripts,
            instance.after,
            awaits_install=any(runtime_of[process.id].pending for process in instance.processes),
            installs_live=any(runtime_of[process.id].install_pending for process in instance.processes),
        )
        for instance in plan.instances
    ]


def _place(process: Process, runtime: Runtime) -> Place:
    return Place(
        docker=runtime.docker,
        image=runtime.image,
        options=runtime.sharing.options if runtime.sharing else runtime.options,
        ranks=runtime.sharing.ranks if runtime.sharing else [],
        caches=runtime.caches,
        existing=process.existing_container,
        python=process.python,
    )


def _settings(instance: Instance, process: Process, runtime: Runtime, template: str, key: str) -> Settings:
    command = shown(process)
    return {
        "argv": command["argv"],
        "env": command["env"],
        "unset": command["unset"],
        "template": template,
        "source": None if process.source is None else list(process.source),
        "python": process.python,
        "workdir": process.workdir,
        "files": dict(process.files),
        "api key": key if process.key_variables or process.key_file else "",
        "shared": dict(instance.shared),
        "identity": runtime.identity,
        "container": {"existing": process.existing_container, "options": runtime.options, "env": runtime.env},
    }


def has_another_key(instances: Iterable[InstanceSpec], key: str, name: str) -> bool:
    """Whether they were launched with another API key. The hosts keep only a digest of it."""
    stored = {spec["settings"]["api key"] for instance in instances for spec in instance.specs}
    return bool(stored - {"", digest(key, name)})


def digest(text: str, salt: str) -> str:
    """Slow and salted, as the text may be a secret. No text gives no digest."""
    if not text:
        return ""
    return hashlib.pbkdf2_hmac("sha256", text.encode(errors="replace"), salt.encode(), 20_000).hex()[:16]
