"""What a task is. The runner is handed its tasks and knows nothing else about them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fleet.events import Listener

if TYPE_CHECKING:
    from fleet.playbook.config import SearchPaths
    from fleet.ssh import Caller

Result = dict[str, Any]
"""What `register` stores, in Ansible's words: changed, failed, skipped, msg and the task's own keys."""


@dataclass(frozen=True)
class Call:
    """One run of one task on one host."""

    host: str
    args: Mapping[str, Any]
    variables: Mapping[str, Any]
    connect: Callable[[], Caller]  # honours become and delegate_to
    emit: Listener
    folder: Path  # of the file that names the task
    environment: Mapping[str, str] = field(default_factory=dict)
    check: bool = False
    diff: bool = False
    context: Any = None  # whatever the runner's caller passed
    address: str | None = None  # at which other hosts reach this one
    hang_up: Callable[[], None] = lambda: None  # the next `connect` then logs in again
    python: Callable[[], object] = lambda: None  # ansible_python_interpreter, of the host that `connect` reaches
    no_log: bool = False
    async_seconds: float = 0  # if not 0, a task that `can_detach` runs as a job with this limit
    poll: float = 0  # 0 leaves that job running


@dataclass(frozen=True)
class Task:
    """`run` returns a result or raises a FleetError, which the runner keeps for its caller."""

    run: Callable[[Call], Result]
    options: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    flags: tuple[str, ...] = ()  # options that arrive as booleans
    aliases: Mapping[str, str] = field(default_factory=dict)
    free_form: str = ""  # the option that takes `task: some text`
    expressions: tuple[str, ...] = ()  # options written like `when`, which arrive unevaluated
    any_option: bool = False
    validate: Callable[[Mapping[str, Any], Path], None] | None = None  # sees the unrendered options, at load
    scope: Literal["host", "deployment"] = "host"  # a deployment's task runs once, and acts on all of its hosts
    read_only: bool = False  # a deployment's task that changes nothing, so a play on some of the hosts may use it
    learns: Literal["facts", "include_vars", "set_fact and register"] = "facts"  # what its `ansible_facts` become
    can_detach: bool = False
    runs_once: bool = False  # as if it had `run_once`
    module: str = ""  # Ansible's module, which takes over when this task lacks an option


@dataclass(frozen=True)
class ModuleSearch:
    name: str
    collections: tuple[str, ...]  # in which a short name is looked for first
    libraries: tuple[Path, ...]  # folders of the user's own modules
    paths: SearchPaths


FindModule = Callable[[ModuleSearch], Task]
"""Raises BadInput, which says what to install."""
