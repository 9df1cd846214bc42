"""From roles to instances and ranks: which host runs what, on how many chips."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fleet.errors import BadInput
from fleet.inventory.fields import MAX_CHIPS
from fleet.plan.chips import capacity, own_devices
from fleet.plan.engines import ENGINES
from fleet.plan.engines.base import Engine
from fleet.plan.instances import Mode, PlacedInstance, Rank, Shares
from fleet.plan.model import BACK_ENDS, Sizes
from fleet.plan.roles import RoleView
from fleet.remote.types import ProcessRef

MAX_PROCESSES = 4096


def place_instances(role: RoleView) -> list[PlacedInstance]:
    engine = ENGINES[role.inventory.engine]
    sizes = _sizes(role, engine)
    mode = _mode(role, engine, sizes)
    groups = _host_groups(role, engine, sizes, mode)
    count = role.own.instances or len(groups)
    if count < len(groups):
        left = [host for hosts, _ in groups[count:] for host in hosts]
        problem = f"{count} instance(s) x {len(groups[0][0])} host(s) leaves {', '.join(left)} with nothing to run"
        fix = "Raise instances, spread an instance with hosts_per_instance, or take the role off those hosts."
        raise role.error(problem, fix, "instances", evidence=f"one instance is {sizes}")
    instances: list[PlacedInstance] = []
    on_host: Counter[str] = Counter()
    for number in range(count):
        hosts, shares = groups[number % len(groups)]
        ranks = _ranks(role, sizes, mode, list(zip(hosts, shares.chips, strict=True)))
        for rank in ranks:
            rank.nth = on_host[rank.host]
            on_host[rank.host] += 1
        if on_host.total() > MAX_PROCESSES:
            raise role.error(f"has more than the limit of {MAX_PROCESSES} processes", "Lower instances or dp.")
        instances.append(PlacedInstance(role, number, sizes, mode, ranks, shares.spans, nth=number // len(groups)))
    return instances


def keep_numbers(instances: list[PlacedInstance], launched: Sequence[ProcessRef]) -> list[PlacedInstance]:
    """Each of a role's instances keeps the number that it has on its host, so removing a host restarts no other."""
    role = instances[0].role
    if role.kind not in BACK_ENDS:
        return instances
    numbers: dict[str, list[int]] = {}
    for process in launched:
        if process["role"] == role.name and process["rank"] == 0:
            numbers.setdefault(process["host"], []).append(process["instance"])
    on_host = {host: iter(found) for host, found in numbers.items()}
    kept = [next(on_host.get(instance.head.host, iter(())), None) for instance in instances]
    unused = (number for number in itertools.count() if number not in kept)
    return [
        replace(instance, number=next(unused) if number is None else number)
        for instance, number in zip(instances, kept, strict=True)
    ]


def _sizes(role: RoleView, engine: Engine) -> Sizes:
    if not role.is_engine:
        return Sizes(role.own.tp or 1, role.own.dp or 1, role.own.pp or 1)
    by_host = {host: engine.sizes(role, host) for host in role.hosts}
    if len(set(by_host.values())) > 1:
        seen = "; ".join(f"{host}: {sizes}" for host, sizes in by_host.items())
        raise role.error("its hosts have different sizes", "Make it two roles of one kind.", "per_host", evidence=seen)
    sizes = by_host[role.hosts[0]]
    if sizes.dp_divides and sizes.tp % sizes.dp:
        problem = f"in {engine.title} dp divides tp, and tp {sizes.tp} / dp {sizes.dp} is not whole"
        raise role.error(problem, "Make tp, the total over all hosts, a multiple of dp.", "dp")
    if sizes.chips > MAX_CHIPS:
        raise role.error(f"{sizes} is past the limit of {MAX_CHIPS} for one instance", "Check the sizes.")
    return sizes


