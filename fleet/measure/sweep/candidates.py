"""From --try and --splits to the trials of a sweep."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence

from fleet.errors import BadInput
from fleet.inventory import Inventory, parse_inventory
from fleet.measure.results import Part
from fleet.measure.sweep.state import Split, Trial
from fleet.plan import make_plan
from fleet.plan.model import Instance, Plan

MAX_COMBINATIONS = 1024
SIDES: tuple[Part, Part] = ("prefill", "decode")
_EXAMPLE = "Write it as roles.decode.args.max-num-seqs=32,64,128."
_TOKENS = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|.""", re.DOTALL)

Axis = list[str]  # KEY=A, KEY=B and so on


def inventory_with(text: str, settings: Sequence[str]) -> Inventory:
    try:
        return parse_inventory(text, "the inventory", settings)
    except BadInput as error:
        raise BadInput(error.message.replace("--set", "--try", 1), evidence=error.evidence, fix=error.fix) from None


def trials_of(text: str, tries: Sequence[str], splits: bool) -> list[Trial]:
    """The sides are measured apart where that saves loads. `text` is the inventory."""
    axes = _axes(text, tries)
    if not (axes or splits):
        raise BadInput("there is nothing to try", fix=f"Add --splits, or --try KEY=A,B. {_EXAMPLE}")
    base = make_plan(inventory_with(text, []))
    if splits and any(len(_roles(base, side)) != 1 for side in SIDES):
        raise BadInput("--splits needs one prefill role and one decode role", fix="Leave it out.")
    by_part: dict[Part, list[Axis]] = {"service": [], "prefill": [], "decode": []}
    for axis in axes:
        by_part[_part_changed_by(text, base, axis)].append(_as_written_first(text, base, axis))
    if not (splits or all(len(_combinations(by_part[side])) > 1 for side in SIDES)):
        every_axis = [axis for found in by_part.values() for axis in found]
        return [Trial("service", settings) for settings in _combinations(every_axis)]
    return [
        Trial(side, shared, own)
        for shared in _combinations(by_part["service"])
        for side in SIDES
        for own in _combinations(by_part[side])
    ]


def splits_of(text: str, shared: list[str]) -> list[Split]:
    """The other ways to share out what prefill and decode have now. None takes a host or a chip more."""
    base = _plan(text, shared)
    if base is None:
        return []
    now = [len(_instances(base, side)) for side in SIDES]
    splits = []
    for own in _ways_to_split(base):
        plan = _plan(text, [*shared, *own])
        counts = [len(_instances(plan, side)) for side in SIDES] if plan else now
        if counts != now:
            splits.append(Split(shared, own, counts[0] / now[0], counts[1] / now[1]))
    return splits


def _axes(text: str, tries: Sequence[str]) -> list[Axis]:
    axes: dict[str, Axis] = {}
    for given in tries:
        key, _, listed = given.partition("=")
        values = _values(listed)
        if not all(values):
            raise BadInput(f"--try {given:.80}: a value is missing", fix=_EXAMPLE)
        if key in axes:
            raise BadInput(f"--try {key} is given twice", fix="Put all its values in one list.")
        if key.split(".")[0] in ("name", "workloads"):
            raise BadInput(f"--try {key}: a sweep measures one deployment under one workload", fix="Leave it out.")
        axes[key] = [f"{key}={value}" for value in dict.fromkeys(values)]
    if (count := math.prod(map(len, axes.values()))) > MAX_COMBINATIONS:
        raise BadInput(f"--try: {count} combinations are past the limit of {MAX_COMBINATIONS}", fix="Try fewer.")
    for setting in itertools.chain(*axes.values()):
        inventory_with(text, [setting])
    return list(axes.values())


def _values(listed: str) -> list[str]:
    """A comma inside brackets or quotes belongs to its value."""
    values, depth = [""], 0
    for token in _TOKENS.findall(listed):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]


def _combinations(axes: Sequence[Axis]) -> list[list[str]]:
    return [list(settings) for settings in itertools.product(*axes)]


def _plan(text: str, settings: Sequence[str]) -> Plan | None:
    try:
        return make_plan(inventory_with(text, settings))
    except BadInput:
        return None


def _instances(plan: Plan, side: str) -> list[Instance]:
    return [instance for instance in plan.instances if instance.processes[0].kind == side]


def _roles(plan: Plan, side: str) -> list[str]:
    return list(dict.fromkeys(instance.role for instance in _instances(plan, side)))


def _part_changed_by(text: str, base: Plan, axis: Axis) -> Part:
    """A key of one role can still restart both sides, as tp does."""
    plans = [plan for setting in axis if (plan := _plan(text, [setting]))]
    for side, other in (SIDES, SIDES[::-1]):
        is_its_key = any(axis[0].startswith(f"roles.{role}.") for role in _roles(base, side))
        untouched = _instances(base, other)
        if is_its_key and untouched and plans and all(_instances(plan, other) == untouched for plan in plans):
            return side
    return "service"


def _as_written_first(text: str, base: Plan, axis: Axis) -> Axis:
    """The value that the inventory has may be running already, and then costs no load."""
    return sorted(axis, key=lambda setting: getattr(_plan(text, [setting]), "instances", None) != base.instances)


def _ways_to_split(base: Plan) -> Iterator[list[str]]:
    roles = [_roles(base, side)[0] for side in SIDES]
    instances = [_instances(base, side) for side in SIDES]
    hosts = [base.inventory.hosts_in(role) for role in roles]
    if set(hosts[0]) & set(hosts[1]):  # they share hosts, so what moves is chips
        chips = [sum(len(process.devices) for process in side[0].processes) or 1 for side in instances]
        total = chips[0] * len(instances[0]) + chips[1] * len(instances[1])
        for prefills in range(1, (total - chips[1]) // chips[0] + 1):
            counts = prefills, (total - prefills * chips[0]) // chips[1]
            yield [f"roles.{role}.instances={count}" for role, count in zip(roles, counts, strict=True)]
        return
    both = [*hosts[0], *hosts[1]]
    for cut in range(1, len(both)):
        settings = []
        for role, now, had, gets in zip(roles, instances, hosts, (both[:cut], both[cut:]), strict=True):
            settings.append(f"roles.{role}.hosts={json.dumps(gets, separators=(',', ':'))}")
            if role in base.inventory.roles and base.inventory.roles[role].instances:
                settings.append(f"roles.{role}.instances={len(now) * len(gets) // len(had)}")
        yield settings
