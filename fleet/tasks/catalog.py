"""Every task by name: the general ones and fleet's own."""

from __future__ import annotations

from fleet.playbook.task import Task
from fleet.tasks import builtin, lifecycle, prepare


def catalog() -> dict[str, Task]:
    return {**builtin.TASKS, **prepare.TASKS, **lifecycle.TASKS}