def _mode(role: RoleView, engine: Engine, sizes: Sizes) -> Mode:
    wanted = role.own.dp_mode or "internal"
    if wanted not in (engine.dp_modes if role.is_engine else ("internal",)):
        able = " and ".join(other.title for other in ENGINES.values() if wanted in other.dp_modes)
        raise role.error(f"applies only to {able}", "Remove it; instances makes separate servers.", "dp_mode")
    return engine.mode(role, sizes) if role.is_engine else "internal"


def _host_groups(role: RoleView, engine: Engine, sizes: Sizes, mode: Mode) -> list[tuple[Sequence[str], Shares]]:
    """The role's hosts, in order, cut into groups that hold one instance each."""
    told = role.own.hosts_per_instance or role.nodes
    if role.nodes and role.nodes != told:
        problem = f"says {told}, but args say {role.flags.nodes} {role.nodes}"
        raise role.error(problem, "Keep one of them.", "hosts_per_instance")
    groups: list[tuple[Sequence[str], Shares]] = []
    left = role.hosts
    while left:
        # Unless it is told how many, an instance takes the fewest hosts that will do.
        counts = [told] if told else range(1, len(left) + 1)
        splits = (_split(role, engine, sizes, mode, left[:count]) for count in counts if count <= len(left))
        shares = next(filter(None, splits), None)
        if shares is None:
            raise _does_not_fit(role, engine, sizes, left, told, len(groups))
        groups.append((left[: len(shares.chips)], shares))
        left = left[len(shares.chips) :]
    return groups


def _split(role: RoleView, engine: Engine, sizes: Sizes, mode: Mode, hosts: Sequence[str]) -> Shares | None:
    if role.is_engine:
        return engine.split(role, sizes, mode, hosts)
    if role.own.tp or role.own.dp or role.own.pp:
        return Shares([sizes.chips] * len(hosts))
    return Shares([own_devices(role, host) for host in hosts])


def _ranks(role: RoleView, sizes: Sizes, mode: Mode, shares: list[tuple[str, int]]) -> list[Rank]:
    if mode == "external":  # each copy of the model gets a process of its own
        shares = [(host, min(chips, sizes.group)) for host, chips in shares for _ in range(0, chips, sizes.group)]
    ranks: list[Rank] = []
    before = 0
    for number, (host, chips) in enumerate(shares):
        leads = number == 0 or (mode in ("external", "hybrid") and before % sizes.group == 0)
        follows = role.args(host).get(role.flags.follower) is True
        if follows and number == 0:
            fix = f"Remove {role.flags.follower}: followers get it unasked."
            raise role.error(f"its first rank cannot be {role.flags.follower}", fix, "args")
        ranks.append(Rank(number, host, chips, before, serves=(leads and not follows) or not role.is_engine))
        before += chips
    return ranks


def _does_not_fit(
    role: RoleView, engine: Engine, sizes: Sizes, left: Sequence[str], told: int | None, placed: int
) -> BadInput:
    hosts = left[:told]
    room = [capacity(role, host) for host in hosts]
    have = " + ".join(f"{chips} on {host}" for host, chips in zip(hosts, room, strict=True) if chips < MAX_CHIPS)
    if told and told > len(left):
        problem = f"an instance takes {told} hosts, and the role has {len(role.hosts)}, which leaves {len(left)} over"
        return role.error(problem, "Add hosts, or change hosts_per_instance.", "hosts_per_instance")
    if sizes.chips > sum(room):
        problem = f"needs {sizes}, but has {have}" + (f" = {sum(room)}" if len(hosts) > 1 else "")
        if placed:
            problem = f"after {placed} instance(s), {', '.join(left)} is left over: one more {problem}"
        return role.error(problem, "Change tp, dp or pp, or the role's hosts. For a larger host, list its devices.")
    flag = role.flags.local_copies
    local = [f"{flag} is {count} on {host}" for host in hosts if (count := role.number(flag, host))]
    evidence = "; ".join([f"{sizes.chips} / {len(hosts)} = {sizes.chips / len(hosts):g} chips a host", *local])
    fix = engine.split_rule(sizes)
    return role.error(f"{sizes} cannot be split over {have or ', '.join(hosts)}", fix, evidence=evidence)
