"""The gateway's own answers, in the shape of OpenAI's errors."""

from __future__ import annotations

import json
from http import HTTPStatus

from fleet.remote.gateway import limits

_TYPES = {401: "authentication_error", 403: "permission_error", 502: "upstream_error", 503: "service_unavailable"}
_HEADERS = {401: "WWW-Authenticate: Bearer\r\n", 503: f"Retry-After: {limits.RETRY_AFTER_SECONDS}\r\n"}


class HttpError(Exception):
    """`message` is for the client, and `cause` for the log. Neither holds text that came from the network."""

    def __init__(self, status: int, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.status, self.message, self.cause = status, message, cause

    def document(self) -> bytes:
        kind = _TYPES.get(self.status, "invalid_request_error")
        return json.dumps(
            {"error": {"message": self.message, "type": kind, "param": None, "code": self.status}}
        ).encode()

    def response(self, with_body: bool = True) -> bytes:
        body = self.document() + b"\n"
        head = (
            f"HTTP/1.1 {self.status} {HTTPStatus(self.status).phrase}\r\n{_HEADERS.get(self.status, '')}"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        )
        return head.encode() + (body if with_body else b"")

    def event(self) -> bytes:
        """For a stream that has begun. OpenAI's clients raise an exception when they read this."""
        return b"data: %s\n\n" % self.document()


def unavailable(cause: str) -> HttpError:
    return HttpError(503, "The service cannot take this request now. Try again later.", cause)


def bad_gateway(cause: str) -> HttpError:
    return HttpError(502, f"The server behind the gateway failed: {cause}. Send the request again.", cause)


def too_large() -> HttpError:
    return HttpError(413, f"The request's body is over the limit of {limits.BODY_BYTES // 2**20} MiB.")
