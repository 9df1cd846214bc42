"""When requests will fail during a change, and what would avoid it. Pure."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fleet.lifecycle.changes import Outage
from fleet.lifecycle.rolling.goal import Goal
from fleet.lifecycle.rolling.service import Service
from fleet.lifecycle.rolling.slots import in_slot
from fleet.lifecycle.rolling.split import in_the_way
from fleet.lifecycle.state import DeploymentState, ObservedProcess
from fleet.plan.roles import POOL
from fleet.records import role_of

_ALONE = "If nothing else changes with it, no weights are loaded meanwhile."


def without_gateway(state: DeploymentState, stopping: Collection[str]) -> Outage | None:
    """`stopping` has the instances that restart or go. A helper counts only if it is a KV pool's master."""
    hit = [
        process.instance
        for process in state.processes
        if process.state == "ready" and process.instance in stopping and _carries_requests(process)
    ]
    if not (hit and _answers(state)):
        return None
    reason = f"requests to {', '.join(dict.fromkeys(hit))} fail during the change"
    return Outage(reason, "With `gateway: true` and two instances of each role, fleet changes them in turn.")


def for_an_unknown_front(state: DeploymentState, front: Collection[str]) -> Outage | None:
    """Requests may be flowing through a proxy or gateway that cannot take part in a switch. `front` has their roles."""
    running = [one for one in state.processes if one.alive and (one.kind == "proxy" or role_of(one.id) in front)]
    if damaged := [process.instance for process in running if process.spec is None]:
        return Outage(f"the record of {damaged[0]} is damaged, so it restarts", _ALONE)
    is_bare = any(one.spec and one.kind == "proxy" and "behind" not in one.spec for one in running)
    return Outage("the gateway takes over the proxy's port", _ALONE) if is_bare and _answers(state) else None


def despite_spares(goal: Goal, service: Service, processes: Sequence[ObservedProcess]) -> Outage | None:
    """What rules out two waves, however many instances there are."""
    assert service.proxy
    has_moved = goal.gateway.specs[0]["host"] != service.proxy.specs[0]["host"]
    if has_moved or (service.is_routed and goal.gateway.id in goal.changing):
        return Outage("the gateway itself restarts", _ALONE)
    if helpers := goal.needed & goal.changing & service.ready:
        return Outage(f"{min(helpers)} restarts, and the servers need it", "Choose a quiet time.")
    starting = goal.starting([*goal.helpers, *goal.engines])
    if any(instance.installs_live for instance in starting):
        reason = "the forks are installed into the environment that the servers run from"
        return Outage(reason, "With an `image`, old and new code can run side by side.")
    front = {goal.gateway.id, service.proxy.id}
    needs = [(instance, front) for instance in starting]
    needs.append((in_slot(goal.proxy, service.free_slot, ()), front | set(service.serving)))
    for instance, must_stay in needs:
        if holders := (in_the_way(instance, processes) & must_stay):
            return Outage(f"{instance.id} needs a port that {min(holders)} has now", "Give it another port.")
    return None


def for_lack_of_spares(goal: Goal, service: Service) -> Outage:
    alone = [one for one in service.serving if one in goal.changing and not service.can_do_without([one])]
    if alone:
        reason = f"no other instance can serve in place of {', '.join(alone)}"
        return Outage(reason, "To avoid it, add an instance of each on other chips.")
    reason = "the new instances need the names, chips or ports of all those that serve now"
    return Outage(reason, "To avoid it, move one instance at a time.")


def _carries_requests(process: ObservedProcess) -> bool:
    return process.kind != "helper" or (process.spec is not None and process.spec["role"] == POOL)


def _answers(state: DeploymentState) -> bool:
    """Whether some process of each kind is ready. A service that is down already has no outage to come."""
    if state.record is None or state.record["down"]:
        return False
    ready = {process.kind for process in state.processes if process.state == "ready"}
    return {process["kind"] for process in state.record["processes"]} - {"helper"} <= ready
