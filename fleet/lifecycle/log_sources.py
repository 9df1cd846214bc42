"""The logs that a diagnosis reads, streamed from the hosts."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from fleet.lifecycle.changes import how_it_ended
from fleet.records import ProcessSpec
from fleet.remote.logs.loglines import shown
from fleet.ssh import Pool
from fleet.text import duration, masked


def source_of(spec: ProcessSpec) -> str:
    return f"{spec['label']} on {spec['host']}"


def how_and_when(ending: Mapping[str, Any]) -> str:
    what = how_it_ended(ending) if ending["how"] == "exited" else f"ended ({how_it_ended(ending)})"
    return what if ending["ran"] is None else f"{what} after {duration(ending['ran'])}"


def logs_of(pool: Pool, name: str, specs: Iterable[ProcessSpec]) -> dict[str, Iterator[bytes]]:
    """Each process's latest log and its CANN logs, by source. Nothing is read until it is iterated."""

    def chunks(host: str, operation: str, **arguments: Any) -> Iterator[bytes]:
        with closing(pool.link(host).stream(operation, **arguments)) as stream:
            yield from stream

    logs = {}
    for spec in specs:
        host, source = spec["host"], source_of(spec)
        logs[source] = chunks(host, "logs.reader.whole", name=name, process=spec["id"])
        for path in pool.link(host).call("logs.reader.cann_logs", name=name, process=spec["id"]):
            logs.setdefault(f"{source}, {posixpath.basename(path)}", chunks(host, "logs.reader.file", path=path))
    return logs


def lines_in(data: bytes, secrets: Iterable[str]) -> list[str]:
    """Lines as a terminal would leave them, without secrets: a progress bar shows only its last state."""
    return masked(shown(data), secrets).split("\n")
