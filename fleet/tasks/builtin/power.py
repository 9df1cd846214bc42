"""reboot, wait_for_connection and pause."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fleet.errors import BadInput, Failed, Unreachable
from fleet.events import Event
from fleet.playbook.options import as_list
from fleet.playbook.task import Call, Result, Task
from fleet.ssh import Link, LoginFailed
from fleet.tasks.builtin.files import number_of

_BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
_SEARCH_PATHS = ("/sbin", "/bin", "/usr/sbin", "/usr/bin", "/usr/local/sbin")
_ASK_SECONDS = 20


def _link(call: Call) -> Link:
    link = call.connect()
    if not isinstance(link, Link):
        raise Failed("this task cannot run on the controller", fix="Give it a host.")
    return link


def _reboot(call: Call) -> Result:
    args, link = call.args, _link(call)
    if call.check:
        return {"changed": True, "elapsed": 0, "rebooted": True}

    def output(line: object) -> str | None:
        done = _link(call).run(["/bin/sh", "-c", str(line)], timeout=_ASK_SECONDS)
        return None if done.rc else done.stdout

    before, began = output(args.get("boot_time_command", _BOOT_ID)), time.monotonic()
    if not before:
        raise Failed(f"{call.host}: cannot tell when it booted, so it is not rebooted", fix="Check boot_time_command.")
    minutes, message = (
        int(number_of(call, "pre_reboot_delay", 0) // 60),
        str(args.get("msg", "Reboot initiated by fleet")),
    )
    line = str(args.get("reboot_command") or f'shutdown -r {minutes} "$0"')
    env = {"PATH": ":".join(map(str, as_list(args.get("search_paths", _SEARCH_PATHS))))}
    try:
        done = link.run(["/bin/sh", "-c", line, message], env=env)
        if 0 < done.rc < 128:  # a signal comes from the shutdown itself
            return {"failed": True, "rebooted": False, "msg": f"the reboot was refused: {done.stderr.strip()}"}
    except Unreachable:
        pass
    time.sleep(number_of(call, "post_reboot_delay", 0))

    def is_back() -> bool:
        booted = output(args.get("boot_time_command", _BOOT_ID))
        return bool(booted) and booted != before and output(args.get("test_command", "whoami")) is not None

    call.emit(Event("progress", "reboot", "waiting for it to come back", call.host))
    why = _until(call, is_back, number_of(call, "reboot_timeout", 600) + 60 * minutes, pause=1)
    result: Result = {"changed": True, "rebooted": True, "elapsed": int(time.monotonic() - began)}
    return {**result, "failed": True, "msg": f"it has not come back from its reboot: {why}"} if why else result


def _wait_for_connection(call: Call) -> Result:
    if call.check:
        return {"skipped": True}

    def answers() -> bool:
        link = call.connect()
        return not isinstance(link, Link) or link.run(["true"]).rc == 0  # the controller is always there

    began = time.monotonic()
    time.sleep(number_of(call, "delay", 0))
    why = _until(call, answers, number_of(call, "timeout", 600), number_of(call, "sleep", 1))
    result: Result = {"elapsed": int(time.monotonic() - began)}
    return {**result, "failed": True, "msg": f"timed out waiting for the connection: {why}"} if why else result


def _until(call: Call, is_there: Callable[[], bool], seconds: float, pause: float) -> str:
    """Why the host is not there when the time is up, or nothing. Few logins may fail, lest the account be locked."""
    deadline, rejections = time.monotonic() + seconds, 0
    while True:
        why = "it answers, and is not ready"
        try:
            if is_there():
                return ""
        except (Unreachable, Failed) as error:  # early in a boot, logins are turned away
            why, rejections = error.message, rejections + isinstance(error, LoginFailed)
            call.hang_up()
        if time.monotonic() > deadline or rejections > 2:
            return why
        time.sleep(pause + 30 * rejections)


def _pause(call: Call) -> Result:
    seconds = max(number_of(call, "seconds", 0) + 60 * number_of(call, "minutes", 0), 1)
    if "prompt" in call.args:
        call.emit(Event("note", text=str(call.args["prompt"])))
    time.sleep(seconds)
    return {"delta": int(seconds), "rc": 0, "stderr": "", "user_input": ""}


def _has_a_time(args: Mapping[str, Any], folder: Path) -> None:
    if not args.keys() & {"seconds", "minutes"}:
        raise BadInput("pause cannot wait for an answer", fix="Give it seconds, or pass the answer with -e.")


_REBOOT_TIMES = ("reboot_timeout", "pre_reboot_delay", "post_reboot_delay", "connect_timeout")
REBOOT = Task(_reboot, (*_REBOOT_TIMES, "msg", "reboot_command", "boot_time_command", "test_command", "search_paths"))
WAIT_FOR_CONNECTION = Task(_wait_for_connection, ("timeout", "delay", "sleep", "connect_timeout"))
PAUSE = Task(_pause, ("seconds", "minutes", "prompt"), validate=_has_a_time, runs_once=True)
