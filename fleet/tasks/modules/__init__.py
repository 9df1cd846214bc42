"""Any other module, from the user's own ansible-core and collections.

fleet imports nothing of Ansible. It reads the files, sends them to the host, and runs them there as a separate program.
"""

from __future__ import annotations

from fleet.playbook.task import ModuleSearch, Task


def find_module(search: ModuleSearch) -> Task:
    from fleet.tasks.modules.shims import task_for  # most playbooks need none of it

    return task_for(search)
