"""A plan as people and scripts see it."""

from __future__ import annotations

from typing import TypedDict

from fleet.plan.engines import engine_of
from fleet.plan.model import Plan, Process
from fleet.text import ranges


class Shown(TypedDict):
    argv: list[str]
    env: dict[str, str]
    unset: list[str]


def shown(process: Process) -> Shown:
    """The JSON form. Variables are as typed, since `$NAME` expands on the host."""
    return {
        "argv": list(process.argv),
        "env": {name: value for name, value in process.env.items() if value is not None},
        "unset": [name for name, value in process.env.items() if value is None],
    }


def layout(plan: Plan) -> list[str]:
    """A line for each host of each instance: what runs there, on which chips and ports."""
    rows: list[list[str]] = []
    for instance in plan.instances:
        first = instance.processes[0]
        title = [instance.id, _described(first)]
        for host in dict.fromkeys(process.host for process in instance.processes):
            here = [process for process in instance.processes if process.host == host]
            chips = ranges(sorted(chip for process in here for chip in process.devices))
            ports = ranges([process.port for process in here if process.port])
            serving = "follower" if here[0].rank else ""
            if ports:
                serving = f"port {ports}"
            rows.append([title[0], host, f"chips {chips}" if chips else "", serving, title[1]])
            title = ["", ""]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(size) for cell, size in zip(row, widths, strict=True) if size).rstrip() for row in rows
    ]


def _described(process: Process) -> str:
    if engine_of(process) is None:
        return process.engine
    sizes = process.sizes
    parts = {"tp": sizes.tp, "dp": sizes.dp, "pp": sizes.pp, "pcp": sizes.pcp}
    return ", ".join([process.engine, *(f"{name} {size}" for name, size in parts.items() if size > 1)])
