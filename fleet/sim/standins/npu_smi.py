"""A stand-in for `npu-smi info`. A chip is busy while a process has its device node open."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from . import host
from .flags import Flags

VERSION = "25.2.0"
IDLE_MB = 3000
RULE = "+" + "=" * 27 + "+" + "=" * 15 + "+" + "=" * 52 + "+"


def main(flags: Flags) -> None:
    if host.HARDWARE not in host.ASCEND:
        sys.exit("npu-smi: error while loading shared libraries: libdrvdsmi_host.so")
    if flags.words == ["info"] and flags.values("t") == ["spod-info"]:
        print("\n".join(_super_pod(flags.number("i", default=-1), flags.number("c", default=-1))))
        return
    if flags.words != ["info"] or flags.given not in ([], [("m", [])]):
        sys.exit("This simulated npu-smi knows only `info`, `info -m` and `info -t spod-info`.")
    cards, per_card, memory, name = host.ASCEND[host.HARDWARE]
    chips = [(*divmod(number, per_card), number) for number in range(cards * per_card)]
    print("\n".join(_mapping(chips, name) if flags.has("m") else _tables(chips, memory, name)))


def _super_pod(card: int, chip: int) -> list[str]:
    cards, per_card, _, _ = host.ASCEND[host.HARDWARE]
    if host.HARDWARE != "ascend-a3" or not host.SUPER_POD:
        sys.exit("This device does not support get spod info.")
    if card >= cards or chip >= per_card:
        sys.exit("This simulated host has no such chip.")
    pod, server = map(int, host.SUPER_POD.split())
    sdid = server << 22 | card << 18 | chip << 16 | card * per_card + chip
    fields = {"SDID": sdid, "Super Pod Size": 384, "Super Pod ID": pod, "Server Index": server}
    return [f"\t{name:30} : {value}" for name, value in fields.items()]


def _mapping(chips: list[tuple[int, int, int]], name: str) -> list[str]:
    columns = {
        "ascend-a3": ["Chip ID", "Chip Logic ID", "Chip Phy-ID"],
        "ascend-a5": ["Slot ID", "Chip ID", "Chip Phy-ID"],
    }.get(host.HARDWARE, ["Chip ID", "Chip Logic ID"])
    rows = [["NPU ID", *columns, "Chip Name"]]
    rows += [[str(card), *(str(chip if c == "Chip ID" else n) for c in columns), name] for card, chip, n in chips]
    return ["\t" + "".join(cell.ljust(31) for cell in row).rstrip() for row in rows]


def _tables(chips: list[tuple[int, int, int]], memory: int, name: str) -> list[str]:
    a5, hbm = host.HARDWARE == "ascend-a5", host.HARDWARE != "ascend-310p"
    second = {"ascend-a3": "Phy-ID", "ascend-310p": "Device"}.get(host.HARDWARE, "")
    holders, share = _holders(), memory * 8 // 10

    def row(first: str, middle: str, last: str) -> str:
        return f"| {first:26}| {middle:14}| {last:51}|"

    def chip_rows(card: object, name: str, chip: object, number: object) -> tuple[str, str]:
        if a5:
            return f"{card!s:7}| {name}", " " * 7 + "|"
        return f"{card!s:6}{name}", f"{chip!s:6}{number if second else ''}"

    top, bottom = chip_rows("NPU ID" if a5 else "NPU", "Name", "Chip", second)
    lines = [RULE.replace("=", "-"), f"| {f'npu-smi {VERSION}':33}{f'Version: {VERSION} (simulated)':62}|"]
    lines += [RULE.replace("=", "-"), row(top, "Health", "Power(W)    Temp(C)           Hugepages-Usage(page)")]
    hbm_heading = "  HBM-Usage(MB)" if hbm else ""
    lines += [row(bottom, "Bus-Id", "AICore(%)   Memory-Usage(MB)" + hbm_heading), RULE]
    for card, chip, number in chips:
        top, bottom = chip_rows(card, name, chip, number)
        used = IDLE_MB + share if number in holders else IDLE_MB
        usage = f"{used:<5}/ {memory}"
        if hbm:
            usage = "0    / 0          " + usage
        lines += [row(top, "OK", "100.0       40                0    / 0")]
        lines += [row(bottom, f"0000:{number + 1:02X}:00.0", "0           " + usage), RULE]
    lines += [RULE.replace("=", "-")]
    lines += [row("NPU ID" if a5 else "NPU     Chip", "Process id", f"{'Process name':25}| Process memory(MB)"), RULE]
    for this in sorted({card for card, _, _ in chips}):
        lines += [
            row(str(card) if a5 else f"{card:<8}{chip}", pid, f"{title:25}| {share}")
            for card, chip, number in chips
            for pid, title in holders.get(number, [])
            if card == this
        ] or [f"| {f'No running processes found in NPU {this}':95}|"]
        lines += [RULE]
    return lines


def _holders() -> dict[int, list[tuple[str, str]]]:
    """Each busy chip's processes. The lab's hosts share /proc, and differ by network namespace."""
    prefix, network = str(host.ROOT / "dev/davinci"), os.readlink("/proc/self/ns/net")
    found: dict[int, list[tuple[str, str]]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/net") != network:
                continue
            for node in {os.readlink(entry.path) for entry in os.scandir(f"/proc/{pid}/fd")}:
                if node.startswith(prefix) and node[len(prefix) :].isdigit():
                    title = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip().replace(":", "")
                    found.setdefault(int(node[len(prefix) :]), []).append((pid, title))
    return found
