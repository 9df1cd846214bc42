"""A plan as people and scripts see it."""

from __future__ import annotations

from typing import Any

from fleet.plan.model import Plan, Process
from fleet.text import ranges


def shown(process: Process) -> dict[str, Any]:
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
            serving = f"port {ports}" if ports else "follower" if here[0].rank else ""
            rows.append([title[0], host, f"chips {chips}" if chips else "", serving, title[1]])
            title = ["", ""]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(size) for cell, size in zip(row, widths, strict=True) if size).rstrip() for row in rows
    ]


def _described(process: Process) -> str:
    if process.engine not in ("vllm", "sglang"):
        return process.engine
    sizes = process.sizes
    parts = {"tp": sizes.tp, "dp": sizes.dp, "pp": sizes.pp, "pcp": sizes.pcp}
    return ", ".join([process.engine, *(f"{name} {size}" for name, size in parts.items() if size > 1)])
