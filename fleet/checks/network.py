"""Ports, NICs, and the two networks between hosts: theirs and their chips'."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fleet.checks.finding import Finding, found, spans
from fleet.checks.launch import Launch, number
from fleet.checks.npus import claim_in_the_way
from fleet.facts import HostFacts, hccn_value, npu_addresses
from fleet.plan.engines.base import WILDCARDS
from fleet.plan.model import Plan, Process


def linked_chips(plan: Plan) -> dict[str, list[int]]:
    """By host, the chips that talk to another host's over RoCE: in one instance, or from prefill to decode."""
    groups = [list(instance.processes) for instance in plan.instances]
    groups.append([process for process in plan.processes if process.kind in ("prefill", "decode")])
    chips: dict[str, set[int]] = {}
    for group in groups:
        members = [p for p in group if p.devices and p.hardware in ("ascend-a2", "ascend-a3")]
        for process in members if len({member.address for member in members}) > 1 else ():
            chips.setdefault(process.host, set()).update(process.devices)
    return {host: sorted(chips[host]) for host in plan.hosts if host in chips}


def ping_pairs(plan: Plan, facts: Mapping[str, HostFacts]) -> dict[str, list[dict[str, Any]]]:
    """Each linked chip pings its opposite number on the next host: a ring that tries every cable."""
    linked = {host: chips for host, chips in linked_chips(plan).items() if facts[host].hccn}
    pairs = {}
    for host, peer in zip(linked, [*linked][1:] + [*linked][:1], strict=True):
        addresses = npu_addresses(facts[peer])
        targets = [addresses[chip] for chip in linked[peer] if chip in addresses]
        if targets and peer != host:
            chips = enumerate(linked[host])
            pairs[host] = [{"chip": chip, "peer": peer, "address": targets[n % len(targets)]} for n, chip in chips]
    return pairs


def peers_of(plan: Plan, host: str) -> dict[str, int]:
    """The addresses that a host's processes will dial, each with a port that is used there."""
    wanted = [i.processes[0] for i in plan.instances if any(process.host == host for process in i.processes)]
    kinds = {process.kind for process in plan.on(host)}
    for process in plan.processes:
        if ("proxy" in kinds and process.port and process.kind != "helper") or (
            {"prefill", "decode"} <= kinds | {process.kind} and process.kind in ("prefill", "decode")
        ):
            wanted.append(process)
    own = plan.inventory.hosts[host].address
    return {p.address: p.port or min(p.ports) for p in reversed(wanted) if p.address != own and (p.port or p.ports)}


def hccl_ports(process: Process) -> range:
    """What HCCL listens on, on the host, when it is left to choose."""
    if not process.hardware.startswith("ascend") or len(process.devices) < 2:
        return range(0)
    if process.env.get("HCCL_HOST_SOCKET_PORT_RANGE"):
        return range(0)
    base = int(number(process.env.get("HCCL_IF_BASE_PORT"), 60000))
    return range(base, min(base + 16, 65536))


def check_ports(processes: list[Process], facts: HostFacts) -> Iterator[Finding]:
    for process in processes:
        wanted = process.ports.keys() - facts.our("ports")
        wanted -= {each["port"] for each in facts.sockets if each.get("pid") in facts.our("pids")}
        for claim in facts.claims:
            if shared := wanted & set(claim["ports"]):
                wanted -= shared
                yield claim_in_the_way("port-busy", f"port {spans(shared)}", claim["name"], claim["owner"])
        listening = {each["port"] for each in facts.sockets if each["state"] == "listening"}
        everywhere = Launch(process).flags.get("host") in WILDCARDS
        taken: dict[tuple[str, bool], list[int]] = {}
        for each in facts.sockets:
            if each["port"] in wanted and not (each["state"] == "connected" and each["port"] in listening):
                clash = each["address"] in (*WILDCARDS, process.address) or (
                    everywhere and each["port"] == process.port
                )
                holder = each["holder"] or "a process that the kernel does not name, such as a server still loading"
                key = f"{each['state']} on {each['address']}: {holder}", clash and each["state"] != "connected"
                taken.setdefault(key, []).append(each["port"])
        for (evidence, certain), ports in taken.items():
            message = f"port {spans(ports)}, which {process.role} needs ({process.ports[ports[0]]}), is in use"
            yield found("port-busy", message, evidence, "Choose another port, or have it freed.", certain=certain)
        if not facts.ours and (ports := sorted(listening.intersection(hccl_ports(process)))):
            holder = next(each["holder"] for each in facts.sockets if each["port"] == ports[0])
            fix = "Set HCCL_IF_BASE_PORT under `env` to the start of 16 free ports."
            yield found("port-busy", f"port {spans(ports)}, which HCCL may want, is in use", holder, fix)


def check_nics(plan: Plan, host: str, facts: HostFacts) -> Iterator[Finding]:
    address = plan.inventory.hosts[host].address
    listed = "; ".join(
        f"{name} {' '.join(nic['addresses'][:1])}" for name, nic in facts.nics.items() if nic["addresses"]
    )
    if facts.has_address is False:
        fix = "Set `address` to one of those; if SSH needs the other one, put that in `ssh.host`."
        certain = any("$FLEET_NIC" in p.env.values() or Launch(p).flags.get("host") == address for p in plan.on(host))
        yield found("address", f"{address} is not an address of this host", listed, fix, certain=certain)
    for process in plan.on(host):
        for variable in ("GLOO_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME"):
            value = process.env.get(variable) or ""
            if value and "$" not in value and (problem := _nic_problem(variable, value, address, facts)):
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


