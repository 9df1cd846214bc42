"""A host's chips: that they are there, well and free."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fleet.checks.finding import Finding, found, obstacle, spans
from fleet.checks.launch import Launch
from fleet.checks.versions import check_image
from fleet.facts import Chip, HostFacts
from fleet.plan.model import Process


def check_npus(processes: list[Process], facts: HostFacts) -> Iterator[Finding]:
    users = [process for process in processes if process.devices and process.hardware != "cpu"]
    if not users:
        return
    wanted, hardware = {chip for process in users for chip in process.devices}, users[0].hardware
    claimed = set()
    for claim in facts.claims:
        if shared := wanted & set(claim["devices"]):
            claimed |= shared
            way_out = "Choose others with `devices` (`devices: free` picks idle ones)"
            yield claim_in_the_way("npu-busy", f"chips {spans(shared)}", claim, way_out)
    chips = facts.chips
    if chips is None:
        yield from _without_table(wanted, hardware, facts)
        return
    if absent := wanted - {chip.id for chip in chips}:
        message, seen = f"there is no chip {spans(absent)}", f"npu-smi lists {spans(chip.id for chip in chips)}"
        fix = "Check `hardware`, `devices` and the sizes; ids are logical, as in `npu-smi info -m`."
        yield found("npu-count", message, seen, fix, certain=max(absent) >= facts.device_nodes)
    if (actual := chips[0].hardware) and actual != hardware:
        message = f"the inventory says {hardware}, but the chips are {actual}"
        yield found("npu-hardware", message, f"npu-smi names them {chips[0].name}", f"Set `hardware: {actual}`.")
        yield from (finding for process in users for finding in check_image(process, actual))
    for health in sorted({chip.health for chip in chips} - {"OK"}):
        if ill := [chip.id for chip in chips if chip.health == health and chip.id in wanted]:
            fix = "See `npu-smi info -t health -i CARD`, or choose other `devices`."
            yield found("npu-health", f"chips {spans(ill)} are not healthy", f"npu-smi says {health}", fix)
    ours = facts.our("devices") | {c.id for c in chips if facts.our("pids") & {holder.pid for holder in c.holders}}
    for process in users:
        others = set(process.devices) - ours - claimed
        yield from _busy(process, [chip for chip in chips if chip.id in others and not chip.idle], facts)


def claim_in_the_way(code: str, what: str, claim: Mapping[str, Any], way_out: str) -> Finding:
    message = f"{what}: in use by the deployment {claim['name']}"
    return obstacle(code, message, f"launched by {claim['owner']}", f"{way_out}, or ask its owner to take it down.")


def _without_table(wanted: set[int], hardware: str, facts: HostFacts) -> Iterator[Finding]:
    ascend = hardware.startswith("ascend")
    if facts.npu_smi is not None or (ascend and facts.device_nodes):
        said = "not found" if facts.npu_smi is None else facts.npu_smi.strip()[:300] or "no output"
        message = "the chips were not checked, as npu-smi gave no table that fleet can read"
        yield found("probe-failed", message, f"npu-smi: {said}", "Run `npu-smi info` on the host.")
    elif len(wanted) > facts.device_nodes:
        message = f"{len(wanted)} chips are wanted, and the host has {facts.device_nodes}"
        seen = "no npu-smi and no /dev/davinciN" if ascend else f"{facts.device_nodes} of /dev/vaccN"
        fix = "Install the driver, or correct `hardware` and the sizes."
        yield found("npu-count", message, seen, fix, certain=ascend or not facts.device_nodes)


def _busy(process: Process, chips: list[Chip], facts: HostFacts) -> Iterator[Finding]:
    if not chips:
        return
    # vLLM refuses to start unless its share is free. SGLang fits itself into what is left.
    spare = {"vllm": 1 - Launch(process).memory_share, "sglang": 0.5}.get(process.engine, 1)
    lines = []
    for chip in chips:
        holders = [f"pid {h.pid} ({facts.commands.get(str(h.pid)) or h.name})" for h in chip.holders[:3]]
        who = ", ".join(holders) or "a process that npu-smi does not list"
        lines.append(f"chip {chip.id}: {chip.used_mb} of {chip.total_mb} MB, held by {who}")
    yield found(
        "npu-busy",
        f"chips {spans(chip.id for chip in chips)}, which {process.role} needs, are in use",
        "\n".join(lines[:4] + [f"and {len(lines) - 4} more"] * (len(lines) > 4)),
        "Wait or ask their user, or choose others with `devices` (`devices: free` picks idle ones).",
        certain=any(chip.taken_mb > spare * chip.total_mb for chip in chips),
    )
