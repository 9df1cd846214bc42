"""The interpreters in which fleet runs its own code where a process will run, before the process exists."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from fleet.plan import render_script
from fleet.plan.model import Process
from fleet.prepare.preparation import Preparation
from fleet.remote.builtin import attributes
from fleet.remote.containers import Location
from fleet.ssh import Controller, Link
from fleet.ssh.bootstrap import NESTED_ARGUMENTS
from fleet.ssh.inner import Interpreter, python_arguments
from fleet.transfer import Party

_FOR_SERVERS = re.compile(r"FLEET_(FILES|NIC|ADDRESS)")


def host_interpreter(link: Link | Controller) -> Interpreter:
    """The Python that fleet itself uses on the host, but with its site-packages."""
    return Interpreter(Location(), shlex.join(["exec", link.executable, *python_arguments()]), is_private=False)


def job_interpreter(
    preparation: Preparation, process: Process, image: str | None = None, options: Sequence[str] = ()
) -> Interpreter:
    """A process's Python, scripts and variables, without what only a server needs.

    It runs in a new container of `image`, with these options of `docker run`, or else in the live environment.
    """
    script = _job_script(preparation, process, [process.python, *python_arguments()])
    location = _location(preparation, process, image, ["--network=host", "--log-driver=none", *options])
    return Interpreter(location, script)


def parties_beside(stack: ExitStack, preparation: Preparation, processes: Sequence[Process]) -> list[Party]:
    """Where files for each of these are written: in the user's own container, or else on the host."""

    def party(number: int) -> Party:
        process = processes[number]
        if not process.existing_container:
            return preparation.party(process.host)
        script = _job_script(preparation, process, [process.python, *NESTED_ARGUMENTS])
        command = Interpreter(_location(preparation, process, None, []), script).command()
        link = preparation.pool.link(process.host)
        inside = stack.enter_context(link.nested(*command))
        inside.call(attributes.set_umask, link.call(attributes.umask))  # a container does not inherit the login's
        return preparation.party(process.host, inside)

    return list(preparation.pool.all(range(len(processes)), party).values())


def _job_script(preparation: Preparation, process: Process, argv: list[str]) -> str:
    env = {name: value for name, value in process.env.items() if not _FOR_SERVERS.search(value or "")}
    return render_script(preparation.plan, replace(process, env=env, workdir=None, files={}, key_file=None), argv)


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
