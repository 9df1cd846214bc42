"""From what is wanted and what runs to a change set, for each verb. Pure."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleet.errors import Failed, Refused
from fleet.lifecycle.changes import Change, ChangeSet, Undo, Wave
from fleet.lifecycle.compare import can_wait, compare, compare_proxy, proxies_behind_gateway
from fleet.lifecycle.options import Options
from fleet.lifecycle.record import inventory_text, new_record
from fleet.lifecycle.rolling.decide import decide_rolling, may_switch
from fleet.lifecycle.rolling.outage import without_gateway
from fleet.lifecycle.rolling.service import Service
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState, ObservedProcess
from fleet.plan.gateway import SLOTS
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
    """`stored` has the instances as they were last started. A change behind a gateway goes on using them."""
    differing = compare(instances, state.processes)
    only = _with_front(options.only, instances)
    changes = [change for change in differing if _is_chosen(change.subject, only)]
    held_back = [change for change in differing if change not in changes]
    proxies = [one for one in instances if one.is_behind_gateway and not _is_chosen(one.id, only)]
    held_back += [change for proxy in proxies for change in compare_proxy(proxy, state)]
    left_alone = {change.subject for change in held_back} | {proxy.id for proxy in proxies}

    decided = _decide(instances, stored, state, changes, left_alone, unchecked=False)
    _require_safe_to_hold_back(held_back, decided, instances)
    record = new_record(plan, instances, state, left_alone, options, now)
    return replace(decided, held_back=held_back, record=record, vacated=_vacated(record, instances, decided))


def decide_stored(
    wanted: Sequence[InstanceSpec],
    stored: Sequence[InstanceSpec],
    state: DeploymentState,
    *,
    record: DeploymentRecord | None = None,
    restart: Collection[str] = (),
    leave: Collection[str] = (),
) -> ChangeSet:
    """For instances that were launched before. It also restarts those in `restart`, and spares those in `leave`."""
    proxy = next((instance for instance in wanted if instance.is_behind_gateway), None)
    slots = {f"{proxy.specs[0]['role']}.{slot}" for slot in SLOTS} if proxy else set()
    leave = {*leave, *(slots if slots & set(leave) else ())}
    changes = [change for change in compare(wanted, state.processes) if change.subject not in leave]
    unchanged = set(restart) - slots - {change.subject for change in changes}
    changes += [Change(instance.id, "restart") for instance in wanted if instance.id in unchanged]

    decided = _decide(wanted, stored, state, changes, leave, unchecked=True, restart_proxy=bool(slots & set(restart)))
    if record is None:
        return replace(decided, undo=None)
    return replace(decided, record=record, vacated=_vacated(record, wanted, decided))


def decide_undo(undo: Undo, stored: Sequence[InstanceSpec], state: DeploymentState) -> ChangeSet:
    """Back to what served before a first wave failed. Hosts that the wave added stay on record until they are clear."""
    assert state.record
    hosts = {**state.record["hosts"], **undo.record["hosts"]}
    record: DeploymentRecord = {
        **undo.record,
        "hosts": hosts,
        "owner": state.record["owner"],
        "serial": state.record["serial"] + 1,
    }
    return replace(decide_stored(undo.instances, stored, state, record=record, leave=undo.leave), undo=None)


def _decide(
    wanted: Sequence[InstanceSpec],
    stored: Sequence[InstanceSpec],
    state: DeploymentState,
    changes: Sequence[Change],
    leave: Collection[str],
    unchecked: bool,
    restart_proxy: bool = False,
) -> ChangeSet:
    service = Service.of(state, stored)
    if may_switch(wanted, service, leave):
        decided = decide_rolling(wanted, changes, leave, state, service, unchecked, restart_proxy)
    else:
        decided = _in_one_wave(wanted, state, changes, leave, unchecked)
    first, *later = decided.waves
    stop = [process for process in state.processes if process in first.stop or _is_leftover(process, wanted, state)]
    return replace(decided, waves=[replace(first, stop=stop), *later])


def _in_one_wave(
    wanted: Sequence[InstanceSpec],
    state: DeploymentState,
    changes: Sequence[Change],
    leave: Collection[str],
    unchecked: bool,
) -> ChangeSet:
    """Stop what is outdated, then start what is missing. An instance that can wait is replaced in its turn."""
    changing = {change.subject for change in changes}
    waiting = {instance.id for instance in wanted if can_wait(instance, wanted, state.processes)}
    stop = [process for process in state.processes if process.needs_stopping and process.instance in changing - waiting]
    awaited = [instance for instance in wanted if instance.id not in leave and not instance.is_behind_gateway]
    wave = Wave(stop, awaited, frozenset(instance.id for instance in awaited if instance.id in changing), unchecked)
    return ChangeSet(state, changes, [wave], outage=without_gateway(state, changing))


def _is_leftover(process: ObservedProcess, wanted: Sequence[InstanceSpec], state: DeploymentState) -> bool:
    """It has died, is not wanted again on its host, and has left something behind."""
    if process.alive or not process.needs_stopping or process in proxies_behind_gateway(wanted, state.processes):
        return False
    return all(
        (process.id, process.host) != (spec["id"], spec["host"]) for instance in wanted for spec in instance.specs
    )


def _vacated(record: DeploymentRecord, wanted: Sequence[InstanceSpec], decided: ChangeSet) -> list[str]:
    """The record's hosts that will be known to run nothing."""
    state = decided.state
    stopping = [*decided.unused_proxies, *(process for wave in decided.waves for process in wave.stop)]
    if any(wave.switches for wave in decided.waves) and state.routed_proxy:
        stopping.append(state.routed_proxy)
    in_use = {spec["host"] for instance in wanted for spec in instance.specs} | set(state.errors)
    in_use |= {process.host for process in state.processes if process.needs_stopping and process not in stopping}
    recorded = {process["host"] for process in record["processes"]}
    return [
        host
        for host, entry in record["hosts"].items()
        if host not in in_use | recorded and state.match(host, entry) not in in_use
    ]