def _nic_problem(variable: str, value: str, address: str, facts: HostFacts) -> tuple[str, bool] | None:
    hccl = variable.startswith("HCCL")
    if hccl and value.startswith("^"):  # HCCL takes prefixes, and ^ for "all but"; Gloo takes exact names
        return None
    for name in value.lstrip("=").split(","):
        nics = [nic for each, nic in facts.nics.items() if each == name or (hccl and each.startswith(name))]
        if not nics:
            return f"there is no NIC {name}", True
        if not any(nic["up"] and nic["addresses"] for nic in nics):
            return f"the NIC {name} is down or has no address", not hccl
        if name == "lo" and re.fullmatch(r"(?!127\.)[\d.]+", address):
            return "the NIC is the loopback, which other hosts cannot reach", False
    return None


def check_npu_network(plan: Plan, facts: Mapping[str, HostFacts]) -> Iterator[tuple[str, Finding]]:
    switches: dict[str, list[str]] = {}
    owners: dict[str, str] = {}
    roce_only = True
    for host, chips in linked_chips(plan).items():
        # A3 hosts in one super node talk over their own fabric, with or without RoCE.
        needs_roce = plan.on(host)[0].hardware == "ascend-a2"
        roce_only &= needs_roce
        yield from ((host, finding) for finding in _links(chips, facts[host], needs_roce))
        yield from ((host, finding) for finding in _pings(facts[host], needs_roce))
        for switch, same in _answers(facts[host], "tls").items():
            if switch:
                switches.setdefault(switch, []).append(f"{host} chips {spans(same)}")
        for chip, address in npu_addresses(facts[host]).items():
            if chip in chips and owners.setdefault(address, host) != host:
                message = f"its chips have addresses that {owners[address]} has too"
                yield host, found("hccn-conf", message, "see /etc/hccn.conf", "Give every chip its own with hccn_tool.")
    if len(switches) > 1:
        evidence = "\n".join(f"switch {switch}: {'; '.join(where)}" for switch, where in sorted(switches.items()))
        fix = "Have it set alike everywhere: hccn_tool -i N -tls -s enable 0."
        yield "", found("npu-tls", "TLS is on for some chips and off for others", evidence, fix, certain=roce_only)


def _answers(facts: HostFacts, query: str) -> dict[str | None, list[int]]:
    chips: dict[str | None, list[int]] = {}
    for chip, outputs in (facts.hccn or {}).items():
        chips.setdefault(hccn_value(query, outputs[query]), []).append(int(chip))
    return chips


def _links(chips: list[int], facts: HostFacts, needs_roce: bool) -> Iterator[Finding]:
    if facts.hccn_conf is None:
        fix = "Have the NPU network set up with hccn_tool, which writes it."
        yield found("hccn-conf", "/etc/hccn.conf is missing, and KV transfer reads it", "no such file", fix)
    elif bare := set(chips) - npu_addresses(facts).keys():
        message = f"chips {spans(bare)} have no address on the NPU network"
        yield found("hccn-conf", message, "no address_N in /etc/hccn.conf", "Have them set with hccn_tool -ip -s.")
    if facts.hccn is None:
        yield found(
            "probe-failed", "the NPU network was not checked", "hccn_tool: not found", "Install the driver's tools."
        )
        return
    for query, good in (("link", "UP"), ("net_health", "Success"), ("tls", None)):
        for answer, same in _answers(facts, query).items():
            command = f"hccn_tool -i {same[0]} -{query} -g"
            said = f"{command}: {facts.hccn[str(same[0])][query].strip()[:200]}"
            if answer is None:
                yield found("probe-failed", f"cannot read the {query} of chips {spans(same)}", said, "Run it by hand.")
            elif good and answer != good:
                message = f"the {query.replace('_', ' ')} of chips {spans(same)} is {answer}"
                fix = "Have their cables and switch ports checked, or choose other `devices`."
                yield found("npu-link", message, said, fix, certain=needs_roce and answer == "DOWN")


def _pings(facts: HostFacts, needs_roce: bool) -> Iterator[Finding]:
    replies = [(ping, hccn_value("ping", ping["output"])) for ping in facts.pings]
    for counts, code, what in (
        (("0",), "npu-ping", "get no reply from"),
        (("1", "2"), "npu-ping", "lose packets to"),
        ((None,), "probe-failed", "could not ping"),
    ):
        if pings := [ping for ping, received in replies if received in counts]:
            first = pings[0]
            message = f"chips {spans(ping['chip'] for ping in pings)} {what} those of {first['peer']}"
            said = first["output"].strip().rpartition("\n")[2][:200]
            evidence = f"hccn_tool -i {first['chip']} -ping -g address {first['address']}: {said}"
            fix = "Have the NPU network between the two hosts checked; a ping between hosts says nothing of it."
            yield found(code, message, evidence, fix, certain=needs_roce and counts == ("0",))
