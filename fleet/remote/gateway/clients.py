"""Serve the public port's connections, one request after another."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from typing import Any, Iterator

from fleet.remote.gateway import heads, limits, rules
from fleet.remote.gateway.connection import Connection, connect, reason
from fleet.remote.gateway.errors import HttpError, unavailable
from fleet.remote.gateway.exchange import Exchange, read_head
from fleet.remote.gateway.heads import Request
from fleet.remote.gateway.log import ProblemLog
from fleet.remote.gateway.route import Route


class Clients:
    def __init__(self, route: Route, key: bytes, problems: ProblemLog) -> None:
        self.route, self.key, self.problems = route, key, problems
        self.most = route.most_requests * limits.CONNECTIONS_PER_REQUEST
        self.tasks: dict[Connection, asyncio.Future[None]] = {}
        #: The connections with no request at an upstream. The one that has waited longest is first.
        self.waiting: dict[Connection, None] = {}

    def add(self, sock: socket.socket, address: Any) -> None:
        if len(self.tasks) >= self.most:
            self._make_room()
        client = Connection(sock)
        client.keep_checking()
        self.waiting[client] = None
        self.tasks[client] = asyncio.ensure_future(self._serve(client, _plain_address(address[0])))
        self.tasks[client].add_done_callback(lambda _: self._remove(client))

    def _make_room(self) -> None:
        """Refusing the newcomer instead would let silent connections, which need no key, keep everyone out."""
        self.problems.say(f"{self.most} connections are open, which is the limit; closing one that has no request")
        client = next(iter(self.waiting))
        self.tasks[client].cancel()
        self._remove(client)

    def _remove(self, client: Connection) -> None:
        self.tasks.pop(client, None)
        self.waiting.pop(client, None)
        client.close()

    @contextlib.contextmanager
    def _busy(self, client: Connection) -> Iterator[None]:
        del self.waiting[client]
        try:
            yield
        finally:
            self.waiting[client] = None

    async def _serve(self, client: Connection, address: str) -> None:
        with contextlib.suppress(OSError):  # the client has gone, or is too slow
            await client.read_ahead(limits.HEAD_SECONDS)
            while await self._serve_request(client, address):
                await _wait_for_next_request(client)

    async def _serve_request(self, client: Connection, address: str) -> bool:
        """Returns whether the connection can take another."""
        request = None
        try:
            request = await _read_request(client)
            if not request:
                return False
            rules.admit(request, self.key)
            return await self._forward(request, client, address)
        except HttpError as error:
            if request and error.cause:
                self.problems.say(f"{error.status} for {rules.describe(request)}: {error.cause}")
            await client.send(error.response(with_body=not request or request.method != "HEAD"))
            await client.linger()
            return False

    async def _forward(self, request: Request, client: Connection, address: str) -> bool:
        with self.route.pick() as picked, self._busy(client):
            name = picked["name"]
            # A connection for each request: one that was kept could be closed by the upstream just as we use it.
            try:
                upstream = await connect(picked["host"], picked["port"])
            except OSError as error:
                raise unavailable(f"{name}: cannot connect ({reason(error)})") from None
            upstream.reset_on_close()  # leaves no port in TIME_WAIT, of which a busy service would run out
            exchange = Exchange(request, client, upstream)
            try:
                with contextlib.closing(upstream):
                    await exchange.run(address)
            except HttpError as error:
                if not (exchange.answer and exchange.answer.begun):
                    raise HttpError(error.status, error.message, error.cause and f"{name}: {error.cause}") from None
                self.problems.say(f"broke off the answer for {rules.describe(request)}: {name}: {error.cause or error}")
                await client.send(exchange.answer.last_words(error))
                return False
        if not exchange.reusable:
            await client.linger()
        return exchange.reusable


async def _wait_for_next_request(client: Connection) -> None:
    """Some clients send an empty line after a body. It must not start the clock for the next head."""
    while not client.unread.strip(b"\r\n"):
        client.unread = b""
        if not await client.read_ahead(limits.IDLE_SECONDS):
            return


async def _read_request(client: Connection) -> Request | None:
    try:
        head = await read_head(client, limits.HEAD_SECONDS)
    except TimeoutError:
        raise HttpError(408, f"The request's headers did not come within {limits.HEAD_SECONDS:g} s.") from None
    return heads.parse_request(head) if head else None


def _plain_address(address: str) -> str:
    """A socket that listens on :: gives IPv4 addresses in their IPv6 form."""
    return address.rpartition(":")[2] if "." in address else address
