"""Turn the bytes of an upstream's response into the client's, and judge whether the answer is whole. Pure."""

from __future__ import annotations

import re

from fleet.remote.gateway import heads, rules
from fleet.remote.gateway.bodies import Body, ChunkedBody, chunk
from fleet.remote.gateway.errors import HttpError, bad_gateway
from fleet.remote.gateway.heads import Request, Response

_DATA = b"data:"
_DONE = re.compile(rb"[\r\n]data: ?\[DONE\]")
_TAIL_BYTES = 128


class Answer:
    def __init__(self, request: Request, response: Response, close: bool) -> None:
        self.request, self.response = request, response
        has_body = request.method != "HEAD" and response.status not in (204, 304)
        is_open_ended = has_body and response.length is None
        self.body = ChunkedBody() if has_body and response.chunked else Body(response.length if has_body else 0)
        self.chunked = is_open_ended and not request.is_http_1_0
        self.ends_by_closing = is_open_ended and request.is_http_1_0
        #: Whether the client has the head. From then on the status cannot change.
        self.begun = False
        self._head = heads.response_head(response, self.chunked, close)
        self._start = b""
        self._tail = b"\n\n"

    def feed(self, data: bytes) -> bytes:
        """What the client gets for the upstream's next bytes."""
        try:
            content = self.body.feed(data)
        except HttpError:
            raise bad_gateway("its answer is not valid HTTP") from None
        return self._framed(content)

    def feed_close(self) -> bytes:
        self.body.feed_close()
        if not self.body.done:
            raise bad_gateway("its answer was cut short")
        return self._framed(b"")

    def _framed(self, content: bytes) -> bytes:
        if len(self._start) < len(_DATA):
            self._start = (self._start + content)[: len(_DATA)]
        self._tail = (self._tail + content)[-_TAIL_BYTES:]
        data = chunk(content, last=self.body.done and not self._lacks_done()) if self.chunked else content
        if self.begun:
            return data
        if not content and rules.needs_content(self.request, self.response):
            return b""
        self.begun = True
        return self._head + data

    def check_whole(self) -> None:
        if not self.begun:
            raise bad_gateway("it answered 200 with an empty body")
        if self._lacks_done():
            raise bad_gateway("its stream ended before it was complete")

    def _lacks_done(self) -> bool:
        """When a decoder dies, vllm-ascend's proxy ends the stream as if all were well, but for this last event."""
        is_completion = self.response.status == 200 and rules.is_completion(self.request)
        return is_completion and self._is_event_stream() and not _DONE.search(self._tail)

    def _is_event_stream(self) -> bool:
        """Whether the gateway can read the events, and add one. Older vllm-ascend proxies label them as JSON."""
        headers = self.response.headers
        is_labelled = any(kind.startswith("text/event-stream") for kind in headers.words("content-type"))
        is_readable = self.response.length is None and not headers.values("content-encoding")
        return is_readable and (is_labelled or self._start == _DATA)

    def last_words(self, error: HttpError) -> bytes:
        """For an answer that has begun. No last chunk follows, so even a client that reads no events can tell."""
        if not self._is_event_stream():
            return b""
        event = (b"" if self._tail.endswith((b"\n\n", b"\r\n\r\n")) else b"\n\n") + error.event()
        return chunk(event) if self.chunked else event
