"""What a run of plays returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fleet.errors import FleetError, Refused, Unreachable

if TYPE_CHECKING:
    from fleet.playbook.model import Play
    from fleet.playbook.task import Result


@dataclass
class Recap:
    """Ansible's counts for each host that took part, and the errors that were neither ignored nor rescued."""

    hosts: dict[str, dict[str, int]] = field(default_factory=dict)
    errors: list[FleetError] = field(default_factory=list)
    registered: dict[str, dict[str, Result]] = field(default_factory=dict, compare=False)  # by host, then by name

    @property
    def exit_code(self) -> int:
        for code in (Unreachable.exit_code, Refused.exit_code):
            if any(error.exit_code == code for error in self.errors):
                return code
        return 1 if self.errors else 0


@dataclass(frozen=True)
class ChangedTask:
    """A task, or one turn of its loop, that changed something on one host."""

    play: Play
    title: str
    text: str


@dataclass(frozen=True)
class PlaybookRun:
    recap: Recap
    changed: list[ChangedTask]
