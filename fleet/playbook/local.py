"""`localhost`: the controller itself, where the hosts' functions run in this process."""

from __future__ import annotations

import atexit
import importlib
import os
from pathlib import Path
from typing import Any

from fleet.errors import Failed
from fleet.remote import shell

atexit.register(shell.stop_all)  # commands have sessions of their own, which Ctrl-C does not reach


class LocalLink:
    def __init__(self, folder: Path, become: bool) -> None:
        if become and os.geteuid() != 0:
            raise Failed("become is not supported on localhost", fix="Add 'become: false' to the task.")
        self._folder = folder

    def call(self, name: str, /, **arguments: Any) -> Any:
        module, function = name.split(".")
        if module == "commands":
            arguments.setdefault("chdir", ".")
        for key in arguments.keys() & {"path", "dest", "chdir"}:  # as in Ansible, they start at the playbook
            if arguments[key] and not arguments[key].startswith(("~", "$")):
                arguments[key] = os.path.join(self._folder, arguments[key])
        try:
            return getattr(importlib.import_module(f"fleet.remote.{module}"), function)(**arguments)
        except Exception as error:  # as a link reports whatever a host's function raises
            raise Failed(f"localhost: {error}") from None
