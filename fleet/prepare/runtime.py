"""The interpreters in which fleet runs its own code where a process will run, before the process exists."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from fleet.plan import render_script
from fleet.plan.model import Process
from fleet.prepare.preparation import Preparation
from fleet.remote.containers import Location
from fleet.ssh import Link
from fleet.ssh.inner import Interpreter, python_arguments

_FOR_SERVERS = re.compile(r"FLEET_(FILES|NIC|ADDRESS)")


def host_interpreter(link: Link) -> Interpreter:
    """The Python that fleet itself uses on the host, but with its site-packages."""
    return Interpreter(Location(), shlex.join(["exec", link.executable, *python_arguments()]))


def job_interpreter(
    preparation: Preparation, process: Process, image: str | None = None, options: Sequence[str] = ()
) -> Interpreter:
    """A process's Python, scripts and variables, without what only a server needs.

    It runs in a new container of `image`, with these options of `docker run`, or else in the live environment.
    """
    env = {name: value for name, value in process.env.items() if not _FOR_SERVERS.search(value or "")}
    bare = replace(process, env=env, workdir=None, files={}, key_file=None)
    script = render_script(preparation.plan, bare, [process.python, *python_arguments()])
    location = _location(preparation, process, image, ["--network=host", "--log-driver=none", *options])
    return Interpreter(location, script)


def launch_interpreter(preparation: Preparation, process: Process, arguments: Sequence[str] = ()) -> Interpreter:
    """A process's exact launch environment. The launch script expands `arguments`, which become `sys.argv[1:]`."""
    runtime = preparation.runtime(process)
    python = "python" if process.python == "python3" else process.python
    argv = [python, *python_arguments(keep_workdir=True), *arguments]
    script = render_script(preparation.plan, preparation.as_prepared(process), argv)
    # The running service may hold the published ports.
    options = [word for word in runtime.options if not word.startswith("--publish=")]
    return Interpreter(_location(preparation, process, runtime.image, options), script)


def _location(preparation: Preparation, process: Process, image: str | None, options: Sequence[str]) -> Location:
    return Location(preparation.runtime(process).docker, process.existing_container, image, [*options, "--rm"])
