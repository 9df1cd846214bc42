"""`async` and async_status: work that runs on the host by itself, and so outlasts a lost link or the run."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

from fleet.errors import Unreachable
from fleet.playbook.task import Call, Result, Task
from fleet.remote.builtin import jobs
from fleet.ssh.bootstrap import program, sources_for, wire_name
from fleet.ssh.calls import Call as RemoteCall

P = ParamSpec("P")
GRACE_SECONDS = 30  # beyond a job's limit, for its host to come back


def run_as_job(
    call: Call, function: Callable[P, Mapping[str, Any]], /, *positional: P.args, **named: P.kwargs
) -> Result:
    """The function's result, or with `poll: 0` the job's id."""
    arguments = dict(RemoteCall.of(function, *positional, **named).arguments)
    code = program(
        jobs.work_on,
        sources=sources_for(function),
        function=wire_name(function),
        arguments=arguments,
        seconds=call.async_seconds,
    )
    status: Result = call.connect().call(jobs.start, code)
    if not call.poll:
        return {**status, "changed": True}
    job, deadline = status["ansible_job_id"], time.monotonic() + call.async_seconds + GRACE_SECONDS
    while not status["finished"]:
        try:
            status = call.connect().call(jobs.status, job, wait=call.poll)
        except Unreachable:  # the job may be restarting the host's network
            if time.monotonic() > deadline:
                raise
            call.hang_up()
            time.sleep(1)
    call.connect().call(jobs.erase, job)
    return status


def with_lines(result: Result) -> Result:
    lines = {
        f"{key}_lines": result[key].splitlines() for key in ("stdout", "stderr") if isinstance(result.get(key), str)
    }
    return {**lines, **result}


def _async_status(call: Call) -> Result:
    job = str(call.args["jid"])
    if call.args.get("mode") == "cleanup":
        return {"ansible_job_id": job, "erased": call.connect().call(jobs.erase, job)}
    status = call.connect().call(jobs.status, job, wait=0)
    return with_lines({"stdout": "", "stderr": "", **{key: status[key] for key in status if not key.startswith("_")}})


ASYNC_STATUS = Task(_async_status, ("jid", "mode"), ("jid",), choices={"mode": ("status", "cleanup")})
