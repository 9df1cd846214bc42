"""fleet logs: one stream for each host, resumed at the exact byte when its link comes back."""

from __future__ import annotations

import itertools
import queue
import re
import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    retry_if_not_exception_type,
    stop_when_event_set,
    wait_exponential,
)

from fleet.deployment.session import Launched
from fleet.deployment.status import listed
from fleet.errors import BadInput, Failed, FleetError, Unreachable, suggest
from fleet.events import Event, Listener
from fleet.lifecycle.log_sources import lines_in
from fleet.records import select
from fleet.remote.logs import reader
from fleet.remote.types import LogChunk, LogCursor, LogLocation, ProcessRef
from fleet.ssh import LoginFailed

if TYPE_CHECKING:
    from fleet.ssh.link import Stream


class LogLine(NamedTuple):
    role: str
    instance: int
    rank: int
    host: str
    text: str


class LogBatch(NamedTuple):
    """Lines of one process that arrived together."""

    role: str
    instance: int
    rank: int
    host: str
    label: str  # the role alone if it has one process, and otherwise ROLE.INSTANCE.RANK
    lines: list[str]


@dataclass(frozen=True)
class Query:
    target: str | None = None
    rank: int | None = None
    follow: bool = False
    lines: int | None = None
    grep: re.Pattern[str] | None = None
    attempt: int = 0  # its number, or counted back from the latest
    health_checks: bool = False  # also fleet's own requests


class Logs(Iterator[LogLine]):
    """Log lines, one at a time. A reader that must keep up with busy processes takes `batches()` instead."""

    def __init__(self, labels: list[str], batches: Generator[LogBatch, None, None]) -> None:
        #: Of the processes whose logs these are.
        self.labels = labels
        self._batches = batches
        self._lines = (LogLine(b.role, b.instance, b.rank, b.host, text) for b in batches for text in b.lines)

    def __next__(self) -> LogLine:
        return next(self._lines)

    def batches(self) -> Iterator[LogBatch]:
        return self._batches

    def close(self) -> None:
        self._lines.close()
        self._batches.close()


def logs(launched: Launched, query: Query, emit: Listener) -> Logs:
    processes = _chosen(launched, query.target, query.rank)
    log_reader = _Reader(launched, processes, query, emit)
    return Logs([process["label"] for process in processes], log_reader.follow() if query.follow else log_reader.dump())


