"""Give `restart` this release's corrected defaults, and change nothing that the user asked for."""

from __future__ import annotations

import dataclasses

from fleet.errors import BadInput
from fleet.inventory import parse_inventory
from fleet.lifecycle.changes import differences
from fleet.lifecycle.specs import InstanceSpec, units_of
from fleet.plan import make_plan
from fleet.prepare.container import fit_containers
from fleet.prepare.preparation import Preparation, Runtime, runs_in_image
from fleet.records import DeploymentRecord, ProcessSpec
from fleet.tasks.rollout import Rollout


def renewed(rollout: Rollout, record: DeploymentRecord, launched: list[InstanceSpec]) -> list[InstanceSpec]:
    """Each instance planned again from the stored inventory. One that would differ in any setting stays as launched."""
    specs = {spec["id"]: spec for unit in launched for spec in unit.specs}
    held = {slot["id"]: slot["devices"] for slot in record["processes"]}
    try:
        plan = make_plan(parse_inventory(record["inventory"], record["name"]), held=held)
        processes = [p for p in plan.processes if p.id in specs and specs[p.id]["host"] == p.host]
        runtimes = {process: _runtime_of(spec) for process, spec in specs.items()}
        preparation = Preparation(plan, rollout.pool, rollout.emit, runtimes=runtimes)
        fitted = fit_containers(preparation, [process for process in processes if runs_in_image(process)])
        again = dataclasses.replace(rollout, plan=plan, runtimes={**runtimes, **fitted})
        planned = {unit.id: unit for unit in units_of(again)}
    except BadInput:  # such as a launch template that is not on this controller
        return launched
    return [planned[unit.id] if unit.id in planned and _same(unit, planned[unit.id]) else unit for unit in launched]


def _runtime_of(spec: ProcessSpec) -> Runtime:
    """What the prepare tasks found when it was launched."""
    place, settings = spec["place"], spec["settings"]
    return Runtime(
        image=place["image"],
        docker=place["docker"],
        options=settings["container"]["options"],
        identity=settings["identity"],
        checkouts=spec.get("checkouts", {}),
        env=dict(settings["container"]["env"]),
    )


def _same(old: InstanceSpec, new: InstanceSpec) -> bool:
    if [(spec["id"], spec["host"]) for spec in old.specs] != [(spec["id"], spec["host"]) for spec in new.specs]:
        return False
    return not any(any(differences(before, after)) for before, after in zip(old.specs, new.specs, strict=True))
