"""A plan that every check passes, to be spoiled one way at a time."""

import json
import struct

from fleet.inventory import parse_inventory
from fleet.plan import make_plan

INVENTORY = """
hardware: ascend-a2
hosts:
  p: {address: 198.51.100.1, roles: [prefill, proxy]}
  d: {address: 198.51.100.2, roles: [decode]}
image: quay.io/ascend/vllm-ascend:v0.23.0
model: {path: /weights/m}
kv: {connector: MooncakeConnectorV1}
roles:
  prefill: {tp: 4, port: 8100}
  decode: {tp: 2, dp: 2, port: 8200}
"""
IMAGE = "image=quay.io/ascend/vllm-ascend:"


def plan(*overrides):
    return make_plan(parse_inventory(INVENTORY, "demo.yaml", overrides))


def verdicts(findings):
    return {f"{finding.level} {finding.code}" for finding in findings}


def npu_smi(count=8, name="910B3", health="OK", used=3400, jobs=()):
    """An A2's table. `used` is chip 0's memory, and jobs are (pid, MB) on it."""
    rows = [
        "| npu-smi 25.2.0   Version: 25.2.0 |",
        "| NPU Name | Health | Power(W) |",
        "| Chip | Bus-Id | HBM-Usage(MB) |",
    ]
    for card in range(count):
        rows += [
            f"| {card}   {name} | {health} | 90.1   33   0 / 0 |",
            f"| 0 | 0000:C1:00.0 | 0   0 / 0   {3400 if card else used}/ 65536 |",
        ]
    rows += ["| NPU   Chip | Process id | Process name | Process memory(MB) |"]
    return "\n".join(rows + [f"| 0   0 | {pid} | python | {memory} |" for pid, memory in jobs])


def shard(*tensors):
    header = json.dumps({name: {"data_offsets": [4 * n, 4 * n + 4]} for n, name in enumerate(tensors)}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(4 * len(tensors))
