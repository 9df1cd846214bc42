"""Which instances differ from what runs, and why. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from fleet.lifecycle.changes import Change
from fleet.lifecycle.differences import differences
from fleet.lifecycle.endings import how_long_ago
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState, ObservedProcess
from fleet.records import role_of


def compare(
    instances: Sequence[InstanceSpec], processes: Sequence[ObservedProcess], ignore: Collection[str] = ()
) -> list[Change]:
    """`ignore` names the settings to leave out. A proxy behind a gateway is left out too: rolling/ compares it."""
    proxies = proxies_behind_gateway(instances, processes)
    processes = [process for process in processes if process not in proxies]
    instances = [instance for instance in instances if not instance.is_behind_gateway]
    changes = []
    for instance in instances:
        ranks = [process for process in processes if process.instance == instance.id]
        reasons = tuple(dict.fromkeys(_reasons(instance, ranks, ignore)))
        if instance.awaits_install and not reasons:
            reasons = ("what it runs from has to be installed again",)
        if reasons:
            changes.append(Change(instance.id, "restart" if any(rank.alive for rank in ranks) else "start", reasons))
    wanted = {instance.id for instance in instances}
    gone = dict.fromkeys(process.instance for process in processes if process.alive and process.instance not in wanted)
    return changes + [Change(instance, "remove", ("no longer in the inventory",)) for instance in gone]


def compare_proxy(wanted: InstanceSpec, state: DeploymentState) -> list[Change]:
    """How a proxy that is wanted behind a gateway differs from the one in use, apart from its list of back ends."""
    proxy = state.routed_proxy
    if proxy is None:
        runs = any(process.alive for process in proxies_behind_gateway([wanted], state.processes))
        return [Change(wanted.id, "restart" if runs else "start", ("the gateway has no proxy",))]
    if proxy.spec is None or proxy.state != "ready":
        return [Change(wanted.id, "restart", (proxy.why or how_long_ago(proxy.ending),))]
    reasons = tuple(differences(proxy.spec, wanted.specs[0]))
    return [Change(wanted.id, "restart", reasons)] if reasons else []


def outdated(wanted: Sequence[InstanceSpec], state: DeploymentState) -> list[Change]:
    """The instances that run, but not as wanted. One that has only died or was never started is not among them."""
    specs = {spec["id"]: spec for instance in wanted for spec in instance.specs}
    proxies = proxies_behind_gateway(wanted, state.processes)
    if state.routed_proxy and state.routed_proxy in proxies:
        specs[state.routed_proxy.id] = next(spec for spec in specs.values() if "behind" in spec)
    changes = []
    for process in state.processes:
        if not (process.alive and process.spec) or (process in proxies and process is not state.routed_proxy):
            continue
        if process.id not in specs:
            changes.append(Change(process.instance, "remove", ("no longer in the inventory",)))
        elif reasons := tuple(differences(process.spec, specs[process.id])):
            changes.append(Change(process.instance, "restart", reasons))
    return changes


def proxies_behind_gateway(
    wanted: Sequence[InstanceSpec], processes: Sequence[ObservedProcess]
) -> list[ObservedProcess]:
    """Every proxy, in either slot or in none, if a gateway is wanted."""
    role = next((instance.specs[0]["role"] for instance in wanted if instance.is_behind_gateway), None)
    if role is None:
        return []
    return [process for process in processes if process.kind == "proxy" or role_of(process.id) == role]


def _reasons(instance: InstanceSpec, ranks: list[ObservedProcess], ignore: Collection[str]) -> Iterator[str]:
    unmatched = {(rank.id, rank.host): rank for rank in ranks}
    for spec in instance.specs:
        rank = unmatched.pop((spec["id"], spec["host"]), None)
        if rank is None:
            yield f"not running on {spec['host']}"
        elif rank.spec and rank.state in ("starting", "ready"):
            yield from differences(rank.spec, spec, ignore)
        else:
            yield f"{spec['label']} on {spec['host']}: {rank.why or how_long_ago(rank.ending)}"
    yield from (f"{rank.id} no longer belongs on {rank.host}" for rank in unmatched.values() if rank.alive)


def can_wait(instance: InstanceSpec, instances: Sequence[InstanceSpec], processes: Sequence[ObservedProcess]) -> bool:
    """Whether an outdated instance can serve until its turn to start. A proxy can, while the engines load weights."""
    running = [process for process in processes if process.instance == instance.id and process.alive]
    if not instance.after or instance.awaits_install or len(running) != 1:
        return False
    old = running[0]
    stays_in_place = [(spec["id"], spec["host"]) for spec in instance.specs] == [(old.id, old.host)]
    others = [spec for other in instances if other is not instance for spec in other.specs]
    blocks_a_port = any(spec["host"] == old.host and set(spec["ports"]) & set(old.ports) for spec in others)
    return stays_in_place and old.state == "ready" and not old.devices and not blocks_a_port
