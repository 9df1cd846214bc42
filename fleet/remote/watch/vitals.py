"""Look at the operating system's processes behind an attempt."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fleet.remote.lifecycle import procs
from fleet.remote.lifecycle.attempt import Attempt, attempts_of, processes_of
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.watch.types import OsProcess, Vitals

_TITLE = re.compile(r"\w+::\S+")  # engines rename their children, as in VLLM::EngineCore
_CORE = re.compile(r"VLLM::EngineCore|sglang::scheduler")


@work("looking at the processes")
def read(name: str) -> dict[str, Vitals]:
    """Of each process's latest attempt."""
    table = procs.Table()
    return {process: _vitals(list(map(Attempt, attempts_of(name, process))), table) for process in processes_of(name)}


def _vitals(attempts: list[Attempt], table: procs.Table) -> Vitals:
    latest = attempts[-1]
    pids = [] if latest.from_another_boot else list(table.ours(latest.token))
    alike = [attempt for attempt in attempts if attempt.spec.get("settings") == latest.spec.get("settings")]
    vitals: Vitals = {
        "has_worked": any(attempt.marked("ready") for attempt in alike),
        "told_to_stop": latest.marked("stopped"),
        "stopped": [],
        "traced": [],
        "cores": [],
        "ports_in_use": [],
    }
    if not (pids or latest.supervised):
        vitals["ports_in_use"] = [port for port in latest.spec.get("ports", []) if procs.listening(port)]
    for pid in pids:
        status = status_of(pid)
        if not status:
            continue
        switches = sum(int(value) for key, value in status.items() if key.endswith("ctxt_switches"))
        process: OsProcess = {"pid": pid, "name": _title(pid) or status["Name"], "switches": switches}
        if status["TracerPid"] != "0":
            vitals["traced"].append(process)
        elif status["State"].startswith("T"):
            vitals["stopped"].append(process)
        if _CORE.match(process["name"]):
            vitals["cores"].append(process)
    return vitals


def status_of(pid: int) -> dict[str, str]:
    """The fields of /proc/PID/status. None are there once it has ended."""
    lines = [line.partition(":") for line in text_of(f"/proc/{pid}/status").splitlines()]
    return {key: value.strip() for key, _, value in lines}


def _title(pid: int) -> str:
    """The kernel cuts a name at 15 characters, and the command line has all of it."""
    found = _TITLE.match(text_of(f"/proc/{pid}/cmdline").partition("\0")[0])
    return found.group() if found else ""


def text_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""
