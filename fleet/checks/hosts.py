"""All that can be told from the hosts' facts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from fleet.checks.finding import Finding, found, obstacle
from fleet.checks.network import check_nics
from fleet.checks.npu_network import check_npu_network
from fleet.checks.npus import check_npus
from fleet.checks.ports import check_ports
from fleet.facts import HostFacts, logind_settings
from fleet.plan.engines import command_line_of, engine_of
from fleet.plan.model import Plan, Process
from fleet.text import size

_GIB = 2**30


def check_hosts(plan: Plan, facts: Mapping[str, HostFacts]) -> Iterator[Finding]:
    for host, seen in facts.items():
        processes = plan.on(host)
        findings = [
            *check_npus(processes, seen),
            *check_ports(plan, host, seen),
            *_room(processes, seen),
            *_logind(processes, seen),
            *check_nics(plan, host, seen),
        ]
        yield from (replace(finding, host=host) for finding in findings)
    yield from check_npu_network(plan, facts)
    drivers: dict[str, list[str]] = {}
    for host, seen in facts.items():
        if seen.driver and any(process.devices for process in plan.on(host)):
            drivers.setdefault(seen.driver, []).append(host)
    if len(drivers) > 1:
        evidence = "; ".join(f"{driver} on {', '.join(hosts)}" for driver, hosts in drivers.items())
        yield found("driver-version", "the hosts have different NPU drivers", evidence, "Install one version on all.")


def is_native(process: Process) -> bool:
    return not process.image and not process.existing_container


def _room(processes: list[Process], facts: HostFacts) -> Iterator[Finding]:
    free = facts.free_bytes.get("/var/tmp", _GIB)
    if free < _GIB:
        message, fix = "the disk that takes fleet's records and logs is nearly full", "Make room in /var/tmp."
        report = obstacle if free < 2**16 else found
        yield report("disk", message, f"{size(free)} free", fix)
    for process in processes:
        if not engine_of(process) or len(process.devices) < 2:
            continue
        needed = 10 * _GIB if "ray" in command_line_of(process).flags.values() else _GIB // 2
        if is_native(process):
            have, fix = facts.free_bytes.get("/dev/shm"), "Make room in /dev/shm, or mount it larger."
        else:
            have, fix = _bytes(process.container and process.container.shm_size), "Raise container.shm_size."
        if have is not None and have < needed:
            message = f"{process.role} has little shared memory, which its workers talk through"
            yield found("shm", message, f"{size(have)}; it wants {size(needed)}", fix)


def _bytes(text: object) -> int | None:
    match = re.fullmatch(r"([\d.]+)([kmg]?)i?b?", str(text).lower())
    return int(float(match[1]) * 1024 ** " kmg".index(match[2] or " ")) if match else None


def _logind(processes: list[Process], facts: HostFacts) -> Iterator[Finding]:
    settings = logind_settings(facts.logind)

    def on(key: str) -> bool:
        return settings.get(key, "").lower() in ("yes", "true", "on", "1")

    only = settings.get("KillOnlyUsers", "").split()
    spared = settings.get("KillExcludeUsers", "" if only else "root").split()
    if facts.user not in spared and (facts.user in only if only else on("KillUserProcesses")):
        message = f"logind kills the processes of {facts.user} at logout, servers included"
        evidence = "KillOnlyUsers in logind.conf" if only else "KillUserProcesses=yes in logind.conf"
        yield found("logind", message, evidence, f"Have {facts.user} added to KillExcludeUsers.")
    elif on("RemoveIPC") and facts.user != "root" and not facts.lingers and any(map(is_native, processes)):
        message = f"logind removes the shared memory of {facts.user} at logout, which breaks a running engine"
        yield found("logind", message, "RemoveIPC=yes in logind.conf", f"Run `loginctl enable-linger {facts.user}`.")
