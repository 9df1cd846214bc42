"""Replies in the OpenAI API's shapes. Each says that it is simulated."""

from __future__ import annotations

import itertools
import json
import re
import time
import zlib
from collections.abc import Iterator
from typing import Any

from . import capacity, web

CHAT = "/v1/chat/completions"
COMPLETIONS = (CHAT, "/v1/completions")
# The engines' other inference routes, whose replies are not imitated.
OTHERS = re.compile(r"(/v[12])?/(score|rerank|classify|pooling|(de)?tokenize|responses|messages|generate|encode)")


def parts(body: Any, kind: str) -> list[Any]:
    contents = [message.get("content") or "" for message in body.get("messages", [])]
    lists = [[{"type": "text", "text": each}] if isinstance(each, str) else each for each in contents]
    return [part[kind] for each in lists for part in each if part["type"] == kind]


def prompt(body: Any) -> str:
    return str((parts(body, "text") or [body.get("prompt", "")])[-1])


def tokens(body: Any) -> int:
    return len(prompt(body)) // 4 + 1


def models(names: list[str]) -> web.Reply:
    return web.document({"object": "list", "data": [{"id": name, "object": "model"} for name in names]})


def request_id(request: web.Request) -> str:
    """The request's id, as vLLM makes it. Prefill and decode agree on it because the proxy sends both one header."""
    return f"chatcmpl-{request.id}" if request.path == CHAT else f"cmpl-{request.id}-0"


def infer(request: web.Request, model: str, garbled: bool = False, **extra: Any) -> web.Reply:
    if request.method != "POST":
        return web.NOT_FOUND
    if request.path in COMPLETIONS:
        return _completion(
            request.body, request.path == CHAT, {"id": request_id(request), "model": model, **extra}, garbled
        )
    if request.path == "/v1/embeddings":
        inputs = request.body["input"] if isinstance(request.body["input"], list) else [request.body["input"]]
        data = [{"object": "embedding", "index": n, "embedding": [0.5] * 4} for n in range(len(inputs))]
        return web.document({"id": "simulated", "object": "list", "model": model, "data": data})
    return web.document({"text": "simulated"}) if OTHERS.fullmatch(request.path) else web.NOT_FOUND


def is_benchmark(request: web.Request) -> bool:
    """Only these requests take the time that the model of capacity says, so that all else stays quick."""
    return request.path in COMPLETIONS and bool(request.body.get("ignore_eos") and request.body.get("stream_options"))


def under_load(request: web.Request, engine: capacity.Engine, has_kv: bool, garbled: bool, **head: Any) -> web.Reply:
    """Exactly the tokens that were asked for. Like a real model, it repeats a code that its prompt holds."""
    body, count = request.body, int(request.body["max_tokens"])
    code = re.search(r"code is( \d+)", "" if garbled else prompt(body))
    words = itertools.chain([code[1]] if code else [], itertools.repeat(" simulated"))
    steps = engine.generate(prompt(body), count, has_kv)
    usage = {"prompt_tokens": tokens(body), "completion_tokens": count}
    chat, head = request.path == CHAT, {"id": request_id(request), **head}
    if not body.get("stream"):
        text = "".join(next(words) for _ in steps)
        return web.document({**head, "choices": _choices(chat, "message", text, "length"), "usage": usage})

    def events() -> Iterator[str]:
        for number, _ in enumerate(steps, 1):
            finish = "length" if number == count else None
            yield json.dumps({**head, "choices": _choices(chat, "delta", next(words), finish)})
        yield json.dumps({**head, "choices": [], "usage": usage})
        yield "[DONE]"

    return web.Reply(kind=web.EVENTS, parts=(f"data: {event}\n\n".encode() for event in events()))


def _choices(chat: bool, key: str, text: str, finish: str | None) -> list[Any]:
    content: dict[str, object] = {key: {"role": "assistant", "content": text}} if chat else {"text": text}
    return [{"index": 0, **content, "finish_reason": finish}]


def _logprobs(words: list[str]) -> dict[str, object]:
    chosen = [-(zlib.crc32(word.encode(errors="replace")) % 100) / 100 for word in words]
    top = [{word: logprob} for word, logprob in zip(words, chosen)]
    return {"tokens": words, "token_logprobs": chosen, "top_logprobs": top}


def _completion(body: Any, chat: bool, head: dict[str, object], garbled: bool) -> web.Reply:
    if not body.get("messages" if chat else "prompt"):
        return web.error(400, f"Field required: {'messages' if chat else 'prompt'}")
    images = len(parts(body, "image_url"))
    text = f'[simulated] No model ran. A stand-in for {head["model"]} got "{prompt(body)[:200]}"'
    if garbled:
        text = "[simulated] nonsense from an empty KV cache"
    words = re.findall(r"\S+\s*", text + (f" and {images} image(s)." if images else "."))[: body.get("max_tokens")]
    if not body.get("stream"):
        time.sleep(len(words) * web.token_seconds())
        usage = {"prompt_tokens": tokens(body), "completion_tokens": len(words)}
        choices = _choices(chat, "message", "".join(words), "stop")
        if body.get("logprobs") and not chat:
            choices[0]["logprobs"] = _logprobs(words)
        return web.document({**head, "choices": choices, "usage": usage})
    events = [
        json.dumps({**head, "choices": _choices(chat, "delta", word, None if word else "stop")})
        for word in [*words, ""]
    ]
    return web.Reply(200, "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]).encode(), web.EVENTS)
