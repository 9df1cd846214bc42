"""One chat request, streamed."""

from __future__ import annotations

import base64
import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fleet.errors import BadInput
from fleet.lifecycle.client import CHAT, Service, parsed, problem_with, text_in

ASK_SECONDS = 1800


def question(text: str, image: str | Path | None, max_tokens: int | None) -> dict[str, Any]:
    content: Any = text
    if image is not None:
        content = [{"type": "image_url", "image_url": {"url": _url(str(image))}}, {"type": "text", "text": text}]
    limit = {"max_tokens": max_tokens} if max_tokens else {}
    return {"messages": [{"role": "user", "content": content}], "stream": True, **limit}


def _url(image: str) -> str:
    if re.match(r"(https?|file)://|data:", image):
        return image
    try:
        data = base64.b64encode(Path(image).expanduser().read_bytes()).decode()
    except OSError as error:
        raise BadInput(f"{image}: {error.strerror}", fix="For a file on the server, write file:///PATH.") from None
    return f"data:{mimetypes.guess_type(image)[0] or 'image/jpeg'};base64,{data}"


def stream_answer(service: Service, body: dict[str, Any]) -> Iterator[str]:
    reply: dict[str, Any] = {"status": None, "error": None, "body": b""}
    answer = ""
    pending = b""
    for part in service.request(service.front, CHAT, service.with_model(body), ASK_SECONDS):
        data = part.pop("data", b"")
        reply.update(part, body=(reply["body"] + data)[:65536])
        *lines, pending = (pending + data).split(b"\n")
        for event in (parsed(line[5:]) for line in lines if line.startswith(b"data:")):
            if isinstance(event, dict) and event.get("error"):
                reply.update(error="the stream broke off", body=str(event["error"]).encode())
            elif piece := text_in(event):
                answer = piece
                yield piece
    if not answer and (answer := text_in(parsed(reply["body"]))):  # a server that does not stream
        yield answer
    if problem := problem_with(reply, answer):
        raise service.failure(service.front, CHAT, problem, reply["body"].decode(errors="replace"))
