"""The change set of a deployment that has a gateway. Pure."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

from fleet.errors import Refused
from fleet.lifecycle.changes import Change, ChangeSet, Undo
from fleet.lifecycle.compare import compare_proxy, outdated, proxies_behind_gateway
from fleet.lifecycle.rolling import outage as outages
from fleet.lifecycle.rolling.goal import Goal, ids
from fleet.lifecycle.rolling.service import Service
from fleet.lifecycle.rolling.split import first_wave
from fleet.lifecycle.rolling.waves import Waves
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState

# The settings in which prefill and decode change together: how KV cache is laid out, and the image and forks.
_SHARED: tuple[Literal["shared", "identity"], ...] = ("shared", "identity")


def may_switch(wanted: Sequence[InstanceSpec], service: Service, leave: Collection[str]) -> bool:
    """False without a gateway, and where it or the proxy is down and is to be left so."""
    front = ids(instance for instance in wanted if instance.kind == "gateway" or instance.is_behind_gateway)
    front_runs = service.proxy is not None and service.proxy.id in service.ready
    return len(front) == 2 and (front_runs or not front & set(leave))


def decide_rolling(
    wanted: Sequence[InstanceSpec],
    changes: Sequence[Change],
    leave: Collection[str],
    state: DeploymentState,
    service: Service,
    unchecked: bool,
    restart_proxy: bool = False,
) -> ChangeSet:
    """`changes` are those of every instance but the proxy."""
    goal = Goal.of(wanted, changes, leave, service)
    _require_safe_to_leave(goal, wanted, service)
    of_proxy = _proxy_changes(goal, state, service, restart_proxy)
    outage = outages.for_an_unknown_front(state, [one.specs[0]["role"] for one in (goal.gateway, goal.proxy)])

    # If only the gateway or the proxy is down, the old servers can be serving again at once.
    former, first, undo = service.as_it_was(state), None, None
    if service.is_up or (former.has_its_servers and goal.changing & set(former.serving)):
        obstacle = outages.despite_spares(goal, former, state.processes)
        first = None if obstacle else first_wave(goal, former, state.processes)
        if service.is_up and not first:
            outage = obstacle or outages.for_lack_of_spares(goal, service)
    if first:
        service, undo = former, _undo(goal, wanted, leave, state, former)
        waves = Waves(goal, service, state.processes, unchecked).rolling(first, renews_proxy=bool(of_proxy))
    else:
        waves = Waves(goal, service, state.processes, unchecked).all_at_once(must_close=service.is_up)

    in_use = service.proxy.id if service.proxy else None
    unused = [
        one for one in proxies_behind_gateway(wanted, state.processes) if one.needs_stopping and one.instance != in_use
    ]
    if not of_proxy:
        of_proxy = [Change(one.instance, "remove", ("the gateway does not use it",)) for one in unused if one.alive]
    return ChangeSet(state, [*changes, *of_proxy], waves, outage=outage, undo=undo, unused_proxies=unused)


def _proxy_changes(goal: Goal, state: DeploymentState, service: Service, restart: bool) -> list[Change]:
    """Only for reasons of its own. That it is replaced along with a back end goes without saying."""
    name = state.routed_proxy.instance if state.routed_proxy else goal.proxy.id
    if not goal.can_serve(goal.back_ends):
        return [Change(name, "remove", ("too few of its back ends run",))] if state.routed_proxy else []
    if changes := compare_proxy(goal.proxy, state):
        return [replace(change, subject=name) for change in changes]
    wanted, listed = ids(goal.back_ends) - goal.changing, set(service.listed) - goal.changing
    reasons = [f"it sends no requests to {instance}" for instance in sorted(wanted - listed)]
    reasons += [f"it sends requests to {instance}, which is down" for instance in sorted(listed - wanted)]
    return [Change(name, "restart", tuple(reasons))] if reasons or restart else []


def _require_safe_to_leave(goal: Goal, wanted: Sequence[InstanceSpec], service: Service) -> None:
    """What is left alone goes on serving, so it must be able to work with what is not."""
    fix = "Change all roles together, with a plain `fleet up`."
    if service.is_up and not goal.can_serve(goal.back_ends):
        missing = goal.kinds - {instance.kind for instance in goal.back_ends}
        raise Refused(f"no {min(missing)} instance would serve", fix=fix)
    by_id = {instance.id: instance for instance in wanted}
    joining = [one for one in goal.engines if one.id in goal.changing or one.id not in service.listed]
    for old, new in itertools.product(goal.left_alone, joining):
        if {old.kind, new.kind} == {"prefill", "decode"} and _lags_behind(old, by_id.get(old.id, new), new):
            problem = f"the new {new.id} would exchange KV cache with the old {old.id}, across a change to both"
            raise Refused(problem, fix=fix)


def _lags_behind(running: InstanceSpec, as_wanted: InstanceSpec, peer: InstanceSpec) -> bool:
    """Whether it lacks a setting that it is meant to have in common with its peer."""
    has, should_have, peers = (instance.specs[0]["settings"] for instance in (running, as_wanted, peer))
    return any(should_have[key] == peers[key] and has[key] != peers[key] for key in _SHARED)


def _undo(
    goal: Goal, wanted: Sequence[InstanceSpec], leave: Collection[str], state: DeploymentState, service: Service
) -> Undo | None:
    """None where instances only start again as they were."""
    adds = any(one.id not in service.stored and one.id not in leave for one in wanted if one.kind != "proxy")
    if not (state.record and service.proxy and (adds or outdated(wanted, state))):
        return None
    running = {process.instance for process in state.processes if process.alive}
    helpers = [one for one in service.stored.values() if one.kind == "helper" and one.id in running]
    serving = [service.stored[instance] for instance in service.serving]
    return Undo([*helpers, *serving, service.proxy, goal.gateway], state.record, frozenset(leave))
