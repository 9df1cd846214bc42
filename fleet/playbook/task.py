"""What a task is. The runner is handed its tasks and knows nothing else about them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fleet.events import Listener

if TYPE_CHECKING:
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
