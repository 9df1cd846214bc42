"""fleet ls: who holds which chips and ports on a set of hosts."""

from __future__ import annotations

from dataclasses import dataclass

from fleet.errors import FleetError
from fleet.lifecycle.chips import listed_chips
from fleet.plan.hardware import HARDWARE
from fleet.remote.lifecycle import claims
from fleet.ssh import Pool


@dataclass(frozen=True)
class ChipUsage:
    """Chips and ports that one process holds on a host. Without a deployment, fleet did not start it."""

    host: str
    devices: list[int]
    ports: list[int]
    deployment: str | None
    process: str
    owner: str | None
    uptime: float | None


@dataclass(frozen=True)
class Usage:
    hosts: list[str]  # all that were asked
    holdings: list[ChipUsage]
    unknown: dict[str, str]  # why, for each host that did not answer


def usage_on(pool: Pool, hosts: list[str]) -> dict[str, list[ChipUsage] | FleetError]:
    return pool.each(hosts, lambda host: _on(pool, host))


def _on(pool: Pool, host: str) -> list[ChipUsage]:
    link = pool.link(host)
    held = sorted(link.call(claims.held), key=lambda claim: (claim["name"], claim["devices"], claim["process"]))
    found = [ChipUsage(host, c["devices"], c["ports"], c["name"], c["process"], c["owner"], c["age"]) for c in held]
    claimed = {chip for holding in found for chip in holding.devices}
    strangers: dict[str, list[int]] = {}
    # Nothing says which hardware these hosts have, so every known tool is tried.
    tools = dict.fromkeys(hardware.smi for hardware in HARDWARE.values() if hardware.smi)
    for chip in [chip for smi in tools for chip in listed_chips(link, smi) or ()]:
        if not chip.idle and chip.id not in claimed:
            who = ", ".join(f"{holder.name} (pid {holder.pid})" for holder in chip.holders) or "memory in use"
            strangers.setdefault(who, []).append(chip.id)
    return found + [ChipUsage(host, chips, [], None, who, None, None) for who, chips in strangers.items()]