def decide_restart(instances: Sequence[InstanceSpec], state: DeploymentState) -> ChangeSet:
    """Without a gateway: a wave for each instance, so that the others go on serving."""
    waves = []
    for instance in instances:
        ranks = [process for process in state.processes if process.instance == instance.id and process.needs_stopping]
        waves.append(Wave(ranks, [instance], frozenset([instance.id]), unchecked=True))
    changes = [Change(instance.id, "restart") for instance in instances]
    return ChangeSet(state, changes, waves, outage=without_gateway(state, [instance.id for instance in instances]))


def decide_down(state: DeploymentState) -> ChangeSet:
    stop = [process for process in state.processes if process.needs_stopping]
    running = dict.fromkeys(process.instance for process in stop if process.alive)
    return ChangeSet(state, [Change(instance, "remove") for instance in running], [Wave(stop)])


def is_anything_new(plan: Plan, instances: Sequence[InstanceSpec], state: DeploymentState, options: Options) -> bool:
    """Whether the hosts are worth checking. This is asked before the preparation, so its settings are left out."""
    if state.record is None or state.record["inventory"] != inventory_text(plan):
        return True
    only = _with_front(options.only, instances)
    changes = compare(instances, state.processes, ignore=("identity", "container"))
    return any(change.action != "remove" and _is_chosen(change.subject, only) for change in changes)


def _with_front(only: Collection[str], instances: Sequence[InstanceSpec]) -> set[str]:
    """To --only, a gateway and its proxy are one."""
    front = {one.specs[0]["role"] for one in instances if one.kind == "gateway" or one.is_behind_gateway}
    return set(only) | front if front & set(only) else set(only)


def _is_chosen(instance: str, only: Collection[str]) -> bool:
    return not only or instance.rpartition(".")[0] in only


def _require_safe_to_hold_back(held_back: list[Change], decided: ChangeSet, instances: Sequence[InstanceSpec]) -> None:
    switches = any(wave.switches for wave in decided.waves)  # then the old proxy gets a new list
    removed = [change.subject for change in decided.changes if change.action == "remove" and not switches]
    proxies = {instance.id: instance.specs[0]["role"] for instance in instances if instance.kind == "proxy"}
    for change in held_back:
        if change.action == "restart" and change.subject in proxies and removed:
            proxy = proxies[change.subject]
            raise Refused(f"{proxy} would go on sending requests to {removed[0]}", fix=f"Add --only {proxy}.")
        if change.action == "start" and any(change.subject in instance.after for instance in decided.starting):
            raise Failed(f"{change.subject} must be ready first, and is not running", fix="Leave out --only.")
