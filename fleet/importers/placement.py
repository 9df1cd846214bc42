"""Instances to roles and hosts: who runs where, and at which address."""

from __future__ import annotations

import ipaddress
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleet.errors import BadInput
from fleet.importers.model import Note, is_address
from fleet.importers.servers import Instance, Server
from fleet.plan.hardware import HARDWARE

MAX_HOSTS = 200
_SAMPLES = [f"198.51.100.{number}" for number in range(10, 255)]


@dataclass(eq=False)
class Host:
    label: str | None  # what the source calls it
    hardware: str
    name: str = ""
    address: str = ""
    slots: list[Slot] = field(default_factory=list)


@dataclass(eq=False)
class Slot:
    """What one role runs on one host."""

    host: Host
    servers: list[Server]
    assumed: bool = False  # the source does not show this host, so it is a copy of the one before
    args: dict[str, object] = field(default_factory=dict)  # where the source differs from what fleet derives
    env: dict[str, str | None] = field(default_factory=dict)

    @property
    def first(self) -> Server:
        return self.servers[0]

    @property
    def devices(self) -> list[int]:
        return list(dict.fromkeys(chip for server in self.servers for chip in server.devices))


@dataclass(eq=False)
class Role:
    name: str
    kind: str
    instances: list[list[Slot]]
    kv_port: int | None = None

    @property
    def slots(self) -> list[Slot]:
        return [slot for instance in self.instances for slot in instance]

    @property
    def first(self) -> Server:
        return self.instances[0][0].first


