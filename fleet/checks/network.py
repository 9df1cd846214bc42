"""The network between the hosts themselves: addresses, NICs and routes."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fleet.checks.finding import Finding, found
from fleet.facts import HostFacts
from fleet.plan.engines import command_line_of
from fleet.plan.hardware import HARDWARE
from fleet.plan.model import Plan


def peers_of(plan: Plan, host: str) -> dict[str, int]:
    """The addresses that a host's processes will dial, each with a port that is used there."""
    wanted = [i.processes[0] for i in plan.instances if any(process.host == host for process in i.processes)]
    kinds = {process.kind for process in plan.on(host)}
    for process in plan.processes:
        behind_our_proxy = "proxy" in kinds and process.port and process.kind not in ("helper", "gateway")
        exchanges_kv = process.kind in ("prefill", "decode") and {"prefill", "decode"} <= kinds | {process.kind}
        if behind_our_proxy or exchanges_kv:
            wanted.append(process)
    own = plan.inventory.hosts[host].address
    return {p.address: p.port or min(p.ports) for p in reversed(wanted) if p.address != own and (p.port or p.ports)}


def check_nics(plan: Plan, host: str, facts: HostFacts) -> Iterator[Finding]:
    address = plan.inventory.hosts[host].address
    listed = "; ".join(
        f"{name} {' '.join(nic['addresses'][:1])}" for name, nic in facts.nics.items() if nic["addresses"]
    )
    if facts.has_address is False:
        fix = "Set `address` to one of those; if SSH needs the other one, put that in `ssh.host`."
        certain = any(
            "$FLEET_NIC" in p.env.values() or command_line_of(p).flags.get("host") == address for p in plan.on(host)
        )
        yield found("address", f"{address} is not an address of this host", listed, fix, certain=certain)
    for process in plan.on(host):
        hardware = HARDWARE[process.hardware]
        for variable in (*hardware.gloo_variables[:1], *hardware.collective_variables):
            value = process.env.get(variable) or ""
            by_prefix = variable in hardware.collective_variables
            if value and "$" not in value and (problem := _nic_problem(value, by_prefix, address, facts)):
                fix = "Remove `nic` and the variable, so that fleet looks the NIC up from the address; or correct it."
                message, certain = problem
                yield found("nic", message, listed, fix, certain=certain)
    for peer, why in facts.unreached.items():
        name = next(process.host for process in plan.processes if process.address == peer)
        evidence = f"connecting to {peer} port {peers_of(plan, host)[peer]}: {why}"
        fix = "Check both hosts' `address`, the route, and the firewall."
        yield found(
            "unreachable", f"cannot reach {name}", evidence, fix, certain="unreachable" in why or "route" in why
        )


def _nic_problem(value: str, by_prefix: bool, address: str, facts: HostFacts) -> tuple[str, bool] | None:
    """What is wrong, and whether it is certain. HCCL and NCCL take prefixes of names; Gloo takes exact names."""
    if by_prefix and value.startswith("^"):  # this means "all but"
        return None
    for name in value.lstrip("=").split(","):
        nics = [nic for each, nic in facts.nics.items() if each == name or (by_prefix and each.startswith(name))]
        if not nics:
            return f"there is no NIC {name}", True
        if not any(nic["up"] and nic["addresses"] for nic in nics):
            return f"the NIC {name} is down or has no address", not by_prefix
        if name == "lo" and re.fullmatch(r"(?!127\.)[\d.]+", address):
            return "the NIC is the loopback, which other hosts cannot reach", False
    return None
