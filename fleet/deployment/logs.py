"""Logs from the hosts: one stream a host, resumed at the exact byte when its link comes back."""

from __future__ import annotations

import queue
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    retry_if_not_exception_type,
    stop_when_event_set,
    wait_exponential,
)

from fleet.deployment.session import Session, secrets_of
from fleet.deployment.status import slots_of
from fleet.errors import BadInput, Failed, FleetError, Unreachable, suggest
from fleet.events import Event, Listener
from fleet.lifecycle.log_sources import lines_in
from fleet.lifecycle.state import DeploymentState
from fleet.records import DeploymentRecord, ProcessRef
from fleet.ssh import LoginFailed

Batch = tuple[ProcessRef, list[str]]


@dataclass(frozen=True)
class Query:
    target: str | None = None
    rank: int | None = None
    follow: bool = False
    lines: int | None = None
    grep: str | None = None
    attempt: int = 0  # its number, or counted back from the latest
    health_checks: bool = False  # also fleet's own requests


def chosen(
    sites: DeploymentState, record: DeploymentRecord, target: str | None, rank: int | None = None
) -> list[ProcessRef]:
    """The processes of a role, a host, an instance (ROLE.N) or one process (ROLE.N.RANK)."""
    slots = [slot for slot, _ in slots_of(sites, record)]
    if target not in (None, "all"):
        found = [slot for slot in slots if f"{slot['id']}.".startswith(f"{target}.")]
        found = found or [slot for slot in slots if target in (slot["host"], slot["address"], sites.via(slot["host"]))]
        if not found:
            known = [name for slot in slots for name in (slot["role"], slot["host"])]
            raise BadInput(f"{record['name']} has no role or host '{target}'", fix=suggest(str(target), known))
        slots = found
    if rank is not None and rank not in (ranks := {slot["rank"] for slot in slots}):
        raise BadInput(f"there is no rank {rank}", fix=f"Ranks go from 0 to {max(ranks)}.")
    return [slot for slot in slots if rank in (None, slot["rank"])]


def logs_missing(errors: Mapping[str, FleetError], lead: str = "") -> Unreachable:
    """One error that names every host whose logs are unknown."""
    return Unreachable(
        f"{lead}the logs on {', '.join(errors)} could not be read",
        evidence="\n".join(filter(None, (part for e in errors.values() for part in (e.message, e.evidence)))),
        fix="\n".join(dict.fromkeys(error.fix for error in errors.values() if error.fix)),
    )


def _at_most(count: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    """A busy process writes on between the count of its last lines and their reading."""
    for slot, lines in batches:
        yield slot, lines[:count]
        count -= len(lines)
        if count <= 0:
            return


class Reader:
    def __init__(self, session: Session, query: Query, emit: Listener) -> None:
        try:
            self.pattern = re.compile(query.grep) if query.grep else None
        except re.error as error:
            raise BadInput(f"--grep {query.grep}: {error}", fix="Escape it: it is a regular expression.") from None
        self.sites, record = session.look()
        self.query, self.emit, self.secrets = query, emit, secrets_of(self.sites, record)
        self.slots = chosen(self.sites, record, query.target, query.rank)
        self.done = threading.Event()
        self.streams: list[Any] = []

    def batches(self) -> Iterator[Batch]:
        return self._follow() if self.query.follow else self._dump()

    def _via(self, slot: ProcessRef) -> str:
        return self.sites.reach(slot["host"])

    def _locate(self, slot: ProcessRef) -> dict[str, Any]:
        query = self.query
        where = {"name": self.sites.name, "process": slot["id"], "attempt": query.attempt}
        what = {"lines": query.lines, "grep": query.grep, "health_checks": query.health_checks}
        return dict(self.sites.pool.link(self._via(slot)).call("logs.reader.locate", **where, **what))

    def _read(self, host: str, slots: list[ProcessRef], cursors: dict[str, Any]) -> Iterator[Batch]:
        by_id = {slot["id"]: slot for slot in slots}
        how = {"follow": self.query.follow, "health_checks": self.query.health_checks}
        stream = self.sites.pool.link(host).stream("logs.reader.read", name=self.sites.name, cursors=cursors, **how)
        self.streams.append(stream)
        with closing(stream):
            for batch in stream:
                cursors[batch["id"]] = batch["cursor"]
                lines = lines_in(batch["data"], self.secrets)
                yield by_id[batch["id"]], list(filter(self.pattern.search, lines)) if self.pattern else lines

    def _dump(self) -> Iterator[Batch]:
        """A process at a time, since lines carry no time of their own to merge by."""
        reachable = [slot for slot in self.slots if self._via(slot) not in self.sites.errors]
        cursors = [self._locate(slot) for slot in reachable]
        for slot, cursor in zip(reachable, cursors, strict=True):
            if "attempt" in cursor:
                batches = self._read(self._via(slot), [slot], {slot["id"]: cursor})
                yield from batches if self.query.lines is None else _at_most(self.query.lines, batches)
        if missing := [self._via(slot) for slot in self.slots if slot not in reachable]:
            raise logs_missing({host: self.sites.errors[host] for host in missing})
        if all("kept" in cursor for cursor in cursors):
            kept = ", ".join(map(str, sorted({number for cursor in cursors for number in cursor["kept"]})))
            raise Failed(
                "there is no such log", evidence=f"Attempts kept: {kept}" if kept else "It has not been started."
            )

    def _follow(self) -> Iterator[Batch]:
        arrived: queue.Queue[Batch | FleetError] = queue.Queue(maxsize=8)  # a slow reader holds the hosts back
        for host in dict.fromkeys(map(self._via, self.slots)):
            threading.Thread(target=self._follow_host, args=(host, arrived), daemon=True).start()
        try:
            while True:
                batch = arrived.get()
                if isinstance(batch, FleetError):
                    raise batch
                yield batch
        finally:
            self.done.set()
            for stream in self.streams:
                stream.close()

    def _follow_host(self, host: str, arrived: queue.Queue[Batch | FleetError]) -> None:
        slots = [slot for slot in self.slots if self._via(slot) == host]
        cursors: dict[str, Any] = {}
        lost = False

        def hand_over(item: Batch | FleetError) -> None:
            while not self.done.is_set():
                with suppress(queue.Full):
                    return arrived.put(item, timeout=0.5)
            return None

        def connected() -> None:
            nonlocal lost
            if lost:
                self.sites.pool.reconnect(host)
                self.emit(Event("note", host, f"{host} is back; its logs go on where they stopped.", host))
                lost = False
            for slot in slots:
                if slot["id"] not in cursors:
                    cursor = self._locate(slot)
                    cursors[slot["id"]] = cursor if "attempt" in cursor else {"attempt": 0, "offset": 0}
            for batch in self._read(host, slots, cursors):
                hand_over(batch)

        def say_so(_: RetryCallState) -> None:
            nonlocal lost
            if not lost:
                self.emit(Event("warning", host, f"{host} does not answer; trying again until it does.", host))
            lost = True

        try:
            Retrying(
                retry=retry_if_exception_type(Unreachable) & retry_if_not_exception_type(LoginFailed),
                stop=stop_when_event_set(self.done),
                wait=wait_exponential(0.25, max=4),
                before_sleep=say_so,
                reraise=True,
            )(connected)
        except FleetError as error:
            hand_over(error)
