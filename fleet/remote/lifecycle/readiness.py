"""Whether an attempt is ready, and how far it has come."""

from __future__ import annotations

import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from fleet.remote import store
from fleet.remote.channel.calls import Problem
from fleet.remote.lifecycle import procs, runtime, web
from fleet.remote.lifecycle.attempt import Attempt, latest
from fleet.remote.logs import logfile
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.types import HttpPart, ProcessSpec, Readiness, Revisable, Verdict

POLL = 0.1
SETTLE_SECONDS = 1  # for a process with no probe: long enough for a bad command to fail
PROBE_SECONDS = 30  # SGLang's /health generates a token
_WILDCARDS = {"0.0.0.0", "::"}
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def probe(attempt: Attempt, timeout: float) -> tuple[Verdict, str]:
    """Whether the process passes its gate, and if not, why."""
    gate = attempt.spec["gate"]
    if gate["kind"] == "alive":
        return ("ready" if attempt.marked("ready") or _has_settled(attempt) else "closed"), ""
    if gate["kind"] == "log":
        return ("ready" if attempt.marked("ready") or _Progress(attempt).advance().gate_seen else "closed"), ""
    port, address = gate["port"], attempt.spec["address"]
    assert port, "an http or tcp gate has a port"
    ours, others = _listeners(attempt, port)
    if set(others) & (_WILDCARDS | set(ours) | _resolved(address)):
        return "foreign", f"port {port} is held by a process that fleet did not start"
    if not ours:
        return "closed", f"nothing listens on port {port}"
    if gate["kind"] == "tcp":
        return "ready", ""
    reply = web.gather(web.stream(_reach(address, ours), port, gate["target"], timeout=timeout))
    if reply["status"] is None:
        return ("slow" if reply["timeout"] else "closed"), f"{gate['target']}: {reply['error']}"
    # A server that asks for its key is up.
    healthy = reply["status"] < 400 or reply["status"] == 401
    return ("ready", "") if healthy else ("unhealthy", f"{gate['target']} answers {reply['status']}")


def _has_settled(attempt: Attempt) -> bool:
    if not runtime.container_of(attempt):
        return (attempt.age or 0) >= SETTLE_SECONDS
    if not runtime.container_runs(attempt):  # count only from when the container runs
        return False
    time.sleep(SETTLE_SECONDS)
    return runtime.container_runs(attempt) and attempt.running


@work("waiting for an answer from", hung="disk or docker", shows="process")
def request(
    name: str, process: str, path: str, body: bytes | None, key: str, timeout: float, headers: dict[str, str] | None
) -> Iterator[HttpPart]:
    """An HTTP request to a process."""
    address, port = address_of(name, process), latest(name, process).spec.get("port")
    if address and port:
        yield from web.stream(address, port, path, body, key, timeout, headers)
    else:
        yield {"error": "it is not listening"}


@work("looking for the port of", hung="disk or docker", shows="process")
def address_of(name: str, process: str) -> str | None:
    """The address on which a process really listens."""
    attempt = latest(name, process)
    port = attempt.spec.get("port")
    ours = _listeners(attempt, port)[0] if port else []
    return _reach(attempt.spec["address"], ours) if ours else None


def _reach(address: str, bound: list[str]) -> str:
    return address if _WILDCARDS & set(bound) else bound[0]


def _listeners(attempt: Attempt, port: int) -> tuple[list[str], list[str]]:
    on_host = list(procs.listening(port).values())
    if not on_host:
        return [], []
    # Root sees into containers from outside, which is quicker than entering them.
    found = procs.listeners(attempt.token, port)
    if runtime.container_of(attempt) and (found["others"] or found["unsure"]):
        taken_for_ours: procs.Listeners = {"ours": on_host, "others": [], "unsure": True}
        found = runtime.listeners_inside(attempt, port) or taken_for_ours
        found["ours"] = found["ours"] and on_host
    return found["ours"], found["others"]


