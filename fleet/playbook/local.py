"""`localhost`: the controller itself, where the hosts' functions run in this process, or else in a sandbox."""

from __future__ import annotations

import atexit
import os
import pwd
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ParamSpec, Protocol, TypeVar, runtime_checkable

from fleet.errors import Failed
from fleet.remote import shell
from fleet.remote.channel import helper
from fleet.ssh import Caller, InProcess, Items, Link, Pool

P = ParamSpec("P")
R = TypeVar("R")

atexit.register(helper.clean_up)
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
    """The Caller for tasks on `localhost`. `confined` is the sandbox's link, if there is a sandbox."""

    def __init__(self, folder: Path, user: str | None, confined: Link | None = None) -> None:
        if user and user != pwd.getpwuid(os.geteuid()).pw_name:
            raise Failed("become is not supported on localhost", fix="Add 'become: false' to the task.")
        self._folder = folder
        self._confined = confined

    def call(self, function: Callable[P, R], /, *_: P.args, **arguments: P.kwargs) -> R:
        self._anchor_paths(arguments)
        if self._confined:
            return self._confined.call(function, *_, **arguments)
        try:
            return function(*_, **arguments)
        except Exception as error:  # A link, too, reports whatever a host's function raises.
            raise Failed(f"localhost: {error}", fix=getattr(error, "fix", "")) from None

    def stream(self, function: Callable[P, Iterator[R | None]], /, *_: P.args, **arguments: P.kwargs) -> Items[R]:
        self._anchor_paths(arguments)
        caller: Caller = self._confined or InProcess()
        return caller.stream(function, *_, **arguments)

    def _anchor_paths(self, arguments: dict[str, object]) -> None:
        """As in Ansible, relative paths start at the playbook's folder, and commands run there."""
        if arguments.get("chdir") == "":
            arguments["chdir"] = "."
        for key in ("path", "dest", "chdir"):
            path = arguments.get(key)
            if isinstance(path, str) and path and not path.startswith(("~", "$")):
                arguments[key] = os.path.join(self._folder, path)
