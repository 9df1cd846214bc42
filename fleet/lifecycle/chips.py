"""Which chips other jobs are on, so that nothing is started onto them unawares."""

from __future__ import annotations

from collections.abc import Iterable

from fleet.facts import Chip, idle_ids
from fleet.lifecycle.state import DeploymentState
from fleet.plan.hardware import HARDWARE
from fleet.plan.hardware.base import Smi
from fleet.remote.checks import inspect_host
from fleet.remote.types import ProcessSpec
from fleet.ssh import Link, Pool


def listed_chips(link: Link, smi: Smi) -> list[Chip] | None:
    """The chips that the hardware's tool lists on a host; None where that cannot be told."""
    seen = link.call(inspect_host.npu_smi, queries=smi.queries, folders=smi.folders)
    return smi.parse(seen["npu_smi"] or "", seen["npu_map"])


def idle_chips(link: Link, hardware: str) -> list[int] | None:
    """The logical ids of a host's idle chips; None where that cannot be told."""
    smi = HARDWARE[hardware].smi
    return idle_ids(listed_chips(link, smi)) if smi else None


def busy_chips(pool: Pool, specs: Iterable[ProcessSpec]) -> dict[str, list[Chip]]:
    """Those of these processes' chips that are in use, by host. Where that cannot be told, none."""
    wanted: dict[str, set[int]] = {}
    tools: dict[str, Smi] = {}
    for spec in specs:
        if spec["devices"] and (smi := HARDWARE[spec["hardware"]].smi):
            tools[spec["host"]] = smi
            wanted.setdefault(spec["host"], set()).update(spec["devices"])

    def busy_on(host: str) -> list[Chip]:
        chips = listed_chips(pool.link(host), tools[host]) or []
        return [chip for chip in chips if chip.id in wanted[host] and not chip.idle]

    return pool.all(wanted, busy_on)


def held_by_others(pool: Pool, state: DeploymentState, specs: Iterable[ProcessSpec]) -> dict[str, set[int]]:
    """Those of these processes' chips that another job uses, by host."""

    def foreign(host: str, chip: Chip) -> bool:
        ours = [seen for seen in state.surveys[host]["processes"] if seen["alive"] and chip.id in seen["devices"]]
        return not ours or any(holder.pid not in ours[0]["pids"] for holder in chip.holders)

    busy = busy_chips(pool, specs)
    return {host: {chip.id for chip in chips if foreign(host, chip)} for host, chips in busy.items()}