def _resolved(address: str) -> set[str]:
    try:
        return {str(entry[4][0]) for entry in socket.getaddrinfo(address, None)}
    except OSError:
        return set()


class _Progress:
    """Reads a growing log for milestones. Stages only move forward, though every rank repeats them."""

    def __init__(self, attempt: Attempt) -> None:
        gate = attempt.spec["gate"]
        self.folder = attempt.folder
        self.gate = re.compile(gate["target"]) if gate["kind"] == "log" else None
        self.milestones = [(stage, re.compile(pattern)) for stage, pattern in attempt.spec["milestones"]]
        self.offset, self.partial, self.index = 0, b"", -1
        self.percent: float | None = None
        self.gate_seen = False

    def advance(self) -> _Progress:
        for _ in range(16):  # bounded, so that a busy log does not delay noticing that the process died
            self.offset, data = logfile.read(self.folder, self.offset)
            if not data:
                break
            self.offset += len(data)
            lines = re.split(rb"[\r\n]", self.partial + data)
            self.partial = lines[-1][-4096:]
            for line in lines:
                self._read(_COLOUR.sub("", line.decode(errors="replace")))
        return self

    def _read(self, line: str) -> None:
        self.gate_seen = self.gate_seen or bool(self.gate and self.gate.search(line))
        for index in range(len(self.milestones) - 1, max(self.index, 0) - 1, -1):
            match = self.milestones[index][1].search(line)
            if match:
                percent = match.groupdict().get("percent")
                if percent or index > self.index:
                    self.percent = float(percent) if percent else None
                self.index = index
                return

    @property
    def stage(self) -> str:
        return str(self.milestones[self.index][0]) if self.index >= 0 else "starting"


@work("reading the log of", limit=None, shows="process")
def watch(name: str, process: str, revise: Revisable) -> Iterator[Readiness | None]:
    """Yield each change of a process until it ends."""
    attempt = latest(name, process)
    if not attempt.spec:
        raise Problem(f"the record of {process} is damaged", "Run `fleet up` again, which restarts it.")
    _revise(attempt, revise)
    progress, last, over, began = _Progress(attempt), None, threading.Event(), time.monotonic()
    answer: tuple[Verdict, str] = ("ready" if attempt.marked("ready") else "closed", "")
    errors: list[Exception] = []

    def keep_probing() -> None:
        nonlocal answer
        pause = POLL
        try:
            while answer[0] not in ("ready", "foreign") and not over.wait(pause):
                answer = probe(attempt, PROBE_SECONDS)
                pause = min(pause * 1.05, 1)
        except Exception as error:  # or the launch would wait until its time is up for a probe that has ended
            errors.append(error)

    def report() -> Readiness:
        verdict, why = answer
        return {"verdict": verdict, "why": why, "stage": progress.stage, "percent": progress.percent, "ending": None}

    if progress.gate is None:
        threading.Thread(target=keep_probing, daemon=True).start()
    try:
        while attempt.running:
            if errors:
                raise errors[0]
            if answer[0] != "ready" and progress.advance().gate_seen:
                answer = ("ready", "")
            now = report()
            if now != last and now["verdict"] == "ready":
                attempt.mark("ready")
            yield now if now != last else None
            last = now
            # Short at first: the helper's exit waits for this loop, and most watches end at once.
            time.sleep(min(POLL, 0.002 + (time.monotonic() - began) / 10))
        yield {**report(), "ending": attempt.ending()}
    finally:
        over.set()


def _revise(attempt: Attempt, revise: Revisable) -> None:
    revised = cast("ProcessSpec", {**attempt.spec, **revise})
    if revised == attempt.spec:
        return
    if attempt.marked("ready") and {**attempt.spec["gate"], "timeout": 0} != {**revise["gate"], "timeout": 0}:
        os.unlink(attempt.path("ready"))  # a process must pass a new gate once, before failing it means anything
    attempt.spec = attempt.record["spec"] = revised
    store.write_record(attempt.path("attempt.json"), dict(attempt.record))
