"""The networks between Ascend chips of different hosts: HCCS inside an A3 super pod, and RoCE elsewhere."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping
from dataclasses import replace

from fleet.checks.finding import Finding, found, spans
from fleet.facts import HostFacts, hccn_value, npu_addresses, parse_ping, parse_super_pod, vnic_addresses
from fleet.plan.hardware import HARDWARE
from fleet.plan.hardware.ascend import Ascend
from fleet.plan.model import Plan, Process
from fleet.remote.checks.types import Ping, PingPair

Facts = Mapping[str, HostFacts]

_LOGICAL_POD = "HCCL_LOGIC_SUPERPOD_ID"


class Fabric(enum.Enum):
    HCCS = enum.auto()
    ROCE = enum.auto()
    UNSURE = enum.auto()  # RoCE is looked at, but the launch may not need it


def is_a3(plan: Plan, host: str) -> bool:
    hardware = HARDWARE[plan.on(host)[0].hardware]
    return isinstance(hardware, Ascend) and hardware.has_super_pod


def _uses_roce(process: Process) -> bool:
    hardware = HARDWARE[process.hardware]
    return bool(process.devices) and isinstance(hardware, Ascend) and hardware.has_roce


def _groups(plan: Plan) -> Iterator[list[Process]]:
    """Processes whose chips talk across hosts: those of one instance, and prefill with decode."""
    groups = [list(instance.processes) for instance in plan.instances]
    groups.append([process for process in plan.processes if process.kind in ("prefill", "decode")])
    for group in groups:
        members = [process for process in group if _uses_roce(process)]
        if len({member.address for member in members}) > 1:
            yield members


def linked_chips(plan: Plan) -> dict[str, list[int]]:
    """By host, the chips that talk to another host's."""
    chips: dict[str, set[int]] = {}
    for group in _groups(plan):
        for process in group:
            chips.setdefault(process.host, set()).update(process.devices)
    return {host: sorted(chips[host]) for host in plan.hosts if host in chips}


def _partners(plan: Plan) -> dict[str, list[str]]:
    """By host, the hosts that its chips talk to, starting with the next one in the inventory."""
    talks: dict[str, set[str]] = {}
    for group in _groups(plan):
        for process in group:
            talks.setdefault(process.host, set()).update(p.host for p in group if p.address != process.address)
    hosts = [host for host in plan.hosts if host in talks]
    return {host: [peer for peer in hosts[n:] + hosts[:n] if peer in talks[host]] for n, host in enumerate(hosts)}


def _fabric(plan: Plan, facts: Facts, host: str, peer: str) -> Fabric:
    if not (is_a3(plan, host) and is_a3(plan, peer)):
        return Fabric.ROCE
    here, there = parse_super_pod(facts[host].spod_info), parse_super_pod(facts[peer].spod_info)
    if not here or not there:
        return Fabric.UNSURE
    if here.standalone or there.standalone or here.id != there.id:
        return Fabric.ROCE
    # Two hosts with one server index have the same vNIC addresses, so each would answer its own ping.
    if here.server == there.server or _asks_for_roce(plan, host, peer):
        return Fabric.UNSURE
    return Fabric.HCCS


def _asks_for_roce(plan: Plan, host: str, peer: str) -> bool:
    """Whether `env` keeps HCCL off HCCS between two hosts."""
    envs = [process.env for process in [*plan.on(host), *plan.on(peer)] if process.devices]
    disabled = any((env.get("HCCL_INTER_HCCS_DISABLE") or "").upper() == "TRUE" for env in envs)
    return disabled or len({env.get(_LOGICAL_POD) for env in envs}) > 1


def _fabrics(plan: Plan, facts: Facts) -> dict[str, dict[str, Fabric]]:
    """By host and then by partner, what joins their chips."""
    partners = _partners(plan)
    return {host: {peer: _fabric(plan, facts, host, peer) for peer in partners[host]} for host in partners}


def ping_pairs(plan: Plan, facts: Facts) -> dict[str, list[PingPair]]:
    """On each fabric, each linked chip pings the matching chip of the next host, so that every cable is tried."""
    linked = linked_chips(plan)
    pairs: dict[str, list[PingPair]] = {}
    for host, fabrics in _fabrics(plan, facts).items():
        if not facts[host].hccn:
            continue
        pinged = set()
        for peer, fabric in fabrics.items():
            query = "hccs_ping" if fabric is Fabric.HCCS else "ping"
            addresses = vnic_addresses(facts[peer]) if fabric is Fabric.HCCS else npu_addresses(facts[peer])
            targets = [addresses[chip] for chip in linked[peer] if chip in addresses]
            if targets and query not in pinged:
                pinged.add(query)
                for n, chip in enumerate(linked[host]):
                    address = targets[n % len(targets)]
                    pair: PingPair = {"chip": chip, "peer": peer, "query": query, "address": address}
                    pairs.setdefault(host, []).append(pair)
    return pairs


def check_npu_network(plan: Plan, facts: Facts) -> Iterator[Finding]:
    linked = linked_chips(plan)
    for host, fabrics in _fabrics(plan, facts).items():
        findings = [*_links(linked[host], facts[host], set(fabrics.values())), *_pings(facts[host], fabrics)]
        if is_a3(plan, host):
            findings += _super_pod(plan, facts, host, list(fabrics))
        for peer, fabric in fabrics.items():
            if fabric is not Fabric.HCCS and plan.hosts.index(peer) < plan.hosts.index(host):
                findings += _shared_addresses(linked[host], facts[host], peer, facts[peer])
        yield from (replace(finding, host=host) for finding in findings)
    on_a2 = not any(is_a3(plan, host) for host in linked)
    yield from _tls({host: facts[host] for host in linked}, certain=on_a2)


