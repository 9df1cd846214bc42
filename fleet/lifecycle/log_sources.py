"""The logs that a diagnosis reads, streamed from the hosts."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator

from fleet.remote.logs import reader
from fleet.remote.logs.loglines import shown
from fleet.remote.types import ProcessRef, ProcessSpec
from fleet.ssh import Pool
from fleet.text import masked


def source_of(process: ProcessRef) -> str:
    return f"{process['label']} on {process['host']}"


def logs_of(pool: Pool, name: str, specs: Iterable[ProcessSpec]) -> dict[str, Iterator[bytes]]:
    """Each process's latest log and its CANN logs, by source. Nothing is read until it is iterated."""

    def own_log(spec: ProcessSpec) -> Iterator[bytes]:
        with pool.link(spec["host"]).stream(reader.whole, name=name, process=spec["id"]) as chunks:
            yield from chunks

    def file(host: str, path: str) -> Iterator[bytes]:
        with pool.link(host).stream(reader.file, path=path) as chunks:
            yield from chunks

    logs = {}
    for spec in specs:
        host, source = spec["host"], source_of(spec)
        logs[source] = own_log(spec)
        for path in pool.link(host).call(reader.cann_logs, name=name, process=spec["id"]):
            logs.setdefault(f"{source}, {posixpath.basename(path)}", file(host, path))
    return logs


def lines_in(data: bytes, secrets: Iterable[str]) -> list[str]:
    """Lines as a terminal would leave them, without secrets: a progress bar shows only its last state."""
    return masked(shown(data), secrets).split("\n")
