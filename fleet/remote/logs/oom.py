"""Whether the kernel killed one of an attempt's processes for lack of memory.

The kernel names its victim by pid and control group, and both are gone by then. So a launch notes them beforehand.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fleet.remote import store
from fleet.remote.lifecycle import procs
from fleet.remote.lifecycle.attempt import Attempt, latest
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.types import PidNotes

NOTES = "pids.json"
CLOCK_SLACK = 60  # seconds; the kernel's log has a clock of its own
_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # fixed in the kernel, whose log uses the pids of this one
_CONTAINER_ID = re.compile(r"[0-9a-f]{64}")
_ENTRY = re.compile(r"^\[ *(\d+\.\d+)\](?:\[ *[TC]\d+\])? (.*)", re.MULTILINE)
_VICTIMS_GROUP = re.compile(r"oom-kill:.*,task_memcg=([^,]*),task=.*,pid=(\d+),")  # since Linux 5.0
_KILLED = re.compile(r"Killed process (\d+) \(")


@work("looking for out-of-memory kills of", shows="process")
def note_processes(name: str, process: str) -> Iterator[None]:
    """Keep the notes of the latest attempt up to date, until it ends or the stream is closed."""
    attempt = latest(name, process)
    notes: PidNotes = {"pids": {}, "containers": []}
    began = due = time.monotonic()
    try:
        while attempt.running:
            now = time.monotonic()
            if now >= due:
                _note(attempt, notes)
                due = now + min(0.25 + (now - began) / 3, 10)  # a look at every process is slow on a large host
            yield None
            time.sleep(0.1)
    finally:
        _note(attempt, notes)


def _note(attempt: Attempt, notes: PidNotes) -> None:
    alive = list(map(str, procs.Table().ours(attempt.token)))
    pids: dict[str, float | None] = {pid: gone or time.time() for pid, gone in notes["pids"].items()}
    pids.update(dict.fromkeys(alive))
    containers = set(notes["containers"])
    place = attempt.spec.get("place")
    if place and place["image"]:  # a container that fleet did not make may hold others' jobs
        containers.update({found for pid in alive for found in _containers_of(pid)} - _containers_of("self"))
    if pids != notes["pids"] or sorted(containers) != notes["containers"]:
        notes["pids"], notes["containers"] = pids, sorted(containers)
        with contextlib.suppress(OSError):
            store.write_record(attempt.path(NOTES), dict(notes))


def _containers_of(pid: str) -> set[str]:
    try:
        with open(f"/proc/{pid}/cgroup", errors="replace") as file:
            return set(_CONTAINER_ID.findall(file.read()))
    except OSError:
        return set()


@work("looking for out-of-memory kills of", shows="process")
def kill_line(name: str, process: str) -> str:
    """The kernel's line about the latest attempt. Empty if there is none, or this user may not read its log."""
    attempt = latest(name, process)
    notes = store.read_record(attempt.path(NOTES))
    if not notes or attempt.from_another_boot:
        return ""
    try:
        log = subprocess.run(["dmesg"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    now = time.time()
    booted = now - time.clock_gettime(time.CLOCK_MONOTONIC_RAW)  # like the log's clock, this one is not steered by NTP
    ending = attempt.ending()
    ended = now - (ending["ago"] or 0) if ending else now
    entries = [(booted + float(at), text) for at, text in _ENTRY.findall(log.decode(errors="replace"))]
    meanwhile = [e for e in entries if attempt.record.get("time", now) - CLOCK_SLACK <= e[0] <= ended + CLOCK_SLACK]
    same_pids = os.readlink("/proc/self/ns/pid") == _FIRST_PID_NAMESPACE
    return first_kill(meanwhile, notes["pids"] if same_pids else {}, notes["containers"])


def first_kill(entries: list[tuple[float, str]], pids: dict[str, float | None], containers: list[str]) -> str:
    """The first entry of the kernel's log that tells of the killing of a noted process, or of one in our container."""
    in_our_container = set()
    for when, text in entries:
        group, killed = _VICTIMS_GROUP.search(text), _KILLED.search(text)
        if group and any(container in group[1] for container in containers):
            in_our_container.add(group[2])
        elif killed:
            pid = killed[1]
            if pid in in_our_container or (pid in pids and when <= (pids[pid] or when) + CLOCK_SLACK):
                return text
    return ""
