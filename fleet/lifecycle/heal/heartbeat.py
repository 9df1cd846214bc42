"""Whether a watcher is alive, from what the hosts have stored. Pure, and light enough for `status`."""

from __future__ import annotations

from collections.abc import Iterable

from fleet.remote.watch.types import Memory, StoredMemory

SLACK_SECONDS = 20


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
