"""A command whose standard input and output are a channel of their own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet.remote.shell import Completed
from fleet.ssh.errors import lost
from fleet.ssh.waiting import Wait

if TYPE_CHECKING:
    from paramiko import Channel

_STDERR_BYTES = 1024 * 1024


class Pipe:
    def __init__(self, host: str, channel: Channel, unread: bytes, wait: Wait, release: Callable[[], object]) -> None:
        self._host = host
        self._channel = channel
        self._unread = unread
        self._wait = wait
        self._release = release
        self._stderr = bytearray()
        channel.settimeout(0.2)  # unread stderr takes up the same window as stdout, so look at it now and then

    def write(self, data: bytes) -> bool:
        """False means that the command has ended: `finish` says why."""
        channel, sent = self._channel, 0
        blocked = False
        while sent < len(data):
            try:
                count = channel.send(bytes(data[sent : sent + channel.out_max_packet_size]))
            except TimeoutError:
                self._keep_stderr()
                # The clock starts when a write first has to wait.
                if not blocked:
                    self._wait.restart()
                blocked = True
                self._wait.check()
                continue
            except Exception:  # paramiko has three ways to say that a channel is closed
                count = 0
            if not count or channel.exit_status_ready():
                self._exit_code()
                return False
            sent += count
            blocked = False
        return True

    def read(self, size: int = 1024 * 1024) -> bytes:
        """Up to `size` bytes of output; none at its end."""
        data, self._unread = self._unread[:size], self._unread[size:]
        self._wait.restart()
        while not data:
            try:
                self._keep_stderr()
                data = self._channel.recv(size)
            except TimeoutError:
                self._wait.check()
                continue
            except Exception:
                raise lost(self._host, "the connection was lost during a transfer") from None
            if not data:
                self._exit_code()  # output that a lost link cut short must not pass for the whole
                break
        return data

    def finish(self) -> Completed:
        """End the input and wait for the command. `stdout` is what had not been read."""
        with self:
            with contextlib.suppress(Exception):
                self._channel.shutdown_write()
            stdout = b"".join(iter(self.read, b""))
            self._keep_stderr()
            return Completed(self._exit_code(), stdout.decode(errors="replace"), self._stderr.decode(errors="replace"))

    def close(self) -> None:
        """Give up the channel, which ends the command if it still runs."""
        with contextlib.suppress(Exception):
            self._channel.close()
        self._release()

    def __enter__(self) -> Pipe:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keep_stderr(self) -> None:
        while self._channel.recv_stderr_ready():
            self._stderr += self._channel.recv_stderr(_STDERR_BYTES)
            del self._stderr[:-_STDERR_BYTES]

    def _exit_code(self) -> int:
        rc = self._channel.recv_exit_status()
        if rc < 0:
            raise lost(self._host, "the connection was lost during a transfer")
        return rc
