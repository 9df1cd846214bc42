"""The loop that serves the controller's requests, and lives exactly as long as the controller is heard."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import threading
import time

from fleet.remote import shell
from fleet.remote.channel import boot, calls, frames
from fleet.remote.channel.workers import Workers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Generator

CLEAN_UP_SECONDS = 10
STUCK_SECONDS = 120

_clean_ups: list[Callable[[], object]] = []


def at_exit(function: Callable[[], object]) -> None:
    """Run this when the helper ends, after its jobs are gone. The last to register runs first."""
    _clean_ups.append(function)


def serve() -> None:
    # Duplicates are closed on exec, so no child can read the channel, write to it or hold it open.
    helper = Helper(os.dup(0), os.dup(1))
    null = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(null, standard)
    try:
        shell.exit_on_signals()
        helper.listen()
    finally:
        signal.alarm(2 * CLEAN_UP_SECONDS)
        helper.cancel_streams()
        shell.stop_all()
        helper.wait_for_streams()
        if _clean_ups:
            cleaner = threading.Thread(target=clean_up, daemon=True)  # one that hangs must not keep the locks
            cleaner.start()
            cleaner.join(CLEAN_UP_SECONDS)
        with contextlib.suppress(OSError):
            _free_locks(null)
        os._exit(0)


def clean_up() -> None:
    while _clean_ups:
        try:
            _clean_ups.pop()()
        except Exception:
            continue  # nobody is left to tell, and the others must still run


def _free_locks(null: int) -> None:
    """Exiting does not free flocks while a thread waits in the kernel, where even SIGKILL may not reach it."""
    for descriptor in os.listdir("/proc/self/fdinfo"):
        with contextlib.suppress(OSError), open(f"/proc/self/fdinfo/{descriptor}", "rb") as info:
            if b"FLOCK" in info.read():
                os.dup2(null, int(descriptor))  # closes it, and keeps other threads from taking its number


class Credit:
    """How many more bytes a stream may send."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._bytes = frames.CREDIT_BYTES
        self._cancelled = False

    def add(self, count: int, cancel: bool = False) -> None:
        with self._changed:
            self._bytes += count
            self._cancelled |= cancel
            self._changed.notify()

    def wait(self) -> bool:
        """Whether to go on."""
        with self._changed:
            self._changed.wait_for(lambda: self._bytes > 0 or self._cancelled)
            return not self._cancelled


class Helper:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._sending = threading.Lock()
        self._credits: dict[int, Credit] = {}

    def listen(self) -> None:
        """This thread only reads, so a blocked write cannot keep it from noticing silence."""
        workers = Workers()
        workers.submit(self._ping)
        for kind, request, value, _ in frames.decode(self._receive):
            if kind == frames.SOURCES:
                boot.SOURCES.update(value)
            elif kind in (frames.CALL, frames.STREAM):
                if kind == frames.STREAM:
                    self._credits[request] = Credit()
                workers.submit(self._answer, request, *value)
            elif kind in (frames.CREDIT, frames.CANCEL):
                credit = self._credits.get(request)
                if credit:
                    credit.add(value or 0, cancel=kind == frames.CANCEL)

    def cancel_streams(self) -> None:
        for credit in self._credits.copy().values():
            credit.add(0, cancel=True)

    def wait_for_streams(self) -> None:
        """Give generators, which yield at least once a second, the time to run their `finally`."""
        deadline = time.monotonic() + 1.2
        while self._credits and time.monotonic() < deadline:
            time.sleep(0.005)

    def _receive(self) -> bytes:
        signal.alarm(STUCK_SECONDS)  # ends the helper even if a thread never lets this one run again
        heard = select.select([self._incoming], [], [], frames.SILENCE_SECONDS)[0]
        return os.read(self._incoming, 256 * 1024) if heard else b""

    def _send(self, frame: bytes) -> None:
        with self._sending:
            frames.write(self._outgoing, frame)

    def _ping(self) -> None:
        while True:
            time.sleep(frames.PING_SECONDS)
            self._send(frames.encode(frames.PING))

    def _answer(self, request: int, function: str, arguments: dict[str, object]) -> None:
        def run() -> object:
            result = boot.find(function)(**arguments)
            if request in self._credits:
                self._stream(request, result)
                return None
            return result

        reply = calls.reply(request, run)
        self._credits.pop(request, None)
        self._send(reply)

    def _stream(self, request: int, items: Generator[object, None, None]) -> None:
        credit = self._credits[request]
        next_ping = time.monotonic() + frames.PING_SECONDS
        try:
            for item in items:
                if item is not None:
                    frame = frames.encode(frames.ITEM, request, item)
                    credit.add(-len(frame))
                    self._send(frame)
                elif time.monotonic() >= next_ping:  # idle, which the controller must tell from stuck
                    next_ping = time.monotonic() + frames.PING_SECONDS
                    self._send(frames.encode(frames.PING, request))
                if not credit.wait():
                    break
        finally:
            items.close()
