"""Pass one request to the upstream, and its response back."""

from __future__ import annotations

import asyncio
import time

from fleet.remote.gateway import heads, limits
from fleet.remote.gateway.answer import Answer
from fleet.remote.gateway.bodies import Body, ChunkedBody, chunk
from fleet.remote.gateway.connection import Connection, reason
from fleet.remote.gateway.errors import HttpError, bad_gateway, too_large
from fleet.remote.gateway.heads import Request, Response


async def read_head(peer: Connection, seconds: float | None) -> bytes:
    """The next head, or nothing if the peer closes first. `seconds` is for all of it."""
    deadline = None if seconds is None else time.monotonic() + seconds
    data, length = bytearray(), None
    while length is None:
        more = await peer.receive(None if deadline is None else deadline - time.monotonic())
        if not more:
            return b""
        searched = len(data)
        data += more if data else more.lstrip(b"\r\n")
        length = heads.head_length(data, searched)
    peer.unread = bytes(data[length:])
    return bytes(data[:length])


class Exchange:
    def __init__(self, request: Request, client: Connection, upstream: Connection) -> None:
        self.request, self.client, self.upstream = request, client, upstream
        self.upload = ChunkedBody() if request.chunked else Body(request.length or 0)
        #: Whether the client's connection can take another request afterwards.
        self.reusable = request.keeps_alive
        self.answer: Answer | None = None
        self._uploaded = 0
        self._patience = limits.STALL_SECONDS

    async def run(self, client_address: str) -> None:
        """Raises OSError if the client has gone. Both directions run at once, because either side may end it."""
        if self.request.expects_continue:
            await self.client.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        sending = asyncio.ensure_future(self._send_request(client_address))
        answering = asyncio.ensure_future(self._send_response())
        try:
            await asyncio.wait([sending, answering], return_when=asyncio.FIRST_COMPLETED)
            first = answering if answering.done() else sending
        finally:
            sending.cancel()
            answering.cancel()
            await asyncio.gather(sending, answering, return_exceptions=True)
        first.result()

    async def _send_request(self, client_address: str) -> None:
        """Ends only with an exception: after the body, it waits for the client to go."""
        data = heads.request_head(self.request, client_address)
        if self.client.unread and not self.upload.done:  # one write wakes the upstream only once
            data += await self._read_upload()
        while await self._offer(data) and not self.upload.done:
            data = await self._read_upload()
        while await self.client.read_ahead():
            # Keep a short request that was sent ahead. Not reading a longer one would hide a disconnect.
            if not self.upload.done or len(self.client.unread) > 4 * limits.HEAD_BYTES:
                self.client.unread, self.reusable = b"", False
        raise ConnectionAbortedError

    async def _read_upload(self) -> bytes:
        """The next piece of the request's body, framed for the upstream."""
        started = time.monotonic()
        try:
            data = await self.client.receive(self._patience)
        except TimeoutError:
            raise HttpError(408, "The request's body came too slowly.") from None
        if not data:
            raise ConnectionAbortedError
        # Waiting uses patience up and bytes earn it back, so one byte now and then does not hold a place.
        earned = len(data) / limits.UPLOAD_BYTES_PER_SECOND - (time.monotonic() - started)
        self._patience = min(limits.STALL_SECONDS, self._patience + earned)
        content = self.upload.feed(data)
        self.client.unread = self.upload.surplus
        self._uploaded += len(data) - len(self.upload.surplus)
        if self._uploaded > limits.BODY_BYTES:
            raise too_large()
        return chunk(content, self.upload.done) if self.request.chunked else content

    async def _offer(self, data: bytes) -> bool:
        """False if the upstream has closed. It may have answered first, so the other direction reports that."""
        try:
            await self.upstream.send(data)
        except TimeoutError:
            raise bad_gateway("it stopped reading the request") from None
        except OSError:
            return False
        return True

    async def _send_response(self) -> None:
        response = await self._read_response_head()
        self.reusable = self.reusable and self.upload.done
        self.answer = answer = Answer(self.request, response, close=not self.reusable)
        if answer.ends_by_closing:  # then a plain close would make a cut answer look whole
            self.client.reset_on_close()
        while True:
            await self._pass_on(answer)
            await self.client.flush()
            if answer.body.done:
                break
        answer.check_whole()
        if answer.ends_by_closing:
            self.client.reset_on_close(False)

    async def _pass_on(self, answer: Answer) -> None:
        """Until the body ends, or the client falls behind."""

        def take(data: bytes) -> bool:
            self.client.write(answer.feed(data))
            return not (answer.body.done or self.client.unsent)

        try:
            is_open = await self.upstream.pump(take)
        except OSError as error:
            raise bad_gateway(f"its answer was cut short ({reason(error)})") from None
        if not is_open:
            self.client.write(answer.feed_close())

    async def _read_response_head(self) -> Response:
        while True:
            try:
                head = await read_head(self.upstream, None)
                response = heads.parse_response(head) if head else None
            except OSError as error:
                raise bad_gateway(f"its connection broke before it answered ({reason(error)})") from None
            except HttpError:
                raise bad_gateway("its answer is not valid HTTP") from None
            if not response:
                raise bad_gateway("it closed the connection without an answer")
            if response.status >= 200:
                return response
