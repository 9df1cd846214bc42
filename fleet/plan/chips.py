"""Which chips each process gets. None is given twice."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from fleet.errors import FleetError, Refused
from fleet.inventory.fields import MAX_CHIPS
from fleet.plan.instances import PlacedInstance, Rank
from fleet.plan.roles import RoleView
from fleet.text import ranges

Chips = Mapping[str, Sequence[int]]


class _Demand(NamedTuple):
    instance: PlacedInstance
    rank: Rank
    allowed: Sequence[int]  # the chips that it may be given


def listed(text: str | None) -> tuple[int, ...]:
    """The chips in the value of one of Hardware.visible, if it is a plain list."""
    if not text or not re.fullmatch(r" *[0-9]{1,4}( *, *[0-9]{1,4})*,? *", text):
        return ()
    return tuple(dict.fromkeys(map(int, re.findall(r"[0-9]+", text))))


def wanted(role: RoleView, host: str) -> tuple[int, ...] | Literal["free"] | None:
    """The chips that a role may use, from `devices` or from the vendor's variable under `env`."""
    said = list(role.layers("devices", host))
    for path, env in role.layers("env", host):
        said += [(path, chips) for name in role.hardware(host).visible if (chips := listed(env.get(name)))]
    # The order is top level, host, role, per_host, and the last wins. Within one layer, `devices` wins over `env`.
    said.sort(key=lambda item: (len(item[0]), item[0][0] == "roles", item[0][-1] == "devices"))
    return said[-1][1] if said else None


def capacity(role: RoleView, host: str) -> int:
    chips = wanted(role, host)
    return len(chips) if isinstance(chips, tuple) else role.hardware(host).chips or MAX_CHIPS


def own_devices(role: RoleView, host: str) -> int:
    """How many chips a role that is no engine takes: those that it lists itself."""
    chips = role.per_host(host).devices or role.own.devices
    if chips == "free":
        raise role.error("free needs to know how many", "Add tp: N to the role.", "devices")
    return len(chips or ())


def assign(instances: Sequence[PlacedInstance], free: Chips, held: Chips) -> None:
    """Fills in each rank's devices. A process keeps the chips that it holds, where they still fit."""
    by_host: dict[str, list[_Demand]] = {}
    for instance in instances:
        for rank in instance.ranks:
            if rank.chips and instance.role.hardware(rank.host).visible:
                allowed = _allowed(instance.role, rank.host, free)
                by_host.setdefault(rank.host, []).append(_Demand(instance, rank, allowed))
    for host, demands in by_host.items():
        # Processes with the least choice go first. After that, every role's first instance comes before any second.
        demands.sort(key=lambda demand: (len(demand.allowed), demand.instance.nth))
        if not (_hand_out(demands, held) or _hand_out(demands, {})):
            raise _too_few(host, demands, free)


def _allowed(role: RoleView, host: str, free: Chips) -> Sequence[int]:
    chips = wanted(role, host)
    if chips == "free" and host in free:
        return sorted(set(free[host]))
    return chips if isinstance(chips, tuple) else range(capacity(role, host))


def _hand_out(demands: list[_Demand], held: Chips) -> bool:
    taken: set[int] = set()
    for instance, rank, allowed in demands:
        kept = tuple(held.get(f"{instance.id}.{rank.number}", ()))
        rank.devices = kept if len(kept) == rank.chips and set(kept) <= set(allowed) - taken else ()
        taken.update(rank.devices)
    for _, rank, allowed in demands:
        rank.devices = rank.devices or tuple(sorted([chip for chip in allowed if chip not in taken][: rank.chips]))
        taken.update(rank.devices)
    return all(len(rank.devices) == rank.chips for _, rank, _ in demands)


def _too_few(host: str, demands: list[_Demand], free: Chips) -> FleetError:
    role, allowed = next(
        (instance.role, set(chips)) for instance, rank, chips in demands if len(rank.devices) < rank.chips
    )
    rivals: Counter[str] = Counter()
    for instance, rank, _ in demands:
        if instance.role is role:
            rivals[instance.id] += rank.chips
        elif taken := allowed & set(rank.devices):
            rivals[instance.id] += len(taken)
    need = " + ".join(f"{chips} ({name})" for name, chips in rivals.items()) + f" = {sum(rivals.values())} chips"
    if wanted(role, host) == "free" and host in free:
        problem = f"{host}: needs {need}, but {len(allowed)} are free ({ranges(sorted(allowed)) or 'none'})"
        return Refused(problem, fix="Wait for the other jobs to end, or use another host.")
    sizes = "; ".join(
        dict.fromkeys(
            f"{instance.role.name}: {instance.sizes}" for instance, _, _ in demands if instance.role.is_engine
        )
    )
    problem = f"{host} needs {need}, but has {len(allowed)} ({ranges(sorted(allowed))})"
    return role.error(
        problem, "Lower the sizes or instances, or give the roles other hosts or devices.", evidence=sizes
    )
