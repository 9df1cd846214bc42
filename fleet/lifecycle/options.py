"""What the caller of a verb asked for, beside the inventory."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Options:
    owner: str
    api_key: str = field(default="", repr=False)
    inventory_path: str | None = None
    only: tuple[str, ...] = ()  # the roles to change; empty means all
    update: bool = False
    skip_checks: tuple[str, ...] = ()
    timeout: float | None = None  # seconds to wait for readiness, in place of each role's own limit
    take_over: bool = False
    trial: bool = False  # a sweep launches it, only to measure it
