"""The general tasks, by their Ansible names."""

from collections.abc import Mapping

from fleet.playbook.task import Task
from fleet.tasks.builtin import commands, copying, fetch, files, jobs, power, system, values

TASKS: Mapping[str, Task] = {
    "assert": values.ASSERT,
    "async_status": jobs.ASYNC_STATUS,
    "command": commands.COMMAND,
    "copy": copying.COPY,
    "debug": values.DEBUG,
    "fail": values.FAIL,
    "fetch": fetch.FETCH,
    "file": files.FILE,
    "include_vars": values.INCLUDE_VARS,
    "lineinfile": files.LINEINFILE,
    "pause": power.PAUSE,
    "raw": commands.RAW,
    "reboot": power.REBOOT,
    "script": commands.SCRIPT,
    "set_fact": values.SET_FACT,
    "setup": system.SETUP,
    "shell": commands.SHELL,
    "stat": files.STAT,
    "sysctl": system.SYSCTL,
    "template": copying.TEMPLATE,
    "uri": system.URI,
    "wait_for": system.WAIT_FOR,
    "wait_for_connection": power.WAIT_FOR_CONNECTION,
}
