"""One socket, for coroutines. It reads only when asked, so a slow reader slows the sender and nothing piles up.

asyncio's streams would not do: after a failed write they drop what the peer had sent, which is often the reason.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import functools
import ipaddress
import os
import socket
import struct
from typing import Callable

from fleet.remote.gateway import limits

READ_BYTES = 65536


class Connection:
    """Every method raises OSError if the socket fails, and TimeoutError, which is one, if its time runs out."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.sock = sock
        self.unread = b""
        self.unsent = b""
        self._take: Callable[[bytes], bool] | None = None
        self._loop = asyncio.get_running_loop()
        self._reader: asyncio.Future[None] | None = None
        self._watched = False
        self._ended = False
        self._error: Exception | None = None
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def keep_checking(self) -> None:
        """A peer that lost its power or its network is noticed within two minutes, even while nothing is sent."""
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in ((socket.TCP_KEEPIDLE, 60), (socket.TCP_KEEPINTVL, 15), (socket.TCP_KEEPCNT, 4)):
            self.sock.setsockopt(socket.IPPROTO_TCP, option, value)

    async def receive(self, seconds: float | None = None) -> bytes:
        """The next bytes, or none at the end. Put what belongs to a later message back in `unread`."""
        if not self.unread:
            await self.read_ahead(seconds)
        data, self.unread = self.unread, b""
        return data

    async def read_ahead(self, seconds: float | None = None) -> bool:
        """Add the next bytes to `unread`. False means that the peer has closed."""
        if not self._ended:
            if not self._watched:
                self._loop.add_reader(self.sock.fileno(), self._read)
                self._watched = True
            self._reader = self._loop.create_future()
            await (self._reader if seconds is None else self._within(seconds, self._reader))
        if self._error:
            raise self._error
        return not self._ended

    async def pump(self, take: Callable[[bytes], bool]) -> bool:
        """Give the bytes to `take` as they come, for as long as it returns True. False means that the peer has closed.

        No coroutine wakes for them, which saves a turn of the event loop for each token.
        """
        data, self.unread = self.unread, b""
        if not take(data):
            return True
        self._take = take
        try:
            return await self.read_ahead()
        finally:
            self._take = None

    def _read(self) -> None:
        # The socket stays watched from one read to the next, which saves two system calls for each.
        if not self._reader or self._reader.done():
            self._loop.remove_reader(self.sock.fileno())
            self._watched = False
            return
        try:
            data = self.sock.recv(READ_BYTES)
            self._ended = not data
            if not (data and self._take):
                self.unread += data
            elif self._take(data):
                return
        except BlockingIOError:
            return
        except Exception as error:  # also what `take` raises, which is for the coroutine that waits
            self._ended, self._error = True, error
        self._reader.set_result(None)

    def write(self, data: bytes) -> None:
        """Sends what fits now. The rest stays in `unsent` for `flush`, which also meets any error again."""
        self.unsent += data
        if self.unsent:
            try:
                self.unsent = self.unsent[self.sock.send(self.unsent) :]
            except OSError:
                return

    async def flush(self) -> None:
        while self.unsent:
            try:
                self.unsent = self.unsent[self.sock.send(self.unsent) :]
            except BlockingIOError:
                await self._writable(limits.STALL_SECONDS)

    async def send(self, data: bytes) -> None:
        self.unsent += data
        await self.flush()

    async def connect(self, address: tuple[object, ...]) -> None:
        code = self.sock.connect_ex(address)
        if code == errno.EINPROGRESS:
            code = self.sock.connect_ex(address)  # on this host it has ended by now, and no wait is needed
        if code == errno.EALREADY:
            await self._writable(limits.CONNECT_SECONDS)
            code = self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code not in (0, errno.EISCONN):
            raise OSError(code, os.strerror(code))

    async def _writable(self, seconds: float) -> None:
        ready: asyncio.Future[None] = self._loop.create_future()
        self._loop.add_writer(self.sock.fileno(), _finish, ready)
        try:
            await self._within(seconds, ready)
        except TimeoutError:
            self.reset_on_close()  # or the kernel would go on holding what the peer does not read
            raise
        finally:
            if self.sock.fileno() >= 0:
                self._loop.remove_writer(self.sock.fileno())

    async def _within(self, seconds: float, future: asyncio.Future[None]) -> None:
        timer = self._loop.call_later(seconds, _finish, future, TimeoutError(errno.ETIMEDOUT, "timed out"))
        try:
            await future
        finally:
            timer.cancel()

    def has_closed(self) -> bool:
        try:
            return not self.sock.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False

    async def linger(self) -> None:
        """Let the peer finish sending. Closing with unread bytes resets the connection, and our answer is lost."""
        self.sock.shutdown(socket.SHUT_WR)
        deadline, allowed = self._loop.time() + limits.LINGER_SECONDS, 2 * limits.BODY_BYTES
        while allowed > 0 and self._loop.time() < deadline:
            data = await self.receive(deadline - self._loop.time())
            if not data:
                return
            allowed -= len(data)

    def reset_on_close(self, reset: bool = True) -> None:
        """The peer then sees an error instead of an end, even if this process is killed."""
        with contextlib.suppress(OSError):
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))

    def close(self) -> None:
        if self.sock.fileno() >= 0:
            self._loop.remove_reader(self.sock.fileno())
            self._loop.remove_writer(self.sock.fileno())
            self.sock.close()


def _finish(future: asyncio.Future[None], error: OSError | None = None) -> None:
    if future.done():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(None)


async def connect(host: str, port: int) -> Connection:
    family = _family_of(host)
    if family:  # an address, as it nearly always is. Looking it up would delay each first token
        return await _connect_to(family, (host, port))
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for family, _, _, _, address in found[:-1]:
        with contextlib.suppress(OSError):
            return await _connect_to(family, address)
    return await _connect_to(found[-1][0], found[-1][4])


@functools.lru_cache(maxsize=8)
def _family_of(host: str) -> int | None:
    """None for a name."""
    try:
        return socket.AF_INET6 if ipaddress.ip_address(host).version == 6 else socket.AF_INET
    except ValueError:
        return None


async def _connect_to(family: int, address: tuple[object, ...]) -> Connection:
    connection = Connection(socket.socket(family))
    try:
        await connection.connect(address)
    except BaseException:
        connection.close()
        raise
    return connection


def reason(error: OSError) -> str:
    return (error.strerror or str(error)).lower()
