"""The instances that `restart` starts: as they were launched, but with this release's corrected defaults."""

from __future__ import annotations

from functools import cache

from fleet.errors import BadInput, Failed
from fleet.events import Listener
from fleet.inventory import parse_inventory
from fleet.lifecycle.differences import differences
from fleet.lifecycle.log_sources import source_of
from fleet.lifecycle.specs import InstanceSpec, instance_specs
from fleet.lifecycle.state import DeploymentState
from fleet.plan import plan_around
from fleet.plan.model import BACK_ENDS
from fleet.prepare.container import fit_containers
from fleet.prepare.preparation import Preparation, Runtime, runs_in_image
from fleet.records import instance_of
from fleet.remote.lifecycle import control
from fleet.remote.types import DeploymentRecord, ProcessRef, ProcessSpec
from fleet.ssh import Pool


def as_launched(
    pool: Pool, state: DeploymentState, record: DeploymentRecord, chosen: list[ProcessRef]
) -> list[InstanceSpec]:
    """The instances of these processes, from the specs and scripts on the hosts."""
    instances: dict[str, list[ProcessSpec]] = {}
    hosts = {}
    for wanted in chosen:
        if error := state.errors.get(state.connection_name(wanted["host"])):
            raise error
        process = state.process(wanted)
        if record["down"] or not (process and process.spec):
            raise Failed(f"{source_of(wanted)} is not up", fix="Start it with `fleet up`.")
        instances.setdefault(instance_of(process.id), []).append({**process.spec, "host": process.host})
        hosts[process.id] = process.host
    scripts = pool.all(hosts, lambda process: pool.link(hosts[process]).call(control.scripts, state.name, process))
    return [InstanceSpec(instance, specs, lambda process: scripts[process]) for instance, specs in instances.items()]


def stored_instances(pool: Pool, state: DeploymentState) -> list[InstanceSpec]:
    """Each instance's latest attempt, in starting order. A script is fetched from its host when it is first needed."""
    recorded = {process["id"] for process in state.record["processes"]} if state.record else set()
    specs: dict[str, ProcessSpec] = {}
    for process in sorted(state.processes, key=lambda process: process.alive):  # a live one wins over a leftover
        if process.spec and (process.alive or process.id in recorded):
            specs[process.id] = {**process.spec, "host": process.host}

    @cache
    def scripts(process: str) -> dict[str, str]:
        return pool.link(specs[process]["host"]).call(control.scripts, name=state.name, process=process)

    ranks: dict[str, list[ProcessSpec]] = {}
    for spec in sorted(specs.values(), key=lambda spec: (spec["order"], spec["instance"], spec["rank"])):
        ranks.setdefault(instance_of(spec["id"]), []).append(spec)
    back_ends = tuple(instance for instance, own in ranks.items() if own[0]["kind"] in BACK_ENDS)
    return [
        InstanceSpec(instance, own, scripts, after=back_ends if own[0]["kind"] == "proxy" else ())
        for instance, own in ranks.items()
    ]


def with_new_defaults(
    pool: Pool, record: DeploymentRecord, launched: list[InstanceSpec], api_key: str, emit: Listener
) -> list[InstanceSpec]:
    """Each instance planned again from the stored inventory. One that would differ in any setting stays as launched."""
    specs = {spec["id"]: spec for instance in launched for spec in instance.specs}
    runtimes = {process: _runtime_of(spec) for process, spec in specs.items()}
    try:
        plan = plan_around(parse_inventory(record["inventory"], record["name"]), record["processes"])
        processes = [one for one in plan.processes if one.id in specs and specs[one.id]["host"] == one.host]
        preparation = Preparation(plan, pool, emit, runtimes=runtimes)
        fitted = fit_containers(preparation, [process for process in processes if runs_in_image(process)])
        planned = {instance.id: instance for instance in instance_specs(plan, {**runtimes, **fitted}, api_key)}
    except BadInput:  # such as a launch template that is not on this controller
        return launched
    return [planned[old.id] if old.id in planned and _same(old, planned[old.id]) else old for old in launched]


def _runtime_of(spec: ProcessSpec) -> Runtime:
    """What the preparation found when it was launched."""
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
