"""Whether a watcher is alive, from what the hosts have stored. `status` imports this, so it stays light."""

from __future__ import annotations

from collections.abc import Iterable

from fleet.errors import FleetError
from fleet.remote.watch import memory as remote_memory
from fleet.remote.watch.types import Memory, StoredMemory
from fleet.ssh import Pool

SLACK_SECONDS = 20


def read_copies(pool: Pool, name: str, hosts: Iterable[str]) -> tuple[list[StoredMemory], list[FleetError]]:
    answers = pool.each(hosts, lambda host: pool.link(host).call(remote_memory.read, name=name)).values()
    errors = [answer for answer in answers if isinstance(answer, FleetError)]
    return [answer for answer in answers if not isinstance(answer, FleetError)], errors


def newest(copies: Iterable[StoredMemory]) -> tuple[Memory, float] | None:
    """The newest whole copy, and the seconds since it was written."""
    whole = [
        (copy["memory"], copy["age"])
        for copy in copies
        if isinstance(copy["memory"], dict) and Memory.__required_keys__ <= copy["memory"].keys()
    ]
    return max(whole, key=lambda pair: pair[0]["serial"], default=None)


def is_on_schedule(memory: Memory, age: float) -> bool:
    """It may miss one round."""
    return memory["every"] is not None and age <= 2 * memory["every"] + SLACK_SECONDS
