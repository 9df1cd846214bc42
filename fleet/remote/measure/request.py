"""Sends one request, on a connection of its own."""

from __future__ import annotations

import contextlib
import json
import time
from typing import TYPE_CHECKING

from fleet.remote.gateway import heads
from fleet.remote.gateway.bodies import Body, ChunkedBody
from fleet.remote.gateway.connection import Connection, connect, reason
from fleet.remote.gateway.errors import HttpError
from fleet.remote.measure.prompts import Request
from fleet.remote.measure.stream import RECOMPUTED, Stream

if TYPE_CHECKING:
    from fleet.remote.measure.types import Purpose, Result, Target

SILENCE_SECONDS = 600
TOO_MANY_REQUESTS = 429


async def send(target: Target, request: Request, purpose: Purpose, due: float | None = None) -> Result:
    """With `due`, the time counts from then, so that a client that is late cannot hide a wait."""
    data, stream, status = _encoded(target, request), Stream(), None
    sent = time.monotonic() if due is None else due
    try:
        with contextlib.closing(await connect(target["address"], target["port"])) as connection:
            await connection.send(data)
            response = await _response(connection)
            status = response.status
            said = await _read_body(connection, response, stream)
        problem = stream.problem(request.tokens) if status == 200 else f"HTTP {status} {said}".strip()
    except OSError as error:
        problem = f"the connection failed: {reason(error)}"
    except HttpError:
        problem = "the reply is not valid HTTP"
    is_wrong = request.code and not problem and request.code not in stream.text
    return {
        "purpose": "canary" if request.code and purpose == "load" else purpose,
        "number": request.number,
        "sent": sent,
        "ended": time.monotonic(),
        "marks": stream.marks,
        "prompt_tokens": stream.prompt_tokens,
        "tokens": stream.tokens or 0,
        "problem": problem,
        "shed": status == TOO_MANY_REQUESTS or problem == RECOMPUTED,
        "wrong_answer": stream.text if is_wrong else None,
    }


def _encoded(target: Target, request: Request) -> bytes:
    body: dict[str, object] = {"model": target["model"]} if target["model"] else {}
    if "messages" in request.sample:
        body["messages"] = request.sample["messages"]
    elif target["chat"]:
        body["messages"] = [{"role": "user", "content": request.sample["prompt"]}]
    else:
        body["prompt"] = request.sample["prompt"]
    body.update(max_tokens=request.tokens, ignore_eos=True, temperature=0)
    body.update(stream=True, stream_options={"include_usage": True})
    if request.salt:
        body["cache_salt"] = request.salt
    content = json.dumps(body).encode()
    host = f"[{target['address']}]" if ":" in target["address"] else target["address"]
    lines = [
        f"POST /v1/{'chat/' if 'messages' in body else ''}completions HTTP/1.1",
        f"Host: {host}:{target['port']}",
        "Content-Type: application/json",
        f"Content-Length: {len(content)}",
        "Connection: close",
    ]
    if target["key"]:
        lines.append(f"Authorization: Bearer {target['key']}")
    return "\r\n".join([*lines, "", ""]).encode() + content


async def _response(connection: Connection) -> heads.Response:
    received = bytearray()
    while True:
        data = await connection.receive(SILENCE_SECONDS)
        if not data:
            raise ConnectionError("it was closed with no reply")
        received += data
        length = heads.head_length(received)
        if length:
            connection.unread = bytes(received[length:])
            return heads.parse_response(bytes(received[:length]))


async def _read_body(connection: Connection, response: heads.Response, stream: Stream) -> str:
    """Feeds the stream. Returns the start of the body, which says why if the status is an error."""
    body = ChunkedBody() if response.chunked else Body(response.length)
    start = b""
    while not body.done:
        data = await connection.receive(SILENCE_SECONDS)
        if not data:
            break
        content = body.feed(data)
        stream.feed(content, time.monotonic())
        start += content[: 300 - len(start)]
    stream.end(time.monotonic())
    return start.decode(errors="replace")
