"""What the plan alone gives away."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from fleet.checks.finding import Finding, found, merged, spans
from fleet.checks.kv import check_kv
from fleet.checks.launch import Launch, launches
from fleet.checks.model import check_method
from fleet.checks.versions import check_versions, planned
from fleet.plan.hardware import HARDWARE
from fleet.plan.model import Plan

_KEY_FLAGS = ("api-key", "admin-api-key", "hf-token")


def check_offline(plan: Plan) -> list[Finding]:
    findings = [*check_versions(plan), *check_kv(plan), *_sharing(plan), *_chips(plan), *_roles(plan)]
    for launch in launches(plan):
        findings += [*_derived(plan, launch), *_flags(launch)]
        if launch.vllm_ascend and (method := launch.flags.get("quantization")):
            findings += check_method(method, planned(plan, launch.process, "vllm-ascend"), f"--quantization {method}")
    return merged(findings)


def _sharing(plan: Plan) -> Iterator[Finding]:
    """The plan gives nothing twice on one host, but two hosts may be names for one machine."""
    by_address = itertools.groupby(sorted(plan.processes, key=lambda p: p.address), lambda p: p.address)
    for one, other in (pair for _, group in by_address for pair in itertools.combinations(group, 2)):
        if ports := one.ports.keys() & other.ports.keys():
            uses = f"{one.id}: {one.ports[min(ports)]}; {other.id}: {other.ports[min(ports)]}"
            message = f"{one.role} and {other.role} both want port {spans(ports)}"
            yield found("port-overlap", message, uses, "Give one of them another port.", certain=True, host=one.host)
        chips = set(one.devices) & set(other.devices)
        if chips and {one.engine, other.engine} <= {"vllm", "sglang"}:
            shares = Launch(one).memory_share, Launch(other).memory_share
            if sum(shares) > 1:
                yield found(
                    "chip-overlap",
                    f"{one.role} and {other.role} both use chips {spans(chips)}",
                    f"they ask for {shares[0]:.0%} and {shares[1]:.0%} of the memory",
                    "Give each its own `devices`, or lower the memory fractions.",
                    certain=one.engine == other.engine == "vllm" and "encode" not in (one.kind, other.kind),
                    host=one.host,
                )


def _chips(plan: Plan) -> Iterator[Finding]:
    """The plan has already refused sizes that exceed `devices`. Hosts of other shapes exist, so this only warns."""
    for process in plan.processes:
        usual = HARDWARE[process.hardware].chips
        if usual and (beyond := [chip for chip in process.devices if chip >= usual]):
            message = f"{process.role} uses chips {spans(beyond)}, which the usual {process.hardware} host lacks"
            fix = "Check `hardware` and `devices`."
            yield found("chip-count", message, f"it has chips 0-{usual - 1}", fix, host=process.host)


def _roles(plan: Plan) -> Iterator[Finding]:
    kinds = {process.kind for process in plan.processes}
    if kinds & {"prefill", "decode"} and "encode" not in kinds and (absent := {"prefill", "decode", "proxy"} - kinds):
        message = f"prefill and decode answer together, through a proxy, and there is no {' or '.join(sorted(absent))}"
        yield found("pd-roles", message, f"roles: {', '.join(sorted(kinds))}", "Add it, unless it runs elsewhere.")


def _derived(plan: Plan, launch: Launch) -> Iterator[Finding]:
    """Values copied from another lab's script, which override what fleet worked out."""
    process = launch.process
    instance = next(each for each in plan.instances if each.id == f"{process.role}.{process.instance}")
    head = instance.processes[0]

    def conflict(name: str, value: str, derived: str, certain: bool = False) -> Finding:
        message = f"{launch.role} sets {name} by hand, against what follows from the inventory"
        fix = f"Remove {name}; fleet derives it."
        return found("derived-conflict", message, f"{value}, not {derived}", fix, certain=certain, host=process.host)

    def is_ours(value: str) -> bool:
        return not value or "$" in value or "{{" in value

    for name in ("HCCL_IF_IP", "VLLM_HOST_IP", "SGLANG_HOST_IP"):
        value = process.env.get(name) or ""
        if not is_ours(value) and value != process.address:
            yield conflict(name, value, process.address)
    for flag in ("data-parallel-address", "master-addr", "dist-init-addr"):
        value = launch.flags.get(flag, "")
        address = (value.rpartition(":")[0] if flag == "dist-init-addr" else value).strip("[]")
        if len(instance.processes) > 1 and not is_ours(value) and address != head.address:
            yield conflict(f"--{flag}", value, head.address)
    visible, chips = process.env.get("ASCEND_RT_VISIBLE_DEVICES") or "", ",".join(map(str, process.devices))
    if chips and not is_ours(visible) and visible.replace(" ", "") != chips:
        yield conflict("ASCEND_RT_VISIBLE_DEVICES", visible, chips)
    for flag in ("node-rank", "data-parallel-rank", "data-parallel-start-rank"):
        ranks = [Launch(each).flags.get(flag) for each in instance.processes] if process is head else []
        if len(ranks) > 1 and len(set(ranks)) == 1 and ranks[0] and (flag == "node-rank" or launch.count("nnodes") < 2):
            yield conflict(f"--{flag}", f"{ranks[0]} on every rank", "one of its own on each", certain=True)
    role = {"prefill": "kv_producer", "decode": "kv_consumer"}.get(process.kind)
    stated = launch.json("kv-transfer-config").get("kv_role", role)
    if role and stated not in (role, "kv_both"):
        yield conflict("kv_role", str(stated), role, certain=bool(launch.mooncake))
    if process.devices and launch.count("base-gpu-id"):  # it counts within the role's own `devices`
        yield conflict("--base-gpu-id", launch.flags["base-gpu-id"], "0; choose chips with `devices`")
    listens = launch.flags.get("host", "")
    if listens in ("localhost", "127.0.0.1") and listens != process.address and process.kind in ("prefill", "decode"):
        yield conflict("--host", listens, "an address that the proxy can reach")


def _flags(launch: Launch) -> Iterator[Finding]:
    for flag in filter(launch.flags.get, _KEY_FLAGS):
        message = f"{launch.role} has a key on its command line, where every user of the host can read it"
        fix = "Put it in a variable on this machine and name that in `api_key_env`."
        yield found("key-in-args", message, f"--{flag}", fix if flag == "api-key" else "Take it out of `args`.")
    tokens, sequences = launch.count("max-num-batched-tokens"), launch.count("max-num-seqs")
    if launch.vllm and 0 < tokens < sequences:
        message = f"{launch.role} allows fewer tokens than sequences in a batch"
        evidence = f"--max-num-batched-tokens {tokens}, --max-num-seqs {sequences}"
        yield found("batch-size", message, evidence, "Raise the first, or lower the second.", certain=True)
