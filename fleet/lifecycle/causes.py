"""Diagnose processes on their hosts: from their logs, how they ended, and the kernel's log."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Mapping, Sequence

from fleet.diagnose import Diagnosis, Ending, diagnose
from fleet.errors import FleetError
from fleet.lifecycle.endings import after_how_long
from fleet.lifecycle.log_sources import logs_of, source_of
from fleet.remote import types
from fleet.remote.logs import oom
from fleet.remote.types import ProcessSpec
from fleet.ssh import Pool
from fleet.text import plain


def find_cause(
    pool: Pool,
    name: str,
    specs: Sequence[ProcessSpec],
    ended: Mapping[str, types.Ending],
    unhealthy: Mapping[str, str] | None = None,
) -> tuple[Diagnosis, dict[str, FleetError]]:
    """The diagnosis, and the hosts that failed while they were being read.

    `ended` has the endings that fleet did not ask for, and `unhealthy` the failed health checks, both by source.
    """
    endings = {source: Ending(f"The process runs, but {why}", "unhealthy") for source, why in (unhealthy or {}).items()}
    endings.update({source: _ending_of(ending) for source, ending in ended.items()})
    logs: dict[str, Iterator[bytes]] = {}
    unread: dict[str, FleetError] = {}

    def until_lost(host: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except FleetError as error:
            unread.setdefault(host, error)

    # A server can survive the kernel's killing of a child, so such a kill counts only if something has failed.
    anything_failed = bool(endings)
    for spec in specs:
        host, source = spec["host"], source_of(spec)
        try:
            logs.update({key: until_lost(host, chunks) for key, chunks in logs_of(pool, name, [spec]).items()})
            if anything_failed and (line := pool.link(host).call(oom.kill_line, name=name, process=spec["id"])):
                ago = ended[source]["ago"] if source in ended else None
                endings[source] = Ending(f"kernel: {plain(line)}", "out of memory", ago)
        except FleetError as error:
            unread.setdefault(host, error)
    return diagnose(logs, endings), unread


def _ending_of(ending: types.Ending) -> Ending:
    line, status = f"The process {after_how_long(ending)}", ending["status"] or 0
    number = -status if status < 0 else status - 128  # Docker and shells report a signal as 128 plus its number
    if number == signal.SIGKILL or ending["how"] == "rebooted":
        return Ending(line, "killed", ending["ago"])
    return Ending(line, "died" if 0 < number < 32 else "ended", ending["ago"])
