"""Inventory to Plan: place the instances, hand out chips and ports, write the command lines, order the start."""

from __future__ import annotations

from collections.abc import Sequence

from fleet.errors import suggest
from fleet.inventory import Inventory
from fleet.inventory.values import as_json
from fleet.plan import chips
from fleet.plan.engines import ENGINES, program_of
from fleet.plan.gateway import add_gateway, proxy_behind_gateway, slot_requests
from fleet.plan.instances import PlacedInstance
from fleet.plan.model import BACK_ENDS, Instance, Plan, Process
from fleet.plan.placement import Placement
from fleet.plan.ports import Ports
from fleet.plan.process import make_process
from fleet.plan.roles import RoleView, roles_of
from fleet.plan.topology import keep_numbers, place_instances
from fleet.remote.types import ProcessRef

# Flags that decide what a block of KV looks like.
_KV_LAYOUT = ("dtype", "kv-cache-dtype", "block-size", "page-size", "quantization")
_FRONTS = ("gateway", "proxy", "serve")  # clients talk to the first of these kinds that there is


def plan_around(inventory: Inventory, launched: Sequence[ProcessRef], free: chips.Chips | None = None) -> Plan:
    """A plan in which the instances that were launched keep their numbers and their chips, where they still fit."""
    return make_plan(inventory, free, {process["id"]: process["devices"] for process in launched}, launched)


def make_plan(
    inventory: Inventory,
    free: chips.Chips | None = None,
    held: chips.Chips | None = None,
    launched: Sequence[ProcessRef] = (),
) -> Plan:
    """`free` has each host's usable chips, for `devices: free`; `held` has each running process's, by its id."""
    roles = _in_starting_order(_roles(inventory))
    placed = [instance for role in roles for instance in keep_numbers(place_instances(role), launched)]
    chips.assign(placed, free or {}, held or {})
    behind = proxy_behind_gateway(inventory, placed)
    placement = Placement(placed, _ports(placed, behind))
    shared = _shared(placement)
    waits = {role.name: _waits_for(role, roles) for role in roles}
    instances = tuple(
        Instance(
            instance.id,
            instance.role.name,
            tuple(make_process(placement, instance, rank) for rank in instance.ranks),
            after=tuple(other.id for other in placed if other.role.name in waits[instance.role.name]),
            retries=instance.role.own.retries,
            shared=shared if instance.role.kind in ("prefill", "decode") else {},
        )
        for instance in placed
    )
    if behind:
        instances = tuple(add_gateway(instances, placement, behind))
    processes = [process for instance in instances for process in instance.processes]
    front = next((one for kind in _FRONTS for one in processes if one.kind == kind and one.port), None)
    return Plan(inventory.name, inventory, instances, front, _model_name(processes))


def _ports(placed: Sequence[PlacedInstance], behind_gateway: PlacedInstance | None) -> Ports:
    requests = []
    for instance in placed:
        own = list(program_of(instance, placed).port_requests(instance, placed))
        requests += [(instance, request) for request in (slot_requests(own) if instance is behind_gateway else own)]
    return Ports(requests)


def _roles(inventory: Inventory) -> list[RoleView]:
    return roles_of(inventory, ENGINES[inventory.engine].flags)


def wants_free(inventory: Inventory) -> list[str]:
    """The hosts for which `make_plan` needs a list of idle chips."""
    hosts = {host for role in _roles(inventory) for host in role.hosts if _picks_free(role, host)}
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


def _shared(placement: Placement) -> dict[str, object]:
    """What prefill and decode must agree on. Both carry all of it, so a change to either restarts both."""
    by_kind: dict[str, dict[str, object]] = {}
    for instance in placement.first_of_each_role:
        if instance.role.is_engine and instance.role.kind in ("prefill", "decode"):
            terms = _kv_terms(placement, instance)
            by_kind.setdefault(instance.role.kind, {})[as_json(terms)] = terms
    shared: dict[str, object] = {}
    for kind, by_text in by_kind.items():
        distinct = [by_text[text] for text in sorted(by_text)]
        shared[kind] = distinct[0] if len(distinct) == 1 else distinct
    return shared


def _kv_terms(placement: Placement, instance: PlacedInstance) -> dict[str, object]:
    role, sizes = instance.role, instance.sizes
    assert role.model is not None
    args, spellings = role.args(instance.head.host), role.spellings(instance.head.host)
    # Stored fingerprints lack a flag that was written short, such as -q. Adding it would restart those processes.
    layout = {flag: args[flag] for flag in _KV_LAYOUT if args.get(flag) is not None and spellings[flag] == flag}
    return {
        "model": role.model.path,
        "connector": ENGINES[role.inventory.engine].connector(role, placement.instances),
        "tp": sizes.tp,
        "dp": sizes.dp,
        "pp": sizes.pp,
        "pcp": sizes.pcp,
        **layout,
    }


def _model_name(processes: Sequence[Process]) -> str | None:
    for kind in ("serve", "decode", "prefill", "proxy"):
        for process in processes:
            if process.kind == kind and process.model:
                name = process.args.get("served-model-name") or process.model.name or process.model.path
                return str(name[0] if isinstance(name, list) else name)
    return None
