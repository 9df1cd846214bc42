"""fleet ask: one chat request, streamed."""

from __future__ import annotations

import base64
import mimetypes
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from fleet.deployment.session import Session
from fleet.errors import BadInput
from fleet.lifecycle.client import CHAT, Client, parsed, problem_with, text_in
from fleet.remote.types import HttpReply

ASK_SECONDS = 1800
KEPT_BYTES = 65536  # of the reply, to show if it is no answer


def ask(session: Session, text: str, image: str | Path | None, sampling: Mapping[str, float | None]) -> Iterator[str]:
    """What `sampling` leaves as None is the server's choice."""
    body = _question(text, image) | {key: value for key, value in sampling.items() if value is not None}
    return _stream_answer(session.launched().client(), body)


def _question(text: str, image: str | Path | None) -> dict[str, object]:
    content: object = text
    if image is not None:
        content = [{"type": "image_url", "image_url": {"url": _url(str(image))}}, {"type": "text", "text": text}]
    return {"messages": [{"role": "user", "content": content}], "stream": True}


def _url(image: str) -> str:
    if re.match(r"(https?|file)://|data:", image):
        return image
    try:
        data = base64.b64encode(Path(image).expanduser().read_bytes()).decode()
    except OSError as error:
        raise BadInput(f"{image}: {error.strerror}", fix="For a file on the server, write file:///PATH.") from None
    return f"data:{mimetypes.guess_type(image)[0] or 'image/jpeg'};base64,{data}"


def _stream_answer(client: Client, body: dict[str, object]) -> Iterator[str]:
    reply = HttpReply(status=None, body=b"", error=None, timeout=False)
    answer = ""
    pending = b""
    for part in client.request(client.front, CHAT, client.with_model(body), ASK_SECONDS):
        data = part.get("data", b"")
        reply["status"] = part.get("status", reply["status"])
        reply["error"] = part.get("error", reply["error"])
        reply["body"] = (reply["body"] + data)[:KEPT_BYTES]
        *lines, pending = (pending + data).split(b"\n")
        for event in (parsed(line.removeprefix(b"data:")) for line in lines if line.startswith(b"data:")):
            if isinstance(event, dict) and event.get("error"):
                reply["error"], reply["body"] = "the stream broke off", str(event["error"]).encode()
            elif piece := text_in(event):
                answer = piece
                yield piece
    if not answer and (answer := text_in(parsed(reply["body"]))):  # a server that does not stream
        yield answer
    if problem := problem_with(reply, answer):
        raise client.failure(client.front, CHAT, problem, reply["body"].decode(errors="replace"))
