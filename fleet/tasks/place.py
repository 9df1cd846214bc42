"""Run something once where a process would run, before the process exists."""

from __future__ import annotations

from collections.abc import Sequence

from fleet.plan import render_script
from fleet.plan.model import Process
from fleet.remote.containers import run_command
from fleet.tasks.rollout import Rollout


def command_in(rollout: Rollout, process: Process, argv: Sequence[str]) -> list[str]:
    """The host command that runs `argv` in a process's exact launch environment."""
    runtime = rollout.runtime(process)
    script = render_script(rollout.plan, rollout.as_prepared(process), argv)
    if process.existing_container:
        return [*runtime.docker, "exec", process.existing_container, "bash", "-c", script]
    if runtime.image:
        # The running service may hold the published ports.
        options = [word for word in runtime.options if not word.startswith("--publish=")]
        return run_command(runtime.docker, runtime.image, [*options, "--rm"], ["bash", "-c", script])
    return ["bash", "-c", script]
