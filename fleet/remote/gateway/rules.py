"""What the gateway knows of the API: who may ask what, and what a whole answer looks like. Pure."""

from __future__ import annotations

import hashlib
import hmac
import re
from urllib.parse import unquote

from fleet.remote.gateway.errors import HttpError
from fleet.remote.gateway.heads import Request, Response

# vLLM leaves everything outside /v1 open, but /invocations and SGLang's /generate use the model too.
HEALTH_PATHS = ("/health", "/healthcheck", "/ping")
COMPLETION_PATHS = ("/v1/completions", "/v1/chat/completions")
_PROXY_ADMIN = re.compile(r"/(instances|add_worker|remove_worker|v1/metaserver)(/|$)")
_ROUTER_WORKERS = re.compile(r"/workers(/|$)")
_DONE = re.compile(rb"[\r\n]data: ?\[DONE\]")
_DATA = b"data:"
_TAIL_BYTES = 128


def path_of(request: Request) -> str:
    """The path as the most lenient server would read it, so that no other spelling gets past a rule."""
    return re.sub("/+", "/", unquote(request.target.partition("?")[0])).lower()


def admit(request: Request, key: bytes) -> None:
    if key and not _is_open(request) and not _has_key(request, key):
        raise HttpError(401, "The API key is missing or wrong. Send the header Authorization: Bearer KEY.")
    path = path_of(request)
    if {".", ".."}.intersection(re.split(r"[/\\]", path)):  # servers differ in how they resolve these
        raise HttpError(400, "The path must not have . or .. as a part.")
    if _PROXY_ADMIN.match(path) or (_ROUTER_WORKERS.match(path) and request.method not in ("GET", "HEAD")):
        raise HttpError(
            403, "This route is the proxy's own. To change the servers, edit the inventory and run fleet up."
        )


def _is_open(request: Request) -> bool:
    """Health checks, and a browser's CORS preflight, which cannot carry a key."""
    is_health_check = request.method in ("GET", "HEAD") and request.target.partition("?")[0] in HEALTH_PATHS
    is_preflight = request.method == "OPTIONS" and bool(request.headers.values("access-control-request-method"))
    return (is_health_check or is_preflight) and not request.has_body


def _has_key(request: Request, key: bytes) -> bool:
    given = request.headers.values("authorization")
    if len(given) != 1:
        return False
    scheme, _, token = given[0].encode("latin-1").partition(b" ")
    # Digests, so that the time does not tell the key's length either.
    matches = hmac.compare_digest(hashlib.sha256(token.lstrip(b" ")).digest(), hashlib.sha256(key).digest())
    return matches and scheme.lower() == b"bearer"


def has_body(request: Request, response: Response) -> bool:
    return request.method != "HEAD" and response.status not in (204, 304)


def needs_content(request: Request, response: Response) -> bool:
    """Whether an empty body is a failure. /health and /reset_prefix_cache are empty, and say so with a length of 0."""
    if response.status != 200 or request.method not in ("GET", "POST"):
        return False
    return path_of(request).startswith("/v1/") or (request.method == "POST" and response.length is None)


class Content:
    """The first and last bytes of an answer's content. They tell whether it is a stream, and whether it is whole."""

    def __init__(self, request: Request, response: Response) -> None:
        self.request, self.response = request, response
        self.start = b""
        self.tail = b"\n\n"

    def add(self, data: bytes) -> None:
        if len(self.start) < len(_DATA):
            self.start = (self.start + data)[: len(_DATA)]
        self.tail = (self.tail + data)[-_TAIL_BYTES:]

    @property
    def is_event_stream(self) -> bool:
        """Whether the gateway can read the events, and add one. Older vllm-ascend proxies label them as JSON."""
        headers = self.response.headers
        is_labelled = any(kind.startswith("text/event-stream") for kind in headers.words("content-type"))
        is_open_ended = self.response.length is None and not headers.values("content-encoding")
        return is_open_ended and (is_labelled or self.start == _DATA)

    @property
    def lacks_done(self) -> bool:
        """When a decoder dies, vllm-ascend's proxy ends the stream as if all were well, but for this last event."""
        is_completion = self.request.method == "POST" and path_of(self.request) in COMPLETION_PATHS
        return is_completion and self.response.status == 200 and self.is_event_stream and not _DONE.search(self.tail)

    @property
    def is_between_events(self) -> bool:
        return self.tail.endswith((b"\n\n", b"\r\n\r\n"))


def describe(request: Request) -> str:
    """For the log. `fleet diagnose` reads it, so a client must not be able to put words there."""
    path = path_of(request)
    return path if path in (*COMPLETION_PATHS, *HEALTH_PATHS, "/v1/models", "/v1/embeddings") else "another path"
