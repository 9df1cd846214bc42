"""Inventory to Plan: place the instances, hand out chips and ports, write the command lines, order the start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fleet.errors import suggest
from fleet.inventory import Inventory
from fleet.inventory.values import as_json
from fleet.plan import chips
from fleet.plan.engines import ENGINES, transfer
from fleet.plan.engines.base import Site
from fleet.plan.engines.proxies import BACK_ENDS
from fleet.plan.model import Instance, Plan, Process
from fleet.plan.ports import Ports
from fleet.plan.process import make_process
from fleet.plan.roles import RoleView, roles_of
from fleet.plan.topology import units_of

# Flags that decide what a block of KV looks like.
_KV_LAYOUT = ("dtype", "kv-cache-dtype", "block-size", "page-size", "quantization")


def make_plan(inventory: Inventory, free: chips.Chips | None = None, held: chips.Chips | None = None) -> Plan:
    """`free` has each host's usable chips, for `devices: free`; `held` has each running process's, by its id."""
    roles = _in_starting_order(roles_of(inventory))
    units = [unit for role in roles for unit in units_of(role)]
    chips.assign(units, free or {}, held or {})
    site = Site(units, Ports((unit, wish) for unit in units for wish in ENGINES[unit.role.program].wishes(unit, units)))
    shared = _shared(site)
    waits = {role.name: _waits_for(role, roles) for role in roles}
    instances = tuple(
        Instance(
            unit.id,
            unit.role.name,
            tuple(make_process(site, unit, rank) for rank in unit.ranks),
            after=tuple(other.id for other in units if other.role.name in waits[unit.role.name]),
            retries=unit.role.own.retries,
            shared=shared if unit.role.kind in ("prefill", "decode") else {},
        )
        for unit in units
    )
    processes = [process for instance in instances for process in instance.processes]
    front = next((one for kind in ("proxy", "serve") for one in processes if one.kind == kind and one.port), None)
    return Plan(inventory.name, inventory, instances, front, _model_name(processes))


def wants_free(inventory: Inventory) -> list[str]:
    """The hosts whose idle chips `make_plan` needs to be told."""
    hosts = {host for role in roles_of(inventory) for host in role.hosts if _picks_free(role, host)}
    return [host for host in inventory.hosts if host in hosts]


def _picks_free(role: RoleView, host: str) -> bool:
    takes_chips = (role.is_engine or role.own.tp) and role.hardware(host).visible
    return bool(takes_chips) and chips.wanted(role, host) == "free"


def _waits_for(role: RoleView, roles: Sequence[RoleView]) -> list[str]:
    names = [other.name for other in roles]
    for name in role.own.after:
        if name not in names:
            raise role.error(f"there is no role '{name}'", suggest(name, names), "after")
    behind = [other.name for other in roles if role.kind == "proxy" and other.kind in BACK_ENDS]
    pool = [other.name for other in roles if role.pool and other.program == "pool"]
    return [*role.own.after, *behind, *pool]


def _in_starting_order(roles: Sequence[RoleView]) -> list[RoleView]:
    waits = {role.name: _waits_for(role, roles) for role in roles}
    ordered: dict[str, RoleView] = {}
    while left := [role for role in roles if role.name not in ordered]:
        ready = next((role for role in left if all(name in ordered for name in waits[role.name])), None)
        if ready is None:
            chain = [left[0].name]
            while chain[-1] not in chain[:-1]:
                chain.append(next(name for name in waits[chain[-1]] if name not in ordered))
            circle = chain[chain.index(chain[-1]) :]
            culprit = next(role for role in left if role.name in circle and role.own.after)
            raise culprit.error(f"waits in a circle: {' after '.join(circle)}", "Remove one of these.", "after")
        ordered[ready.name] = ready
    return list(ordered.values())


def _shared(site: Site) -> dict[str, Any]:
    """What prefill and decode must agree on. Both carry all of it, so a change to either restarts both."""
    shared: dict[str, dict[str, Any]] = {}
    for unit in site.of_kind("prefill", "decode"):
        role = unit.role
        if role.is_engine and role.model and unit.number == 0:
            args = role.args(unit.head.host)
            terms = {
                "model": role.model.path,
                "connector": transfer.connector(role, site.units),
                **{size: getattr(unit.sizes, size) for size in ("tp", "dp", "pp", "pcp")},
                **{flag: args[flag] for flag in _KV_LAYOUT if args.get(flag) is not None},
            }
            shared.setdefault(role.kind, {})[as_json(terms)] = terms
    distinct = {kind: [terms for _, terms in sorted(found.items())] for kind, found in shared.items()}
    return {kind: found[0] if len(found) == 1 else found for kind, found in distinct.items()}


def _model_name(processes: Sequence[Process]) -> str | None:
    for kind in ("serve", "decode", "prefill", "proxy"):
        for process in processes:
            if process.kind == kind and process.model:
                name = process.args.get("served-model-name") or process.model.name or process.model.path
                return str(name[0] if isinstance(name, list) else name)
    return None
