"""HTTP from a host, which can reach the service when the controller cannot. Proxy variables never apply."""

from __future__ import annotations

import contextlib
import http.client
import socket
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleet.remote.types import HttpPart, HttpReply


def stream(
    address: str,
    port: int,
    path: str,
    body: bytes | None = None,
    key: str = "",
    timeout: float = 30,
    more_headers: dict[str, str] | None = None,
) -> Iterator[HttpPart]:
    """The status, then the body as it arrives. A request that fails ends with an `error`."""
    headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})}
    headers.update(more_headers or {})
    deadline = time.monotonic() + timeout
    try:
        with contextlib.closing(http.client.HTTPConnection(address, port, timeout=timeout)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            yield {"status": response.status}
            for data in iter(lambda: response.read1(65536), b""):
                yield {"data": data}
                if time.monotonic() > deadline:
                    raise socket.timeout
    except socket.timeout:
        yield {"error": f"no answer within {timeout:.0f} s", "timeout": True}
    except (OSError, ValueError, http.client.HTTPException) as error:
        yield {"error": getattr(error, "strerror", None) or repr(error)}


def gather(parts: Iterable[HttpPart]) -> HttpReply:
    """What `stream` yields, as one reply."""
    whole: HttpPart = {}
    body = []
    for part in parts:
        body.append(part.get("data", b""))
        whole.update(part)
    return {
        "status": whole.get("status"),
        "body": b"".join(body),
        "error": whole.get("error"),
        "timeout": whole.get("timeout", False),
    }
