"""Hosts without an accelerator."""

from fleet.plan.hardware.base import Hardware

MODELS = [Hardware("cpu", vendor="cpu", chips=None)]
