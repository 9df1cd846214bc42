"""The record that a launch writes. Pure."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fleet.inventory import to_data, to_yaml
from fleet.inventory.values import typed
from fleet.lifecycle.options import Options
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState
from fleet.plan.model import Plan
from fleet.records import instance_of
from fleet.remote.types import DeploymentRecord, ProcessRef, ProcessSpec


def inventory_text(plan: Plan) -> str:
    return to_yaml(to_data(plan.inventory))


def new_record(
    plan: Plan,
    instances: Sequence[InstanceSpec],
    state: DeploymentState,
    left_alone: Collection[str],
    options: Options,
    now: float,
) -> DeploymentRecord:
    """The instances that --only has `left_alone` stay on record as they run."""
    previous, verify = state.record, plan.inventory.verify
    unchanged = {
        process.id: process.spec
        for process in state.processes
        if process.alive and process.spec and instance_of(process.id) in left_alone
    }
    endpoint = plan.endpoint
    if previous and plan.front and plan.front.id in unchanged:
        endpoint = previous["endpoint"]
    # A host that left the inventory stays on record until it is known to run nothing.
    in_use = {*plan.hosts, *state.errors, *(process.host for process in state.processes if process.needs_stopping)}
    record = DeploymentRecord(
        name=plan.name,
        owner=options.owner,
        serial=previous["serial"] + 1 if previous else 1,
        time=now,
        down=False,
        path=options.inventory_path,
        inventory=inventory_text(plan),
        hosts={host: entry for host, entry in state.hosts.items() if host in in_use},
        processes=[ref_of(unchanged.get(spec["id"], spec)) for instance in instances for spec in instance.specs],
        front=plan.front.id if plan.front else None,
        endpoint=endpoint,
        model=plan.model_name,
        verify=None if verify is False else {"path": verify.path, "body": typed(verify.body), "expect": verify.expect},
        api_key_env=plan.inventory.api_key_env,
    )
    if plan.inventory.gateway:
        record["drain"] = plan.inventory.gateway.drain
    return record


def ref_of(spec: ProcessSpec) -> ProcessRef:
    return ProcessRef(
        id=spec["id"],
        label=spec["label"],
        role=spec["role"],
        kind=spec["kind"],
        instance=spec["instance"],
        rank=spec["rank"],
        host=spec["host"],
        address=spec["address"],
        port=spec["port"],
        devices=spec["devices"],
    )
