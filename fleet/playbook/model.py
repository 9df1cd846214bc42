"""A loaded playbook. Imports are expanded, and each step carries all that it inherits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet.playbook.task import Task


@dataclass(frozen=True)
class Settings:
    """The keywords that pass from a play, block or import to what is inside. Switches may be templates."""

    when: tuple[Any, ...] = ()
    tags: tuple[str, ...] = ()
    vars: Mapping[str, Any] = field(default_factory=dict)
    environment: tuple[Any, ...] = ()
    notify: tuple[str, ...] = ()
    delegate_to: str | None = None
    any_errors_fatal: Any = False
    become: Any = None
    check_mode: Any = None
    diff: Any = None
    ignore_errors: Any = False
    no_log: Any = False
    run_once: Any = False


@dataclass(frozen=True)
class Step:
    name: str
    where: str
    folder: Path
    settings: Settings
    task: Task | None  # None is `meta: flush_handlers`
    action: str = ""  # the name of the task, without its collection
    args: Mapping[str, Any] = field(default_factory=dict)
    loop: Any = None
    flatten: bool = False
    loop_control: Mapping[str, Any] = field(default_factory=dict)
    register: str | None = None
    until: tuple[Any, ...] = ()
    retries: Any = None
    delay: Any = 5
    changed_when: tuple[Any, ...] = ()
    failed_when: tuple[Any, ...] = ()
    listen: tuple[str, ...] = ()


@dataclass(frozen=True)
class Block:
    block: Steps
    rescue: Steps = ()
    always: Steps = ()


Steps = tuple["Step | Block", ...]


@dataclass(frozen=True)
class Play:
    name: str
    where: str
    folder: Path
    hosts: Any
    settings: Settings
    steps: Steps
    handlers: tuple[Step, ...] = ()
    serial: Any = None


def walk(steps: Steps) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Block):
            yield from walk(step.block + step.rescue + step.always)
        else:
            yield step
