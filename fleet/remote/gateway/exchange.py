"""Pass one request to the upstream, and its response back."""

from __future__ import annotations

import asyncio
import time

from fleet.remote.gateway import heads, limits, rules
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
        #: What the client has of the response, once it has the head. From then on the status cannot change.
        self.sent: rules.Content | None = None
        self._chunked = False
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
        if not rules.has_body(self.request, response):
            body = Body(0)
        else:
            body = ChunkedBody() if response.chunked else Body(response.length)
        content = b""
        if rules.needs_content(self.request, response):
            while not content and not body.done:
                content = await self._read_content(body)
            if not content:
                raise bad_gateway("it answered 200 with an empty body")
        head, self.sent = self._head_for_client(response), rules.Content(self.request, response)
        while True:
            self.sent.add(content)
            is_whole = body.done and not self.sent.lacks_done
            await self.client.send(head + (chunk(content, is_whole) if self._chunked else content))
            if body.done:
                break
            head, content = b"", await self._read_content(body)
        if not is_whole:
            raise bad_gateway("its stream ended before it was complete")
        self.client.reset_on_close(False)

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

    async def _read_content(self, body: Body) -> bytes:
        try:
            data = await self.upstream.receive()
            if data:
                return body.feed(data)
        except OSError as error:
            raise bad_gateway(f"its answer was cut short ({reason(error)})") from None
        except HttpError:
            raise bad_gateway("its answer is not valid HTTP") from None
        body.feed_close()
        if not body.done:
            raise bad_gateway("its answer was cut short")
        return b""

    def _head_for_client(self, response: Response) -> bytes:
        self.reusable = self.reusable and self.upload.done
        if rules.has_body(self.request, response) and response.length is None:
            self._chunked = not self.request.is_http_1_0
            # Without chunks, a plain close would look like the end of a whole answer.
            self.client.reset_on_close(not self._chunked)
        return heads.response_head(response, self._chunked, close=not self.reusable)

    async def break_off(self, error: HttpError) -> None:
        """Tell a client whose response has begun. No last chunk comes, so even one that reads no events knows."""
        if error.status == 502 and self.sent and self.sent.is_event_stream:
            event = (b"" if self.sent.is_between_events else b"\n\n") + error.event()
            await self.client.send(chunk(event) if self._chunked else event)