@dataclass
class Placement:
    hardware: str
    notes: list[Note]
    hosts: list[Host] = field(default_factory=list)
    roles: list[Role] = field(default_factory=list)

    def add(self, instance: Instance) -> None:
        first, nodes = instance.first, instance.nodes()
        hardware = first.launch.hardware or self.hardware
        slots: list[Slot] = []
        for node in nodes:
            slots.append(self._slot(node, hardware, [slot.host for slot in slots]))
        shown = sum(server.share[1] for server in instance.servers)
        needed = math.ceil(len(nodes) * first.share[2] / shown)
        if (
            first.share[1] == first.share[2]
            and (chips := HARDWARE[hardware].chips)
            and "ray" not in first.flags.values()
        ):
            needed = math.ceil(first.chips / chips)
        if len(self.hosts) + needed > MAX_HOSTS:
            raise BadInput(f"{first.launch.place}: needs more than {MAX_HOSTS} hosts", fix="Check its parallel sizes.")
        if needed > len(nodes):
            reason = f"its sizes need {needed} hosts and the source shows {len(nodes)}; fleet joins the rest to it"
            self.notes.append(Note(first.launch.place, "guess", f"{instance.kind} on {needed} hosts", reason))
        for _ in range(needed - len(nodes)):
            self.hosts.append(host := Host(None, hardware))
            host.slots.append(slot := Slot(host, nodes[-1], assumed=True))
            slots.append(slot)
        self._role(instance, slots)

    def _slot(self, node: list[Server], hardware: str, taken: list[Host]) -> Slot:
        slot = Slot(Host(node[0].host, hardware), node)
        same = [host for host in self.hosts if host not in taken and _shares(host, slot)]
        if same:
            slot.host = same[0]
        elif node[0].is_engine or not self.hosts or is_address(node[0].host):
            self.hosts.append(slot.host)
        else:
            slot.host = self.hosts[0]
            self.notes.append(Note(node[0].launch.place, "guess", node[0].kind, "placed on the first host"))
        slot.host.slots.append(slot)
        return slot

    def _role(self, instance: Instance, slots: list[Slot]) -> None:
        for role in self.roles:
            alike = Instance([role.first]).shape == instance.shape and len(role.instances[0]) == len(slots)
            apart = not {slot.host for slot in role.slots} & {slot.host for slot in slots}
            if instance.first.is_engine and alike and apart and fixed_part(role.first) == fixed_part(instance.first):
                role.instances.append(slots)
                return
        count = sum(role.kind == instance.kind for role in self.roles)
        self.roles.append(Role(f"{instance.kind}-{count + 1}" if count else instance.kind, instance.kind, [slots]))

    def name_hosts(self, given: Sequence[str]) -> None:
        """Name the hosts, and give each an address: the user's, the source's, or a sample."""
        self._learn_from_proxies()
        if given and len(given) != len(self.hosts):
            roles = ", ".join(host.slots[0].first.kind for host in self.hosts)
            problem = f"--hosts gives {len(given)}, but this deployment takes {len(self.hosts)}"
            raise BadInput(problem, fix=f"Give one address for each of: {roles}.")
        for address in given:
            if not re.fullmatch(r"\w[\w.-]*|[0-9a-fA-F:]{2,}", address, re.A) or given.count(address) > 1:
                raise BadInput(f"--hosts: '{address}' is repeated, or is no address", fix="Give each host's once.")
        labels = [host.label for host in self.hosts]
        samples = (address for address in _SAMPLES if address not in labels)
        for index, host in enumerate(self.hosts):
            known = host.label if is_address(host.label) and labels.index(host.label) == index else None
            host.name = f"{host.hardware.rpartition('-')[2]}-{index}"
            host.address = given[index] if given else known or next(samples)
            if not given and not known:
                reason = "a sample, as the source gives this host no address of its own; edit it, or give --hosts"
                self.notes.append(
                    Note(host.slots[0].first.launch.place, "guess", f"{host.name}: {host.address}", reason)
                )

    def _learn_from_proxies(self) -> None:
        """A server's script may not say where it runs, but the proxy's list of back ends does."""
        for proxy in (role for role in self.roles if role.kind == "proxy"):
            for kind in ("encode", "prefill", "decode"):
                said = str([value for name, value in proxy.first.flags.items() if name.startswith(kind)])
                listed = [word for word in dict.fromkeys(re.findall(r"\d+\.\d+\.\d+\.\d+", said)) if is_address(word)]
                roles = [role for role in self.roles if role.kind == kind]
                hosts = [s.host for r in roles for i in r.instances for s in (i if r.first.external else i[:1])]
                if len(listed) == len(hosts):
                    for host, address in zip(hosts, listed, strict=True):
                        self._name(host, address)

    def _name(self, host: Host, address: str) -> None:
        namesake = next((other for other in self.hosts if other.label == address), None)
        if is_address(host.label) or (namesake and any(slot.first.is_engine for slot in namesake.slots)):
            return
        host.label = address
        if namesake:  # the proxy's own host turns out to be this one
            self.hosts.remove(namesake)
            host.slots += namesake.slots
            for slot in namesake.slots:
                slot.host = host

    def readdressed(self, text: str, own: Host | None = None) -> str:
        """Text with the source's names for hosts replaced by their addresses; given `own`, by references to them."""
        labels = [host.label for host in self.hosts]
        named = {h.label: h for h in self.hosts if h.label and labels.count(h.label) == 1 and _is_name(h.label)}

        def replacement(match: re.Match[str]) -> str:
            host = named[match[0]]
            heads = [role.name for role in self.roles if role.slots[0].host is host]
            if own and heads:
                return f"{{{{ roles.{heads[0]}.address }}}}"
            return "{{ host.address }}" if host is own else host.address

        names = "|".join(map(re.escape, named))
        return re.sub(rf"(?<![\w.-])({names})(?![\w.-])", replacement, text) if named else text


def _is_name(label: str) -> bool:
    """Whether a label stands for its host wherever it appears. `xxx` and `localhost` do not."""
    try:
        return not ipaddress.ip_address(label).is_loopback
    except ValueError:
        return bool(re.fullmatch(r"<.*>|.*\..*\d", label))


def fixed_part(server: Server) -> tuple[object, ...]:
    """What a role cannot vary from host to host."""
    setup = server.launch.setup
    start = server.launch.argv[: server.program.start]
    return start, server.model, server.flags.get("served-model-name"), setup.source, setup.workdir, setup.dockers


def _shares(host: Host, slot: Slot) -> bool:
    """Whether the source runs these servers on that host: it has the same name there, and they do not collide."""
    first, engines = slot.first, [other for other in host.slots if other.first.is_engine]
    if host.label != first.host or not first.is_engine:
        return host.label == first.host and host.label is not None
    if any(other.first.flags.get("port") == first.flags.get("port") for other in engines):
        return False
    if slot.devices and all(other.devices for other in engines):
        apart = not any(set(other.devices) & set(slot.devices) for other in engines)
        return apart and (is_address(host.label) or not first.launch.node)
    needed = sum(server.local_chips for other in (slot, *engines) for server in other.servers)
    return is_address(host.label) and needed <= (HARDWARE[host.hardware].chips or needed)
