"""fleet gathers the everyday facts itself. A playbook that names any other gets Ansible's `setup` in its place."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from fleet.errors import BadInput
from fleet.playbook.model import Play, walk
from fleet.playbook.task import Call, FindModule, ModuleSearch, Result, Task

_log = logging.getLogger("fleet")

_OTHER_FACTS = (
    *(r"(?:bios|board|chassis|product|virtualization|userspace|distribution_file|real|effective)_\w+", "lsb", "dns"),
    *("all_ipv6_addresses", "default_ipv6", "apparmor", "selinux", "fips", "cmdline", "proc_cmdline", "domain"),
    *("devices", "device_links", "mounts", "lvm", "memory_mb", "swaptotal_mb", "swapfree_mb", "uptime_seconds"),
    *("processor", "processor_cores", "processor_count", "processor_threads_per_core", "system_vendor", "is_chroot"),
    *("machine_id", "kernel_version", "distribution_minor_version", "user_gecos", r"ssh_host_key_\w+", "form_factor"),
    r"\w+\W{1,4}(?:ipv4\W{1,4})?(?:macaddress|netmask|network|broadcast|mtu|ipv6)",
)
_MENTION = re.compile(rf"\bansible_(?:facts(?:\.|\[.|\.get\(.))?({'|'.join(_OTHER_FACTS)})\b".encode())
_FOLDERS = ("templates", "vars", "group_vars", "host_vars")


class Gathering:
    """The task `setup`. Which one that is can be said only when the whole playbook has been read."""

    def __init__(self, own: Task) -> None:
        self._task = own

    def run(self, call: Call) -> Result:
        return self._task.run(call)

    def choose(self, plays: Sequence[Play], find_module: FindModule, search: ModuleSearch) -> None:
        for path in _files_of(plays):
            if mention := _MENTION.search(path.read_bytes()):
                try:
                    self._task = find_module(search)
                except BadInput as error:
                    _log.warning("%s uses the fact %s, which fleet lacks. %s", path, mention[1].decode(), error.fix)
                return


def _files_of(plays: Sequence[Play]) -> list[Path]:
    steps = [step for play in plays for step in walk(play.steps + play.handlers, into_includes=True)]
    roles = {role.path for step in steps for role in step.settings.roles}
    folders = {play.folder / name for play in plays for name in _FOLDERS}
    folders |= {role / name for role in roles for name in ("tasks", "defaults", *_FOLDERS)}
    named = {Path(step.where.rpartition(":")[0]) for step in steps}
    paths = named.union(*(folder.rglob("*") for folder in folders))
    return [path for path in sorted(paths) if os.path.isfile(path) and os.access(path, os.R_OK)]
