"""What the verbs return."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

State = Literal["starting", "ready", "failed", "stopped", "unknown"]


@dataclass(frozen=True)
class Up:
    endpoint: str | None  # None where no role takes requests, or `only` left some down
    changed: int  # processes started or stopped, and other steps that changed something
    model: str | None = None


@dataclass(frozen=True)
class Down:
    stopped: int


@dataclass(frozen=True)
class ProcessStatus:
    role: str
    instance: int
    rank: int
    host: str
    port: int | None
    devices: list[int]
    state: State
    pid: int | None = None
    uptime: float | None = None  # seconds
    attempts: int = 0  # since it was last stopped on purpose
    commits: dict[str, str] = field(default_factory=dict)
    detail: str = ""  # how and when it ended, or why its state is unknown


@dataclass(frozen=True)
class Status:
    name: str
    owner: str
    endpoint: str | None
    processes: list[ProcessStatus]
    answering: bool | None = None  # None unless probed
    probe: str = ""  # the answer, or why there was none
    kv: str = ""  # after a probe of prefill and decode: that KV cache moved, or why that is not confirmed

    @property
    def ready(self) -> bool:
        return all(process.state == "ready" for process in self.processes) and self.answering is not False


class LogLine(NamedTuple):
    role: str
    instance: int
    rank: int
    host: str
    text: str


@dataclass(frozen=True)
class ChipUsage:
    """Chips and ports that one process holds on a host. Without a deployment, fleet did not start it."""

    host: str
    devices: list[int]
    ports: list[int]
    deployment: str | None
    process: str
    owner: str | None
    uptime: float | None