def grep_pattern(grep: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(grep) if grep else None
    except re.error as error:
        raise BadInput(f"--grep {grep}: {error}", fix="Escape it: it is a regular expression.") from None


def logs_missing(errors: Mapping[str, FleetError], lead: str = "") -> Unreachable:
    """One error that names every host whose logs are unknown."""
    return Unreachable(
        f"{lead}the logs on {', '.join(errors)} could not be read",
        evidence="\n".join(filter(None, (part for e in errors.values() for part in (e.message, e.evidence)))),
        fix="\n".join(dict.fromkeys(error.fix for error in errors.values() if error.fix)),
    )


def _chosen(launched: Launched, target: str | None, rank: int | None) -> list[ProcessRef]:
    """The processes that a target selects, or else those on the host of that name."""
    processes = [process for process, _ in listed(launched)]
    if target is not None and target != "all":
        on_host = [
            process
            for process in processes
            if target in (process["host"], process["address"], launched.state.connection_name(process["host"]))
        ]
        found = select(processes, target) or on_host
        if not found:
            known = [name for process in processes for name in (process["role"], process["host"])]
            raise BadInput(f"{launched.record['name']} has no role or host '{target}'", fix=suggest(target, known))
        processes = found
    ranks = {process["rank"] for process in processes}
    if rank is not None and rank not in ranks:
        raise BadInput(f"there is no rank {rank}", fix=f"Ranks go from 0 to {max(ranks)}.")
    return [process for process in processes if rank in (None, process["rank"])]


def _at_most(count: int, batches: Iterator[LogBatch]) -> Iterator[LogBatch]:
    """A busy process writes more lines between the time that they are counted and the time that they are read."""
    for batch in batches:
        if count > 0:
            yield batch._replace(lines=batch.lines[:count])
        count -= len(batch.lines)


class _Reader:
    def __init__(self, launched: Launched, processes: list[ProcessRef], query: Query, emit: Listener) -> None:
        self.pool, self.state, self.secrets = launched.pool, launched.state, launched.secrets
        self.processes, self.query, self.emit = processes, query, emit
        self.done = threading.Event()
        self.streams: list[Stream[LogChunk]] = []

    def dump(self) -> Generator[LogBatch, None, None]:
        """A process at a time, since lines carry no time of their own to merge by."""
        silent = {
            host: self.state.errors[host] for host in map(self._host, self.processes) if host in self.state.errors
        }
        reachable = [process for process in self.processes if self._host(process) not in silent]
        locations = list(self._locate_all(reachable).values())
        found = [(one, where["cursor"]) for one, where in zip(reachable, locations, strict=True) if where["cursor"]]
        cursors: dict[str, dict[str, LogCursor]] = {}
        for process, cursor in found:
            cursors.setdefault(self._host(process), {})[process["id"]] = cursor
        with ExitStack() as stack:  # all hosts begin at once, and each runs only a little ahead
            name, health_checks = self.state.name, self.query.health_checks
            streams = {
                host: stack.enter_context(self.pool.link(host).stream(reader.read, name, own, health_checks))
                for host, own in cursors.items()
            }
            for process, _ in found:
                chunks = itertools.takewhile(lambda chunk: chunk["data"], streams[self._host(process)])
                batches = (self._batch(process, chunk) for chunk in chunks)
                yield from batches if self.query.lines is None else _at_most(self.query.lines, batches)
        if silent:
            raise logs_missing(silent)
        if not any(location["cursor"] for location in locations):
            kept = ", ".join(map(str, sorted({number for location in locations for number in location["kept"]})))
            raise Failed(
                "there is no such log", evidence=f"Attempts kept: {kept}" if kept else "It has not been started."
            )

    def follow(self) -> Generator[LogBatch, None, None]:
        arrived: queue.Queue[LogBatch | FleetError] = queue.Queue(maxsize=8)  # a slow reader holds the hosts back
        for host in dict.fromkeys(map(self._host, self.processes)):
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

    def _host(self, process: ProcessRef) -> str:
        return self.state.connection_name(process["host"])

    def _locate_all(self, processes: list[ProcessRef]) -> dict[int, LogLocation]:
        return self.pool.all(range(len(processes)), lambda number: self._locate(processes[number]))

    def _locate(self, process: ProcessRef) -> LogLocation:
        query = self.query
        return self.pool.link(self._host(process)).call(
            reader.locate,
            name=self.state.name,
            process=process["id"],
            attempt=query.attempt,
            lines=query.lines,
            grep=query.grep.pattern if query.grep else None,
            health_checks=query.health_checks,
        )

    def _read(self, host: str, processes: list[ProcessRef], cursors: dict[str, LogCursor]) -> Iterator[LogBatch]:
        """`cursors` follows the reading, so that it can be resumed."""
        by_id, query = {process["id"]: process for process in processes}, self.query
        stream = self.pool.link(host).stream(
            reader.follow, name=self.state.name, cursors=cursors, health_checks=query.health_checks
        )
        self.streams.append(stream)
        with stream:
            for chunk in stream:
                cursors[chunk["id"]] = chunk["cursor"]
                yield self._batch(by_id[chunk["id"]], chunk)

    def _batch(self, process: ProcessRef, chunk: LogChunk) -> LogBatch:
        lines = lines_in(chunk["data"], self.secrets)
        if self.query.grep:
            lines = list(filter(self.query.grep.search, lines))
        return LogBatch(process["role"], process["instance"], process["rank"], process["host"], process["label"], lines)

    def _follow_host(self, host: str, arrived: queue.Queue[LogBatch | FleetError]) -> None:
        processes = [process for process in self.processes if self._host(process) == host]
        cursors: dict[str, LogCursor] = {}
        lost = False

        def deliver(item: LogBatch | FleetError) -> None:
            while not self.done.is_set():
                with suppress(queue.Full):
                    arrived.put(item, timeout=0.5)
                    return

        def read_while_connected() -> None:
            nonlocal lost
            if lost:
                self.pool.reconnect(host)
                self.emit(Event("note", host, f"{host} is back; its logs go on where they stopped.", host))
                lost = False
            new = [process for process in processes if process["id"] not in cursors]
            for number, location in self._locate_all(new).items():
                cursors[new[number]["id"]] = location["cursor"] or {"attempt": 0, "offset": 0}
            for batch in self._read(host, processes, cursors):
                deliver(batch)

        def report_loss(_: RetryCallState) -> None:
            nonlocal lost
            if not lost:
                self.emit(Event("warning", host, f"{host} does not answer; trying again until it does.", host))
            lost = True

        try:
            Retrying(
                retry=retry_if_exception_type(Unreachable) & retry_if_not_exception_type(LoginFailed),
                stop=stop_when_event_set(self.done),
                wait=wait_exponential(0.25, max=4),
                before_sleep=report_loss,
                reraise=True,
            )(read_while_connected)
        except FleetError as error:
            deliver(error)
