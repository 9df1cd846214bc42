"""Every task by name: the general ones and fleet's own."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fleet.playbook.loader import load_playbook
from fleet.playbook.model import Play
from fleet.playbook.task import Task
from fleet.tasks import builtin, lifecycle, prepare
from fleet.tasks.modules import find_module


def load_with_all_tasks(path: Path, extra_vars: Mapping[str, Any] | None = None) -> list[Play]:
    return load_playbook(path, catalog(), find_module, extra_vars)


def catalog() -> dict[str, Task]:
    return {**builtin.TASKS, **prepare.TASKS, **lifecycle.TASKS}
