"""The general tasks, by their Ansible names."""

from collections.abc import Mapping

from fleet.playbook.task import Task
from fleet.tasks.builtin import commands, copying, fetch, files, system, values

TASKS: Mapping[str, Task] = {
    "assert": values.ASSERT,
    "command": commands.COMMAND,
    "copy": copying.COPY,
    "debug": values.DEBUG,
    "fail": values.FAIL,
    "fetch": fetch.FETCH,
    "file": files.FILE,
    "lineinfile": files.LINEINFILE,
    "script": commands.SCRIPT,
    "set_fact": values.SET_FACT,
    "setup": system.SETUP,
    "shell": commands.SHELL,
    "stat": files.STAT,
    "sysctl": system.SYSCTL,
    "template": copying.TEMPLATE,
    "uri": system.URI,
    "wait_for": system.WAIT_FOR,
}