def _super_pod(plan: Plan, facts: Facts, host: str, peers: list[str]) -> Iterator[Finding]:
    pod = parse_super_pod(facts[host].spod_info)
    if not pod:
        said = f"npu-smi info -t spod-info: {facts[host].spod_info.strip()[:200] or 'no output'}"
        message = "cannot read which super pod it is in, so HCCS was not checked"
        yield found("probe-failed", message, said, "Run it by hand.")
        return
    for peer in peers:
        if (
            parse_super_pod(facts[peer].spod_info) == pod
            and not pod.standalone
            and not _asks_for_roce(plan, host, peer)
        ):
            yield found(
                "npu-link",
                "another host has the same place in the super pod, so HCCS was not checked",
                f"Super Pod ID {pod.id}, Server Index {pod.server}",
                f"Have each given its own Server Index. If only RoCE joins them, give each its own {_LOGICAL_POD}.",
            )


def _shared_addresses(chips: list[int], facts: HostFacts, peer: str, theirs: HostFacts) -> Iterator[Finding]:
    own = {address for chip, address in npu_addresses(facts).items() if chip in chips}
    if own & set(npu_addresses(theirs).values()):
        message = f"its chips have addresses that {peer} has too"
        yield found("hccn-conf", message, "see /etc/hccn.conf", "Give every chip its own with hccn_tool.")


def _tls(facts: Facts, certain: bool) -> Iterator[Finding]:
    switches: dict[str, list[str]] = {}
    for host, seen in facts.items():
        for switch, same in _answers(seen, "tls").items():
            if switch:
                switches.setdefault(switch, []).append(f"{host} chips {spans(same)}")
    if len(switches) > 1:
        evidence = "\n".join(f"switch {switch}: {'; '.join(where)}" for switch, where in sorted(switches.items()))
        fix = "Have it set alike everywhere: hccn_tool -i N -tls -s enable 0."
        yield found("npu-tls", "TLS is on for some chips and off for others", evidence, fix, certain=certain)


def _answers(facts: HostFacts, query: str) -> dict[str | None, list[int]]:
    chips: dict[str | None, list[int]] = {}
    for chip, outputs in (facts.hccn or {}).items():
        answer = hccn_value(query, outputs[query])
        if query == "vnic" and answer == "UP" and not hccn_value("ip", outputs[query]):
            answer = None  # without its address the chip is not pinged, which must not look like a pass
        chips.setdefault(answer, []).append(int(chip))
    return chips


def _links(chips: list[int], facts: HostFacts, fabrics: set[Fabric]) -> Iterator[Finding]:
    uses_roce = fabrics != {Fabric.HCCS}
    if facts.hccn_conf is None:
        fix = "Have the NPU network set up with hccn_tool, which writes it."
        yield found("hccn-conf", "/etc/hccn.conf is missing, and KV transfer reads it", "no such file", fix)
    elif uses_roce and (bare := set(chips) - npu_addresses(facts).keys()):
        message = f"chips {spans(bare)} have no address on the NPU network"
        yield found("hccn-conf", message, "no address_N in /etc/hccn.conf", "Have them set with hccn_tool -ip -s.")
    if facts.hccn is None:
        fix = "Install the driver's tools."
        yield found("probe-failed", "the NPU network was not checked", "hccn_tool: not found", fix)
        return
    expected: dict[str, str | None] = {"tls": None}
    if uses_roce:
        expected.update(link="UP", net_health="Success")
    if Fabric.HCCS in fabrics:
        expected.update(vnic="UP")
    for query, good in expected.items():
        for answer, same in _answers(facts, query).items():
            said = f"hccn_tool -i {same[0]} -{query} -g: {facts.hccn[str(same[0])][query].strip()[:200]}"
            if answer is None:
                yield found("probe-failed", f"cannot read the {query} of chips {spans(same)}", said, "Run it by hand.")
            elif good and answer != good:
                message = f"the {query.replace('_', ' ')} of chips {spans(same)} is {answer}"
                fix = "Have their cables and switch ports checked, or choose other `devices`."
                certain = query == "link" and answer == "DOWN" and Fabric.ROCE in fabrics
                yield found("npu-link", message, said, fix, certain=certain)


def _pings(facts: HostFacts, fabrics: Mapping[str, Fabric]) -> Iterator[Finding]:
    alike: dict[tuple[str, str], list[Ping]] = {}
    for ping in facts.pings:
        if problem := _ping_problem(ping["output"]):
            alike.setdefault((ping["peer"], problem), []).append(ping)
    for (peer, problem), pings in alike.items():
        first, fabric = pings[0], fabrics[peer]
        replies = parse_ping(first["output"])
        said = replies.line if replies else first["output"].strip().rpartition("\n")[2][:200]
        evidence = f"hccn_tool -i {first['chip']} -{first['query']} -g address {first['address']}: {said}"
        network = "HCCS" if fabric is Fabric.HCCS else "RoCE"
        message = f"chips {spans(ping['chip'] for ping in pings)} {problem} those of {peer} over {network}"
        if not replies:
            yield found("probe-failed", message, evidence, "Run it by hand, as root.")
            continue
        fix = f"Have {network} between the two hosts checked; a ping between hosts says nothing of it."
        # A chip also sends nothing while somebody else's ping runs on it.
        certain = replies.sent > 0 and replies.received == 0 and fabric is not Fabric.UNSURE
        yield found("npu-ping", message, evidence, fix, certain=certain)


def _ping_problem(output: str) -> str | None:
    replies = parse_ping(output)
    if not replies:
        return "could not ping"
    if not replies.sent:
        return "find no way to"
    if not replies.received:
        return "get no reply from"
    return "lose packets to" if replies.received < replies.sent else None
