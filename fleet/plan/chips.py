"""Which chips each process gets. None is given twice."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from fleet.errors import FleetError, Refused
from fleet.inventory.fields import MAX_CHIPS
from fleet.plan.roles import RoleView
from fleet.text import ranges

if TYPE_CHECKING:
    from fleet.plan.topology import Rank, Unit

Chips = Mapping[str, Sequence[int]]


def listed(text: str | None) -> tuple[int, ...]:
    """The chips in a value such as ASCEND_RT_VISIBLE_DEVICES, if it is a plain list."""
    plain = text and re.fullmatch(r" *[0-9]{1,4}( *, *[0-9]{1,4})*,? *", text)
    return tuple(dict.fromkeys(map(int, re.findall(r"[0-9]+", text or "")))) if plain else ()


def wanted(role: RoleView, host: str) -> tuple[int, ...] | Literal["free"] | None:
    """The last word on a role's chips, from `devices` or from the vendor's variable under `env`."""
    said = list(role.layers("devices", host))
    for path, env in role.layers("env", host):
        said += [(path, chips) for name in role.hardware(host).visible if (chips := listed(env.get(name)))]
    # Top level, host, role, per_host; within one of them, `devices` wins.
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


def assign(units: Sequence[Unit], free: Chips, held: Chips) -> None:
    """Fills in each rank's devices. A process keeps the chips that it holds, where they still fit."""
    by_host: dict[str, list[tuple[Unit, Rank, Sequence[int]]]] = {}
    for unit in units:
        for rank in unit.ranks:
            if rank.chips and unit.role.hardware(rank.host).visible:
                by_host.setdefault(rank.host, []).append((unit, rank, _allowed(unit.role, rank.host, free)))
    for host, claims in by_host.items():
        # The pickiest first, then in rounds: a role's second instance comes after every role's first.
        claims.sort(key=lambda claim: (len(claim[2]), claim[0].nth))
        if not (_hand_out(claims, held) or _hand_out(claims, {})):
            raise _too_few(host, claims, free)


def _allowed(role: RoleView, host: str, free: Chips) -> Sequence[int]:
    chips = wanted(role, host)
    if chips == "free" and host in free:
        return sorted(set(free[host]))
    return chips if isinstance(chips, tuple) else range(capacity(role, host))


def _hand_out(claims: list[tuple[Unit, Rank, Sequence[int]]], held: Chips) -> bool:
    taken: set[int] = set()
    for unit, rank, allowed in claims:
        kept = tuple(held.get(f"{unit.id}.{rank.number}", ()))
        rank.devices = kept if len(kept) == rank.chips and set(kept) <= set(allowed) - taken else ()
        taken.update(rank.devices)
    for _, rank, allowed in claims:
        rank.devices = rank.devices or tuple(sorted([chip for chip in allowed if chip not in taken][: rank.chips]))
        taken.update(rank.devices)
    return all(len(rank.devices) == rank.chips for _, rank, _ in claims)


def _too_few(host: str, claims: list[tuple[Unit, Rank, Sequence[int]]], free: Chips) -> FleetError:
    role, allowed = next((unit.role, set(chips)) for unit, rank, chips in claims if len(rank.devices) < rank.chips)
    rivals: dict[str, int] = {}
    for unit, rank, _ in claims:
        if unit.role is role or allowed & set(rank.devices):
            rivals[unit.id] = rivals.get(unit.id, 0) + (
                rank.chips if unit.role is role else len(allowed & set(rank.devices))
            )
    need = " + ".join(f"{chips} ({name})" for name, chips in rivals.items()) + f" = {sum(rivals.values())} chips"
    if wanted(role, host) == "free" and host in free:
        problem = f"{host}: needs {need}, but {len(allowed)} are free ({ranges(sorted(allowed)) or 'none'})"
        return Refused(problem, fix="Wait for the other jobs to end, or use another host.")
    sizes = "; ".join(dict.fromkeys(f"{unit.role.name}: {unit.sizes}" for unit, _, _ in claims if unit.role.is_engine))
    problem = f"{host} needs {need}, but has {len(allowed)} ({ranges(sorted(allowed))})"
    return role.error(
        problem, "Lower the sizes or instances, or give the roles other hosts or devices.", evidence=sizes
    )
