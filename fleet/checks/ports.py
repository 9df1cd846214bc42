"""A host's ports: that they are free, and which setting moves one that is not."""

from __future__ import annotations

from collections.abc import Iterator

from fleet.checks.finding import Finding, found, obstacle, spans
from fleet.checks.npus import claim_in_the_way
from fleet.facts import HostFacts
from fleet.inventory.schema import PerHost, Role
from fleet.plan.addresses import WILDCARDS
from fleet.plan.command_line import KV_CONFIG, as_number
from fleet.plan.engines import command_line_of, engine_of
from fleet.plan.engines.transfer import mooncake_settings
from fleet.plan.hardware import HARDWARE
from fleet.plan.hardware.ascend import Ascend
from fleet.plan.model import Plan, Process

# By a port's use, the key that sets it in a role and in the KV pool. An engine names its own flags.
_ROLE_KEYS = {"http": "port", "slot": "port", "kv": "kv.port", "ready": "ready.tcp", "metrics": "args.prometheus-port"}
_POOL_KEYS = {"pool": "kv.pool.port", "metrics": "kv.pool.master.metrics_port", "config-store": "kv.pool.host"}


def port_setting(plan: Plan, process: Process, use: str) -> str:
    """What to change in the inventory to move one of a process's ports."""
    if "pool" in process.ports.values():
        return _POOL_KEYS[use]
    if process.kind == "gateway":  # it has the port that the inventory gives to the proxy
        return port_setting(plan, next(other for other in plan.processes if other.slots), use)
    role = plan.inventory.roles.get(process.role) or Role()
    on_host = role.per_host.get(process.host) or PerHost()
    if use == "http" and on_host.port:
        return f"roles.{process.role}.per_host.{process.host}.port"
    if use == "kv" and mooncake_settings(command_line_of(process)):
        # A config that is written out in full, with its role, is passed as it stands.
        written = [str(layer.args.get(KV_CONFIG)) for layer in (plan.inventory, role, on_host)]
        if any("kv_role" in config for config in written):
            return f"kv_port in the kv-transfer-config of {process.role}"
    engine = engine_of(process)
    if engine and use in engine.flags.ports:
        return f"roles.{process.role}.args.{engine.flags.ports[use]}"
    # If no setting moves this port, the role can still move to another host.
    return f"roles.{process.role}.{_ROLE_KEYS.get(use, 'hosts')}"


def hccl_ports(process: Process) -> range:
    """The host's ports that HCCL may listen on, unless `env` gives it a range."""
    if not isinstance(HARDWARE[process.hardware], Ascend) or len(process.devices) < 2:
        return range(0)
    if process.env.get("HCCL_HOST_SOCKET_PORT_RANGE"):
        return range(0)
    base = int(as_number(process.env.get("HCCL_IF_BASE_PORT"), 60000))
    return range(base, min(base + 16, 65536))


def check_ports(plan: Plan, host: str, facts: HostFacts) -> Iterator[Finding]:
    ours = facts.our("ports") | {each["port"] for each in facts.sockets if each.get("pid") in facts.our("pids")}
    for process in plan.on(host):
        for use in dict.fromkeys(process.ports.values()):
            wanted = {port for port, its_use in process.ports.items() if its_use == use} - ours
            way_out = f"Move it with {port_setting(plan, process, use)}"
            for claim in facts.claims:
                if shared := wanted & set(claim["ports"]):
                    wanted -= shared
                    yield claim_in_the_way("port-busy", f"port {spans(shared)}", claim, way_out)
            for (evidence, clashes), ports in _sockets_on(wanted, process, facts).items():
                message = f"port {spans(ports)}, which {process.role} needs ({use}), is in use"
                report = obstacle if clashes else found
                yield report("port-busy", message, evidence, f"{way_out}, or have it freed.")
        if not facts.ours and (ports := sorted(_listening(facts).intersection(hccl_ports(process)))):
            holder = next(each["holder"] for each in facts.sockets if each["port"] == ports[0])
            fix = "Set HCCL_IF_BASE_PORT under `env` to the start of 16 free ports."
            yield found("port-busy", f"port {spans(ports)}, which HCCL may want, is in use", holder, fix)


def _listening(facts: HostFacts) -> set[int]:
    return {each["port"] for each in facts.sockets if each["state"] == "listening"}


def _sockets_on(wanted: set[int], process: Process, facts: HostFacts) -> dict[tuple[str, bool], list[int]]:
    """The wanted ports that are taken, by what holds them and whether the process is sure to clash with it."""
    listening = _listening(facts)
    everywhere = command_line_of(process).flags.get("host") in WILDCARDS
    taken: dict[tuple[str, bool], list[int]] = {}
    for each in facts.sockets:
        if each["port"] in wanted and not (each["state"] == "connected" and each["port"] in listening):
            clash = each["address"] in (*WILDCARDS, process.address) or (everywhere and each["port"] == process.port)
            holder = each["holder"] or "a process that the kernel does not name, such as a server still loading"
            key = f"{each['state']} on {each['address']}: {holder}", clash and each["state"] != "connected"
            taken.setdefault(key, []).append(each["port"])
    return taken
