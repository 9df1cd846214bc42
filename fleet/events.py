"""What a running verb reports. The library prints nothing; callers draw these."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["play", "task", "result", "progress", "process", "note", "warning"]


@dataclass(frozen=True)
class Event:
    """One thing that happened. It may be delivered from any thread.

    play, task  `subject` began
    result      task `subject` ended on `host`; `state` is ok, changed, skipped, failed, ignored or unreachable
    progress    long work `subject` on `host` moved on; `text` says how far
    process     process `subject` is in `state`; `text` is its stage
    note, warning   `text` is for the user; `state` is waiting if it says that `host` is slow to answer
    """

    kind: Kind
    subject: str = ""
    text: str = ""
    host: str = ""
    state: str = ""
    fraction: float | None = None


Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of a caller that passed none."""
