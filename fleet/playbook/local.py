"""`localhost`: the controller itself, where the hosts' functions run in this process, or else in a sandbox."""

from __future__ import annotations

import atexit
import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from fleet.errors import Failed
from fleet.remote import shell

if TYPE_CHECKING:
    from fleet.ssh import Link, Pool

atexit.register(shell.stop_all)  # commands have sessions of their own, which Ctrl-C does not reach


@runtime_checkable
class Sandbox(Protocol):
    """A pool whose hosts share the controller's machine, so that the user's code has to be confined."""

    def sandboxed(self) -> Pool:
        """The same hosts, for the user's code."""

    def controller(self) -> Link:
        """Where tasks on `localhost` run."""

    def downloads(self) -> Path:
        """The folder that stands for the controller's / when a file is fetched."""


def redirected(dest: str, playbook_dir: str, sandbox: Sandbox) -> str:
    """The same path below the sandbox's downloads. A final slash has a meaning, so it stays."""
    absolute = os.path.abspath(os.path.join(playbook_dir, os.path.expanduser(dest)))
    return f"{sandbox.downloads()}{absolute}{'/' if dest.endswith('/') else ''}"


class LocalLink:
    def __init__(self, folder: Path, become: bool, confined: Link | None = None) -> None:
        if become and os.geteuid() != 0:
            raise Failed("become is not supported on localhost", fix="Add 'become: false' to the task.")
        self._folder = folder
        self._confined = confined

    def call(self, name: str, /, **arguments: Any) -> Any:
        module, function = name.rsplit(".", 1)
        if module == "builtin.commands":
            arguments.setdefault("chdir", ".")
        for key in arguments.keys() & {"path", "dest", "chdir"}:  # as in Ansible, they start at the playbook
            if arguments[key] and not arguments[key].startswith(("~", "$")):
                arguments[key] = os.path.join(self._folder, arguments[key])
        if self._confined:
            return self._confined.call(name, **arguments)
        try:
            return getattr(importlib.import_module(f"fleet.remote.{module}"), function)(**arguments)
        except Exception as error:  # as a link reports whatever a host's function raises
            raise Failed(f"localhost: {error}") from None
