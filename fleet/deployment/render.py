"""fleet render: the scripts that `up` would run. It needs no host."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fleet.inventory import Inventory
from fleet.plan import make_plan, render_script, shown
from fleet.plan.model import Plan, Process


@dataclass(frozen=True)
class RenderedProcess:
    id: str
    role: str
    instance: int
    rank: int
    host: str
    port: int | None
    devices: list[int]
    files: dict[str, str]
    argv: list[str]
    env: dict[str, str]
    unset: list[str]
    script: str


@dataclass(frozen=True)
class Rendered:
    name: str
    endpoint: str | None
    processes: list[RenderedProcess]


def render(inventory: Inventory) -> Rendered:
    plan = make_plan(inventory)
    return Rendered(plan.name, plan.endpoint, [_rendered(plan, process) for process in plan.processes])


def _rendered(plan: Plan, process: Process) -> RenderedProcess:
    command = shown(replace(process, env=process.with_defaults().env))
    return RenderedProcess(
        id=process.id,
        role=process.role,
        instance=process.instance,
        rank=process.rank,
        host=process.host,
        port=process.port,
        devices=list(process.devices),
        files=dict(process.files),
        argv=command["argv"],
        env=command["env"],
        unset=command["unset"],
        script=render_script(plan, process),
    )
