"""The change set of a deployment that has a gateway. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from fleet.errors import Refused
from fleet.lifecycle.changes import Change, ChangeSet, Undo
from fleet.lifecycle.compare import outdated, proxies_behind_gateway
from fleet.lifecycle.differences import differences
from fleet.lifecycle.endings import how_long_ago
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
    front = ids(instance for instance in wanted if instance.kind == "gateway" or "behind" in instance.specs[0])
    front_runs = service.proxy is not None and service.proxy.id in service.ready
    return bool(front) and (front_runs or not front & set(leave))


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
    of_proxy = list(_proxy_changes(goal, state, service, restart_proxy))
    writer, undo = Waves(goal, service, state.processes, unchecked), None

    if not service.is_up:
        outage, waves = outages.for_a_new_gateway(state), writer.all_at_once(must_close=False)
    elif outage := outages.despite_spares(goal, service, state.processes):
        waves = writer.all_at_once(must_close=True)
    elif first := first_wave(goal, service, state.processes):
        waves, undo = writer.rolling(first, renews_proxy=bool(of_proxy)), _undo(wanted, leave, state, service)
    else:
        outage, waves = outages.for_lack_of_spares(goal, service), writer.all_at_once(must_close=True)

    proxies = proxies_behind_gateway(wanted, state.processes)
    in_use = state.routed_proxy if service.proxy else None
    unused = [proxy for proxy in proxies if proxy.needs_stopping and proxy is not in_use]
    of_proxy += [Change(one.instance, "remove", ("the gateway does not use it",)) for one in unused if one.alive]
    return ChangeSet(state, [*changes, *of_proxy], waves, outage=outage, undo=undo, unused_proxies=unused)


def _proxy_changes(goal: Goal, state: DeploymentState, service: Service, restart: bool) -> Iterator[Change]:
    """Only for reasons of its own. That it is replaced along with a back end goes without saying."""
    routed = state.routed_proxy
    if not goal.can_serve(goal.back_ends):
        if routed:
            yield Change(routed.instance, "remove", ("too few of its back ends run",))
    elif routed is None or routed.spec is None:
        yield Change(goal.proxy.id, "start", ("the gateway has no proxy",))
    elif routed.state != "ready":
        yield Change(routed.instance, "restart", (routed.why or how_long_ago(routed.ending),))
    else:
        wanted, listed = ids(goal.back_ends) - goal.changing, set(service.listed) - goal.changing
        reasons = list(differences(routed.spec, goal.proxy.specs[0]))
        reasons += [f"it sends no requests to {instance}" for instance in sorted(wanted - listed)]
        reasons += [f"it sends requests to {instance}, which is down" for instance in sorted(listed - wanted)]
        if reasons or restart:
            yield Change(routed.instance, "restart", tuple(reasons))


def _require_safe_to_leave(goal: Goal, wanted: Sequence[InstanceSpec], service: Service) -> None:
    """What is left alone goes on serving, so it must be able to work with what is not."""
    fix = "Change them together: run `fleet up` without --only."
    if service.is_up and not goal.can_serve(goal.back_ends):
        missing = goal.kinds - {instance.kind for instance in goal.back_ends}
        raise Refused(f"no {min(missing)} instance would serve", fix=fix)
    settings = {instance.id: instance.specs[0]["settings"] for instance in wanted}
    joining = [one for one in goal.engines if one.id in goal.changing or one.id not in service.listed]
    for old in goal.left_alone:
        for new in joining:
            if {old.kind, new.kind} != {"prefill", "decode"} or old.id not in settings:
                continue
            runs, should, peer = old.specs[0]["settings"], settings[old.id], settings[new.id]
            if any(runs[key] != should[key] == peer[key] for key in _SHARED):
                problem = f"the new {new.id} would exchange KV cache with the old {old.id}, across a change to both"
                raise Refused(problem, fix=fix)


def _undo(
    wanted: Sequence[InstanceSpec], leave: Collection[str], state: DeploymentState, service: Service
) -> Undo | None:
    """None where instances only start again as they were."""
    adds = any(one.id not in service.stored and one.id not in leave for one in wanted if one.kind != "proxy")
    if not (state.record and service.proxy and (adds or outdated(wanted, state))):
        return None
    running = {process.instance for process in state.processes if process.alive}
    others = [one for one in service.stored.values() if one.kind in ("helper", "gateway") and one.id in running]
    serving = [service.stored[instance] for instance in service.serving]
    return Undo([*others, *serving, service.proxy], state.record, frozenset(leave))
