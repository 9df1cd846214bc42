"""Parse and write the heads of requests and responses. Pure.

The standard library parses the headers. It forgives what two servers could read in two ways, such as a bare CR or a
folded line, so those are refused first. A head is always written anew, never passed on as it came.
"""

from __future__ import annotations

import re
from email.parser import HeaderParser
from typing import Iterable, NamedTuple

from fleet.remote.gateway import limits
from fleet.remote.gateway.errors import HttpError, too_large

FIELD = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+:[\t -~\x80-\xff]*")
_REQUEST_LINE = re.compile(rb'([A-Z]{1,20}) (/[!"$-~]*) HTTP/([0-9]\.[0-9])')
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([1-5][0-9][0-9])(?: ([\t -~\x80-\xff]*))?")
_END = re.compile(rb"\n\r?\n")
# These describe one connection. The gateway writes its own.
_NOT_PASSED_ON = frozenset(
    {"connection", "keep-alive", "proxy-connection", "proxy-authenticate", "proxy-authorization", "te", "upgrade"}
    | {"trailer", "transfer-encoding", "content-length", "expect"}
)


class Headers:
    def __init__(self, lines: list[bytes]) -> None:
        if len(lines) > limits.HEADERS:
            raise HttpError(431, f"There are more than {limits.HEADERS} headers.")
        if not all(map(FIELD.fullmatch, lines)):
            raise HttpError(400, "A header is not of the form NAME: VALUE, on one line that ends with CR LF.")
        message = HeaderParser().parsestr(b"\r\n".join(lines).decode("latin-1"))
        self.fields = [(name, value.strip(" \t")) for name, value in message.items()]
        self._values: dict[str, list[str]] = {}
        for name, value in self.fields:
            self._values.setdefault(name.lower(), []).append(value)

    def values(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def words(self, name: str) -> list[str]:
        return [word.strip(" \t").lower() for value in self.values(name) for word in value.split(",")]

    def end_to_end(self, *also_without: str) -> list[tuple[str, str]]:
        dropped = _NOT_PASSED_ON.union(self.words("connection"), also_without)
        return [(name, value) for name, value in self.fields if name.lower() not in dropped]

    def framing(self) -> tuple[bool, int | None]:
        """Whether the body is chunked, and its declared length."""
        codings, lengths = self.words("transfer-encoding"), self.values("content-length")
        if len(lengths) + bool(codings) > 1:
            raise HttpError(400, "Give one Content-Length or Transfer-Encoding: chunked, and not both.")
        if codings not in ([], ["chunked"]):
            raise HttpError(400, "The only Transfer-Encoding that is understood is chunked.")
        if lengths and not re.fullmatch("[0-9]{1,18}", lengths[0]):
            raise HttpError(400, "Content-Length is not a number of bytes.")
        return bool(codings), int(lengths[0]) if lengths else None


class Request(NamedTuple):
    method: str
    target: str
    is_http_1_0: bool
    headers: Headers
    chunked: bool
    length: int | None

    @property
    def has_body(self) -> bool:
        return self.chunked or bool(self.length)

    @property
    def keeps_alive(self) -> bool:
        return not self.is_http_1_0 and "close" not in self.headers.words("connection")

    @property
    def expects_continue(self) -> bool:
        return self.has_body and not self.is_http_1_0 and "100-continue" in self.headers.words("expect")


class Response(NamedTuple):
    status: int
    reason: str
    headers: Headers
    chunked: bool
    length: int | None


def head_length(data: bytearray, searched: int = 0) -> int | None:
    """How many of these bytes are the head, or None if more must come. It does not end in the first `searched`."""
    end = _END.search(data, max(0, searched - 2), limits.HEAD_BYTES)
    if end:
        return end.end()
    if len(data) >= limits.HEAD_BYTES:
        raise HttpError(431, f"The first line and the headers are over the limit of {limits.HEAD_BYTES // 1024} KiB.")
    if data and not data[:1].isalpha():  # most often a TLS greeting, whose sender would wait for us
        raise HttpError(400, "This is not HTTP. The address must start with http://, not https://.")
    return None


def _lines(head: bytes) -> list[bytes]:
    if not head.endswith(b"\r\n\r\n"):
        raise HttpError(400, "Lines must end with CR LF.")
    return head[:-4].split(b"\r\n")


def parse_request(head: bytes) -> Request:
    first, *lines = _lines(head)
    found = _REQUEST_LINE.fullmatch(first)
    if not found:
        raise HttpError(400, "The first line is not of the form METHOD /PATH HTTP/1.1.")
    method, target, version = (part.decode() for part in found.groups())
    if version not in ("1.0", "1.1"):
        raise HttpError(505, "Use HTTP/1.1.")
    headers = Headers(lines)
    request = Request(method, target, version == "1.0", headers, *headers.framing())
    hosts = len(headers.values("host"))
    if hosts > 1 or not (hosts or request.is_http_1_0):
        raise HttpError(400, "Give one Host header.")
    if request.chunked and request.is_http_1_0:
        raise HttpError(400, "HTTP/1.0 has no Transfer-Encoding. Give a Content-Length.")
    if (request.length or 0) > limits.BODY_BYTES:
        raise too_large()
    return request


def parse_response(head: bytes) -> Response:
    first, *lines = _lines(head)
    found = _STATUS_LINE.fullmatch(first)
    if not found:
        raise HttpError(400, "The first line is not a status line.")
    headers = Headers(lines)
    return Response(int(found[1]), (found[2] or b"").decode("latin-1"), headers, *headers.framing())


def request_head(request: Request, client_address: str) -> bytes:
    """The request as the upstream gets it, on a connection of its own."""
    fields = [
        ("Host", (request.headers.values("host") or ["localhost"])[0]),
        *request.headers.end_to_end("host", "x-forwarded-for"),
        ("X-Forwarded-For", ", ".join([*request.headers.values("x-forwarded-for"), client_address])),
    ]
    return _head(f"{request.method} {request.target} HTTP/1.1", fields, request.chunked, request.length, close=True)


def response_head(response: Response, chunked: bool, close: bool) -> bytes:
    first = f"HTTP/1.1 {response.status} {response.reason}"
    return _head(first, response.headers.end_to_end(), chunked, response.length, close)


def _head(first: str, fields: Iterable[tuple[str, str]], chunked: bool, length: int | None, close: bool) -> bytes:
    lines = [first, *(f"{name}: {value}" for name, value in fields)]
    if chunked:
        lines.append("Transfer-Encoding: chunked")
    elif length is not None:
        lines.append(f"Content-Length: {length}")
    if close:
        lines.append("Connection: close")
    return "\r\n".join([*lines, "", ""]).encode("latin-1")
