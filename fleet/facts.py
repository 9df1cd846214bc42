"""What hosts say about themselves, and parsers for their tools. Text that is not understood gives None."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from fleet.remote.checks.types import Nic, Ping, Socket
    from fleet.remote.types import Claim, ProcessReport

_ASCEND_IDLE_MB = 6000  # the driver alone keeps up to about 4,800 MB of an idle chip


@dataclass(frozen=True)
class Holder:
    pid: int
    name: str
    memory_mb: int


@dataclass(frozen=True)
class Chip:
    id: int  # logical, as `devices` counts them
    card: int
    slot: int
    name: str
    health: str  # "OK", or the tool's word for what is wrong
    used_mb: int
    total_mb: int
    holders: tuple[Holder, ...] = ()
    idle_mb: int = 0  # the most that the driver itself keeps of an idle chip
    load: int | None = None  # of its cores, in percent

    @property
    def taken_mb(self) -> int:
        """Memory that jobs hold. A job in another container may be missing from the process table."""
        return max(sum(holder.memory_mb for holder in self.holders), self.used_mb - self.idle_mb, 0)

    @property
    def idle(self) -> bool:
        return not self.holders and not self.taken_mb


@dataclass(frozen=True)
class SuperPod:
    """An A3 host's place in its super pod: the hosts that HCCS switches join."""

    id: int
    server: int

    @property
    def standalone(self) -> bool:
        """Whether the host is in no super pod, whatever its id says. HCCL goes by this server index too."""
        return self.server == 0x3FF


@dataclass(frozen=True)
class Replies:
    sent: int
    received: int
    line: str


@dataclass(frozen=True)
class HostFacts:
    """What remote/checks/inspect_host.py saw, and what fleet's own records add."""

    npu_smi: str | None = None  # the list of chips from the hardware's tool; None if the tool is not there
    npu_map: str = ""  # the chips' logical ids, from the same tool
    spod_info: str = ""  # asked only of an A3 host whose chips talk to another's
    device_nodes: int = 0
    driver: str | None = None
    hccn_conf: str | None = None
    hccn: Mapping[str, Mapping[str, str]] | None = None  # by chip, then query; None: no hccn_tool
    pings: Sequence[Ping] = ()
    nics: Mapping[str, Nic] = field(default_factory=dict)
    has_address: bool | None = True
    unreached: Mapping[str, str] = field(default_factory=dict)  # why, by address
    sockets: Sequence[Socket] = ()
    free_bytes: Mapping[str, int] = field(default_factory=dict)
    logind: str = ""
    user: str = ""
    lingers: bool = False
    commands: Mapping[str, str] = field(default_factory=dict)  # who runs what, by pid
    ours: Sequence[ProcessReport] = ()  # this deployment's living processes
    claims: Sequence[Claim] = ()  # other deployments'

    def our(self, what: Literal["devices", "ports", "pids"]) -> set[int]:
        """The `devices`, `ports` or `pids` that this deployment is using now."""
        return {int(number) for process in self.ours for number in process.get(what, ())}


def parse_npu_smi(info: str, mapping: str = "") -> list[Chip] | None:
    """The chips in `npu-smi info`, with the logical ids that `npu-smi info -m` gives them."""
    devices, *processes = re.split(r"(?i).*Process id.*", info, maxsplit=1)
    rows = [row for row in _rows(devices) if re.search(r"\d\s*/\s*\d", row[-1]) or row[0][:1].isdigit()]
    try:
        holders = [_holder(row) for row in _rows("".join(processes)) if row[0][:1].isdigit()]
        chips = [_chip(n, *pair) for n, pair in enumerate(zip(rows[::2], rows[1::2], strict=True))]
    except (ValueError, IndexError):
        return None
    logical = parse_npu_map(mapping)
    if all((chip.card, chip.slot) in logical for chip in chips):
        chips = [replace(chip, id=logical[chip.card, chip.slot]) for chip in chips]
    return [replace(c, holders=tuple(h for at, h in holders if at == (c.card, c.slot))) for c in chips] or None


