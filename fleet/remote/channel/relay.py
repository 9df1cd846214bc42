"""Lets the helper start an inner helper, and pass bytes between it and the controller.

This needs no second SSH session. The inner helper is a command like any other, so it ends when this helper does.
"""

from __future__ import annotations

import contextlib
import os
import queue
import threading

from fleet.remote import shell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from fleet.remote.channel.types import Output

_inboxes: dict[str, queue.SimpleQueue[bytes]] = {}


def run(key: str, argv: list[str], stdin: bytes, timeout: float | None) -> Iterator[Output | None]:
    """A command's output as it arrives. Its input begins with `stdin`, and `send` adds to it."""
    inbox = _inboxes[key] = queue.SimpleQueue()
    inbox.put(stdin)
    reading, writing = os.pipe()
    threading.Thread(target=_feed, args=(inbox, writing), daemon=True).start()
    try:
        yield from shell.output(argv, stdin=reading, timeout=timeout)
    finally:
        del _inboxes[key]
        inbox.put(b"")
        os.close(reading)


def send(key: str, data: bytes) -> None:
    """Empty data ends the input. It never blocks, and does nothing if the command has ended."""
    inbox = _inboxes.get(key)
    if inbox:
        inbox.put(data)


def _feed(inbox: queue.SimpleQueue[bytes], descriptor: int) -> None:
    with contextlib.suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        for data in iter(inbox.get, b""):
            pipe.write(data)
            pipe.flush()
