"""Who holds which chips and ports on a set of hosts."""

from __future__ import annotations

from fleet.deployment.results import ChipUsage
from fleet.errors import FleetError
from fleet.facts import parse_npu_smi
from fleet.lifecycle.chips import npu_smi
from fleet.ssh import Pool


def holdings(pool: Pool, hosts: list[str]) -> dict[str, list[ChipUsage] | FleetError]:
    return pool.each(hosts, lambda host: _on(pool, host))


def _on(pool: Pool, host: str) -> list[ChipUsage]:
    link = pool.link(host)
    claims = sorted(
        link.call("lifecycle.claims.held"), key=lambda claim: (claim["name"], claim["devices"], claim["process"])
    )
    found = [ChipUsage(host, c["devices"], c["ports"], c["name"], c["process"], c["owner"], c["age"]) for c in claims]
    claimed = {chip for holding in found for chip in holding.devices}
    strangers: dict[str, list[int]] = {}
    for chip in parse_npu_smi(*npu_smi(link)) or ():
        if not chip.idle and chip.id not in claimed:
            who = ", ".join(f"{holder.name} (pid {holder.pid})" for holder in chip.holders) or "memory in use"
            strangers.setdefault(who, []).append(chip.id)
    return found + [ChipUsage(host, chips, [], None, who, None, None) for who, chips in strangers.items()]
