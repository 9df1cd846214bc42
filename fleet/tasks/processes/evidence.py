"""The logs that a diagnosis reads, streamed from the hosts."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from fleet.records import Spec
from fleet.ssh import Pool
from fleet.text import masked, plain


def logs_of(pool: Pool, name: str, specs: Iterable[Spec]) -> dict[str, Iterator[bytes]]:
    """Each process's latest log and its CANN logs, by source. Nothing is read until it is iterated."""

    def chunks(host: str, operation: str, **arguments: Any) -> Iterator[bytes]:
        with closing(pool.link(host).stream(operation, **arguments)) as stream:
            yield from stream

    logs = {}
    for spec in specs:
        host, source = spec["host"], f"{spec['label']} on {spec['host']}"
        logs[source] = chunks(host, "logs.whole", name=name, process=spec["id"])
        for path in pool.link(host).call("logs.cann_logs", name=name, process=spec["id"]):
            logs.setdefault(f"{source}, {posixpath.basename(path)}", chunks(host, "logs.file", path=path))
    return logs


def lines_in(data: bytes, secrets: Iterable[str]) -> list[str]:
    """Lines as a terminal would leave them, without secrets: a progress bar shows only its last state."""
    text = data.decode(errors="replace").removesuffix("\n")
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return masked(plain(text), secrets).split("\n")
