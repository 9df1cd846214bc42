"""What the gateway knows of the API: who may ask what, and which answers cannot be empty. Pure."""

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


def needs_content(request: Request, response: Response) -> bool:
    """Whether an empty body is a failure. /health and /reset_prefix_cache are empty, and say so with a length of 0."""
    if response.status != 200 or request.method not in ("GET", "POST"):
        return False
    return path_of(request).startswith("/v1/") or (request.method == "POST" and response.length is None)


def is_completion(request: Request) -> bool:
    return request.method == "POST" and path_of(request) in COMPLETION_PATHS


def describe(request: Request) -> str:
    """For the log. `fleet diagnose` reads it, so a client must not be able to put words there."""
    path = path_of(request)
    return path if path in (*COMPLETION_PATHS, *HEALTH_PATHS, "/v1/models", "/v1/embeddings") else "another path"
