"""What `up`, `restart`, `down` and `status` return. Every other verb has its results in its own file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

State = Literal["starting", "ready", "failed", "stopped", "unknown"]


@dataclass(frozen=True)
class Up:
    endpoint: str | None  # None where no role takes requests, or `only` left some down
    changed: int  # processes started or stopped, and other steps that changed something
    model: str | None = None
    curl: str = field(default="", compare=False)  # a command that sends the endpoint a request
    behind_bastion: bool = field(default=False, compare=False)  # so the controller may need a tunnel to the endpoint
    phases: dict[str, float] = field(default_factory=dict, compare=False)  # seconds, by play of up.yaml or of a hook
    stages: dict[str, float] = field(default_factory=dict, compare=False)  # seconds, of the slowest process's start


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
class WatcherStatus:
    who: str
    alive: bool  # it is in a round, or has kept to its schedule
    seen: float  # seconds ago
    problems: list[str]  # what it has not mended; empty unless it is alive


@dataclass(frozen=True)
class Status:
    name: str
    owner: str
    endpoint: str | None
    processes: list[ProcessStatus]
    answering: bool | None = None  # None unless probed
    probe: str = ""  # the answer, or why there was none
    kv: str = ""  # after a probe of prefill and decode: that KV cache moved, or why that is not confirmed
    watcher: WatcherStatus | None = None  # None if `fleet watch` has never run

    @property
    def ready(self) -> bool:
        return all(process.state == "ready" for process in self.processes) and self.answering is not False
