"""Hosts without an accelerator."""

from dataclasses import replace

from fleet.plan.hardware.ascend import MOONCAKE
from fleet.plan.hardware.base import Hardware

CPU = Hardware(
    name="cpu", kv=replace(MOONCAKE, buffer_device="cpu"), build_target="cpu", pyprojects=("pyproject_cpu.toml",)
)