def _rows(table: str) -> list[list[str]]:
    lines = (line.strip() for line in table.splitlines())
    return [[cell.strip() for cell in line[1:].rstrip("|").split("|")] for line in lines if line.startswith("|")]


def _chip(number: int, first: list[str], second: list[str]) -> Chip:
    card, name = " ".join(first[:-2]).split(maxsplit=1)
    used, total = re.findall(r"(\d+)\s*/\s*(\d+)", second[-1])[-1]
    if not first[-2].isalpha() or not int(total):
        raise ValueError("not a chip's rows")
    slot = int((second[0] or "0").split()[0])
    cores = re.match(r"(\d+)\s+\d", second[-1])  # AICore(%) comes before the memory
    load = int(cores[1]) if cores else None
    return Chip(number, int(card), slot, name, first[-2], int(used), int(total), idle_mb=_ASCEND_IDLE_MB, load=load)


def _holder(row: list[str]) -> tuple[tuple[int, int], Holder]:
    card, slot, *_ = [*row[0].split(), "0"]
    return (int(card), int(slot)), Holder(int(row[1]), row[2], int(row[3]) if row[3].isdigit() else 0)


def parse_npu_map(text: str) -> dict[tuple[int, int], int]:
    """Logical ids by card and chip."""
    rows = [re.split(r"\s{2,}|\t", line.strip()) for line in text.splitlines()]
    header = next((row for row in rows if "NPU ID" in row), [])
    found = {}
    for row in rows:
        cells = dict(zip(header, row, strict=False))
        ids = [cells.get("NPU ID", ""), cells.get("Chip ID", ""), cells.get("Chip Logic ID", cells.get("NPU ID", ""))]
        if all(each.isdecimal() for each in ids) and row[-1] != "Mcu":
            found[int(ids[0]), int(ids[1])] = int(ids[2])
    return found


def idle_ids(chips: list[Chip] | None) -> list[int] | None:
    """The logical ids of the chips that no job is on."""
    return None if chips is None else sorted(chip.id for chip in chips if chip.idle)


def hccn_value(query: str, output: str) -> str | None:
    """The answer in what `hccn_tool -i N -QUERY -g` printed."""
    patterns = {
        "link": r"link status: *(\w+)",
        "net_health": r"net health status: *(\w[\w ]*)",
        "tls": r"tls switch\[(\d)\]",
        "ip": r"ipaddr: *(\S+)",
        "vnic": r"vnic link status: *(\w+)",
    }
    found = re.search(patterns[query], output)
    return found[1].strip() if found else None


def parse_ping(output: str) -> Replies | None:
    """The summary of `-ping` or `-hccs_ping`. The tool reports success even when nothing came back."""
    found = re.search(r"(\d+) packets transmitted, *(\d+) received.*", output)
    return Replies(int(found[1]), int(found[2]), found[0].strip()) if found else None


def parse_super_pod(output: str) -> SuperPod | None:
    """What `npu-smi info -t spod-info` printed."""
    pod, server = (re.search(rf"{name}\s*:\s*(\d+)", output) for name in ("Super Pod ID", "Server Index"))
    return SuperPod(int(pod[1]), int(server[1])) if pod and server else None


def vnic_addresses(facts: HostFacts) -> dict[int, str]:
    """Each chip's address inside its super pod."""
    asked = {chip: hccn_value("ip", outputs.get("vnic", "")) for chip, outputs in (facts.hccn or {}).items()}
    return {int(chip): address for chip, address in asked.items() if address}


def npu_addresses(facts: HostFacts) -> dict[int, str]:
    """Each chip's address on the RoCE network: as hccn_tool has it, or else as /etc/hccn.conf does."""
    written = re.findall(r"(?m)^\s*address_(\d+)\s*=\s*(\S+)", facts.hccn_conf or "")
    asked = [(chip, hccn_value("ip", outputs.get("ip", ""))) for chip, outputs in (facts.hccn or {}).items()]
    return {int(chip): address for chip, address in written + asked if address}


def logind_settings(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$", text))
