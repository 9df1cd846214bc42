"""What the verbs return."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fleet.errors import FleetError

State = Literal["starting", "ready", "failed", "stopped", "unknown"]


@dataclass(frozen=True)
class Up:
    endpoint: str | None  # None where no role takes requests, or `only` left some down
    changed: int  # processes started or stopped, and other steps that changed something
    model: str | None = None
    curl: str = field(default="", compare=False)  # a command that sends the endpoint a request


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


class LogBatch(NamedTuple):
    """Lines of one process that arrived together."""

    role: str
    instance: int
    rank: int
    host: str
    label: str  # the role alone if it has one process, and otherwise ROLE.INSTANCE.RANK
    lines: list[str]


@dataclass(frozen=True)
class CommandResult:
    rc: int | None  # None if the command could not be run, or its host was lost
    stdout: str
    stderr: str
    error: FleetError | None = None  # why `rc` is None


@dataclass(frozen=True)
class RenderedProcess:
    id: str
    role: str
    instance: int
    rank: int
    host: str
    port: int | None
    devices: list[int]
    files: dict[str, str]
    argv: list[str]
    env: dict[str, str]
    unset: list[str]
    script: str


@dataclass(frozen=True)
class Rendered:
    name: str
    endpoint: str | None
    processes: list[RenderedProcess]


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


@dataclass(frozen=True)
class Usage:
    hosts: list[str]  # all that were asked
    holdings: list[ChipUsage]
    unknown: dict[str, str]  # why, for each host that did not answer
