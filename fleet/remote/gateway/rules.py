"""What the gateway knows of the API: who may ask what, and what a whole answer looks like. Pure."""

from __future__ import annotations

import hashlib
import hmac
import posixpath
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
TAIL_BYTES = 128


def path_of(request: Request) -> str:
    """The path as the most lenient server would read it, so that no other spelling gets past a rule."""
    return posixpath.normpath("/" + unquote(request.target.partition("?")[0]).lstrip("/")).lower()


def admit(request: Request, key: bytes) -> None:
    if key and not _is_open(request) and not _has_key(request, key):
        raise HttpError(401, "The API key is missing or wrong. Send the header Authorization: Bearer KEY.")
    path = path_of(request)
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


def is_event_stream(response: Response) -> bool:
    """Whether the gateway can read the body's events, and add one."""
    is_events = any(kind.startswith("text/event-stream") for kind in response.headers.words("content-type"))
    return is_events and response.length is None and not response.headers.values("content-encoding")


def lacks_done(request: Request, response: Response, tail: bytes) -> bool:
    """When a decoder dies, vllm-ascend's proxy ends the stream as if all were well. Only this last event is missing."""
    must_have_it = response.status == 200 and is_event_stream(response) and path_of(request) in COMPLETION_PATHS
    return must_have_it and not _DONE.search(tail)


def describe(request: Request) -> str:
    """For the log. `fleet diagnose` reads it, so a client must not be able to put words there."""
    path = path_of(request)
    return path if path in (*COMPLETION_PATHS, *HEALTH_PATHS, "/v1/models", "/v1/embeddings") else "another path"
