"""From what is wanted and what runs to a change set, for each verb. Pure."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fleet.errors import Failed, Refused
from fleet.lifecycle.changes import Change, ChangeSet, Wave
from fleet.lifecycle.compare import can_wait, compare
from fleet.lifecycle.options import Options
from fleet.lifecycle.record import inventory_text, new_record
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState
from fleet.plan.model import Plan
from fleet.remote.types import DeploymentRecord


def decide_up(
    plan: Plan,
    instances: Sequence[InstanceSpec],
    state: DeploymentState,
    options: Options,
    now: float,
    stored: Sequence[InstanceSpec] = (),
) -> ChangeSet:
    """One wave: stop what is outdated, then start what is missing."""
    differing = compare(instances, state.processes)
    changes = [change for change in differing if _is_chosen(change, options.only)]
    held_back = [change for change in differing if change not in changes]
    changing, left_alone = {change.subject for change in changes}, {change.subject for change in held_back}

    # An instance that can wait is replaced when its turn to start comes.
    waiting = {instance.id for instance in instances if can_wait(instance, instances, state.processes)}
    planned = {process.id for process in plan.processes}
    stop, staying = [], []
    for process in state.processes:
        if not process.needs_stopping:
            continue
        is_leftover = not process.alive and process.id not in planned
        if is_leftover or process.instance in changing - waiting:
            stop.append(process)
        else:
            staying.append(process)
    awaited = [instance for instance in instances if instance.id not in left_alone]
    wave = Wave(stop, awaited, frozenset(instance.id for instance in awaited if instance.id in changing))
    _require_safe_to_hold_back(held_back, changes, instances, wave)

    record = new_record(plan, instances, state, left_alone, options, now)
    in_use = {*plan.hosts, *state.errors, *(process.host for process in staying)}
    vacated = [host for host in record["hosts"] if host not in in_use]
    return ChangeSet(state, changes, [wave], held_back, record, vacated)


def decide_stored(
    wanted: Sequence[InstanceSpec],
    stored: Sequence[InstanceSpec],
    state: DeploymentState,
    *,
    record: DeploymentRecord | None = None,
    leave: Collection[str] = (),
) -> ChangeSet:
    """For `rollback` and `watch`, which want instances that were launched before. `leave` names those not to touch."""
    changes = [change for change in compare(wanted, state.processes) if change.subject not in leave]
    changing = {change.subject for change in changes}
    stop = [process for process in state.processes if process.needs_stopping and process.instance in changing]
    awaited = [instance for instance in wanted if instance.id not in leave]
    wave = Wave(stop, awaited, frozenset(changing), unchecked=True)
    return ChangeSet(state, changes, [wave], record=record)


def decide_restart(instances: Sequence[InstanceSpec], state: DeploymentState) -> ChangeSet:
    """A wave for each instance, so that the others go on serving."""
    waves = []
    for instance in instances:
        ranks = [process for process in state.processes if process.instance == instance.id and process.needs_stopping]
        waves.append(Wave(ranks, [instance], frozenset([instance.id]), unchecked=True))
    return ChangeSet(state, [Change(instance.id, "restart") for instance in instances], waves)


def decide_down(state: DeploymentState) -> ChangeSet:
    stop = [process for process in state.processes if process.needs_stopping]
    running = dict.fromkeys(process.instance for process in stop if process.alive)
    return ChangeSet(state, [Change(instance, "remove") for instance in running], [Wave(stop)])


def is_anything_new(plan: Plan, instances: Sequence[InstanceSpec], state: DeploymentState, options: Options) -> bool:
    """Whether the hosts are worth checking. This is asked before the preparation, so its settings are left out."""
    if state.record is None or state.record["inventory"] != inventory_text(plan):
        return True
    changes = compare(instances, state.processes, ignore=("identity", "container"))
    return any(change.action != "remove" and _is_chosen(change, options.only) for change in changes)


def _is_chosen(change: Change, only: Collection[str]) -> bool:
    return not only or change.subject.rpartition(".")[0] in only


def _require_safe_to_hold_back(
    held_back: list[Change], changes: list[Change], instances: Sequence[InstanceSpec], wave: Wave
) -> None:
    removed = [change.subject for change in changes if change.action == "remove"]
    proxies = {instance.id: instance.specs[0]["role"] for instance in instances if instance.specs[0]["kind"] == "proxy"}
    for change in held_back:
        if change.action == "restart" and change.subject in proxies and removed:
            proxy = proxies[change.subject]
            raise Refused(f"{proxy} would go on sending requests to {removed[0]}", fix=f"Add --only {proxy}.")
        if change.action == "start" and any(change.subject in instance.after for instance in wave.starting):
            raise Failed(f"{change.subject} must be ready first, and is not running", fix="Leave out --only.")
