"""A loaded playbook. Imports and roles are expanded, and each step carries all that it inherits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet.playbook.task import Task

Variables = Mapping[str, Any]


@dataclass(frozen=True)
class Role:
    name: str
    path: Path
    defaults: Variables  # with those of its dependencies
    vars: Variables


@dataclass(frozen=True)
class Settings:
    """The keywords that pass from a play, role, block or import to what is inside. Switches may be templates."""

    when: tuple[Any, ...] = ()
    tags: tuple[str, ...] = ()
    vars: Variables = field(default_factory=dict)  # of blocks and tasks
    params: Variables = field(default_factory=dict)  # of roles and includes
    roles: tuple[Role, ...] = ()  # that it is inside of, outermost first
    collections: tuple[str, ...] = ()
    module_defaults: Mapping[str, Variables] = field(default_factory=dict)
    environment: tuple[Any, ...] = ()
    notify: tuple[str, ...] = ()
    delegate_to: str | None = None
    delegate_facts: Any = False
    connection: str | None = None
    any_errors_fatal: Any = False
    become: Any = None
    become_user: str | None = None
    check_mode: Any = None
    diff: Any = None
    ignore_errors: Any = False
    no_log: Any = False
    run_once: Any = False
    throttle: Any = 0


@dataclass(frozen=True)
class Step:
    name: str
    where: str
    folder: Path
    settings: Settings
    task: Task | None  # None is `meta`
    action: str = ""  # the name of the task, without ansible.builtin; or what `meta` does
    args: Mapping[str, Any] = field(default_factory=dict)
    loop: Any = None
    lookup: str = ""  # `items` for `with_items`, which makes the list from `loop`
    loop_control: Mapping[str, Any] = field(default_factory=dict)
    register: str | None = None
    until: tuple[Any, ...] = ()
    retries: Any = None
    delay: Any = 5
    changed_when: tuple[Any, ...] = ()
    failed_when: tuple[Any, ...] = ()
    listen: tuple[str, ...] = ()
    async_seconds: Any = 0
    poll: Any = 15
    includes: Steps = ()  # for an include: its steps, where they are known before the run

    @property
    def role(self) -> Role | None:
        return self.settings.roles[-1] if self.settings.roles else None


@dataclass(frozen=True)
class Block:
    block: Steps
    rescue: Steps = ()
    always: Steps = ()
    is_role: bool = False
    once: str | None = None  # names a role with its parameters, if that runs only once in a play


Steps = tuple["Step | Block", ...]


@dataclass(frozen=True, eq=False)
class Included:
    """What an include's task returns, for the runner to go through."""

    name: str
    steps: Steps
    handlers: tuple[Step, ...] = ()
    public: tuple[Role, ...] = ()  # whose variables the rest of the play sees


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
    vars: Variables = field(default_factory=dict)
    vars_files: tuple[Any, ...] = ()  # each is its variables, or a list of names that depend on the host
    public: tuple[Role, ...] = ()
    remote_user: str | None = None
    force_handlers: bool = False
    max_fail_percentage: Any = None


def walk(steps: Steps, into_includes: bool = False) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Block):
            yield from walk(step.block + step.rescue + step.always, into_includes)
        else:
            yield step
            yield from walk(step.includes if into_includes else (), into_includes)
