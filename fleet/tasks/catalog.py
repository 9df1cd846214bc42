"""Every task by name: the general ones and fleet's own."""

from __future__ import annotations

from fleet.playbook.task import Task
from fleet.tasks import check, container, image, install, tune, weights
from fleet.tasks.builtin import TASKS as GENERAL
from fleet.tasks.processes.steps import TASKS as PROCESSES


def catalog() -> dict[str, Task]:
    own = {"check": check, "image": image, "install": install, "weights": weights, "container": container, "tune": tune}
    return {**GENERAL, **PROCESSES, **{name: module.TASK for name, module in own.items()}}
