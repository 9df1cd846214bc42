"""From the plan and what the prepare tasks found, to what a host needs to start a process."""

from __future__ import annotations

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fleet.plan import render_script, shown
from fleet.plan.model import Instance, Process
from fleet.plan.script import own_template
from fleet.records import ProcessSpec
from fleet.tasks.rollout import Rollout

PREPARED = ("identity", "container")  # the settings that only the prepare tasks know
_ENTER = ("bash", "-c", 'eval "$FLEET_COMMAND"')


@dataclass(frozen=True)
class InstanceSpec:
    """An instance, ready to launch. `host` in each spec is the pool's name for it."""

    id: str
    specs: list[ProcessSpec]
    scripts: Callable[[ProcessSpec], dict[str, str]]
    after: tuple[str, ...] = ()
    awaits_install: bool = False

    @property
    def role(self) -> str:
        return self.specs[0]["role"]


def units_of(rollout: Rollout) -> list[InstanceSpec]:
    plan = rollout.plan
    processes = {process.id: process for process in plan.processes}
    counts = Counter(process.role for process in plan.processes)
    roles = list(counts)
    template = own_template(plan)
    common = {"template": template and _digest(template, plan.name)}
    key = key_digest(rollout.api_key, plan.name)

    def spec(instance: Instance, process: Process) -> ProcessSpec:
        runtime = rollout.runtime(process)
        existing = process.existing_container
        settings: dict[str, Any] = {
            **shown(process),
            **common,
            "source": process.source and list(process.source),
            "python": process.python,
            "workdir": process.workdir,
            "files": dict(process.files),
            "api key": key if process.key_variables or process.key_file else "",
            "shared": dict(instance.shared),
            "identity": runtime.identity,
            "container": {"existing": existing, "options": runtime.options, "env": runtime.env},
        }
        return ProcessSpec(
            id=process.id,
            label=process.role if counts[process.role] == 1 else process.id,
            role=process.role,
            kind=process.kind,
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
            gate=dataclasses.asdict(process.gate),
            milestones=[[milestone.stage, milestone.pattern] for milestone in process.milestones],
            place={
                "docker": runtime.docker,
                "image": runtime.image,
                "options": runtime.sharing.options if runtime.sharing else runtime.options,
                "ranks": runtime.sharing.ranks if runtime.sharing else [],
                "caches": runtime.caches,
                "existing": existing,
                "python": process.python,
            },
            checkouts=runtime.checkouts,
            settings=settings,
        )

    def scripts(wanted: ProcessSpec) -> dict[str, str]:
        process = rollout.as_prepared(processes[wanted["id"]])
        if sharing := rollout.runtime(process).sharing:
            process = dataclasses.replace(process, env={**process.env, **sharing.env})
        return {"launch.sh": render_script(plan, process), "enter.sh": render_script(plan, process, _ENTER)}

    def unit(instance: Instance) -> InstanceSpec:
        pending = any(rollout.runtime(process).pending for process in instance.processes)
        specs = [spec(instance, process) for process in instance.processes]
        return InstanceSpec(instance.id, specs, scripts, instance.after, pending)

    return [unit(instance) for instance in plan.instances]


def key_digest(key: str, name: str) -> str:
    return key and _digest(key, name)


def _digest(text: str, salt: str) -> str:
    """Slow and salted, as it may stand for a secret."""
    return hashlib.pbkdf2_hmac("sha256", text.encode(errors="replace"), salt.encode(), 20_000).hex()[:16]
