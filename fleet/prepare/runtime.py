"""Run something once where a process would run, before the process exists."""

from __future__ import annotations

from collections.abc import Sequence

from fleet.plan import render_script
from fleet.plan.model import Process
from fleet.prepare.preparation import Preparation
from fleet.remote.containers import RUN_SCRIPT, run_command, script_input
from fleet.remote.shell import Completed


def run_in(preparation: Preparation, process: Process, argv: Sequence[str], timeout: float) -> Completed:
    """Run `argv` in a process's exact launch environment."""
    runtime = preparation.runtime(process)
    script = render_script(preparation.plan, preparation.as_prepared(process), argv)
    # The running service may hold the published ports.
    options = [word for word in runtime.options if not word.startswith("--publish=")]
    command = script_runner(preparation, process, runtime.image, options)
    return preparation.pool.link(process.host).run(command, stdin=script_input(script), timeout=timeout)


def script_runner(preparation: Preparation, process: Process, image: str | None, options: Sequence[str]) -> list[str]:
    """The host command that runs a script from its input: in the user's container, in `image`, or on the host."""
    docker = preparation.runtime(process).docker
    if process.existing_container:
        return [*docker, "exec", "--interactive", process.existing_container, *RUN_SCRIPT]
    if image:
        return run_command(docker, image, [*options, "--rm", "--interactive"], RUN_SCRIPT)
    return list(RUN_SCRIPT)
