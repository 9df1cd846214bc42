"""Talk to a running service from its own host, and prove that it answers."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from fleet.errors import Failed
from fleet.records import Record, Slot
from fleet.remote.web import gather
from fleet.tasks.processes.sites import Sites
from fleet.text import masked, plain

CHAT = "/v1/chat/completions"
_KV_HITS = re.compile(rb"^vllm:external_prefix_cache_hits(?:_total)?(?:\{.*\})? (\S+)", re.MULTILINE)


class _NoAnswer(Failed):
    """Worth asking again: a router can take a moment to find its workers."""


@dataclass(frozen=True)
class Proof:
    answer: str
    kv_tokens: int | None = None  # that the decoders took from prefill; None where their metrics do not say


def text_in(reply: Any) -> str:
    """The generated text of a completion or of one streamed chunk, a model's reasoning included."""
    try:
        choice = reply["choices"][0]
        message = choice.get("message") or choice.get("delta") or choice
        return next(
            (str(message[k]) for k in ("content", "reasoning_content", "reasoning", "text") if message.get(k)), ""
        )
    except (LookupError, TypeError, AttributeError):
        return ""


def parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except ValueError:
        return None


@dataclass(frozen=True)
class Service:
    sites: Sites
    record: Record
    key: str = ""

    @property
    def front(self) -> Slot:
        for slot in self.record["processes"]:
            if slot["id"] == self.record["front"]:
                return slot
        raise Failed(f"{self.record['name']} has no process that takes requests")

    def request(self, slot: Slot, path: str, body: Any, timeout: float) -> Iterator[dict[str, Any]]:
        link = self.sites.pool.link(self.sites.reach(slot["host"]))
        data = None if body is None else json.dumps(body).encode()
        details = {"path": path, "body": data, "key": self.key, "timeout": timeout}
        with closing(link.stream("readiness.request", name=self.sites.name, process=slot["id"], **details)) as parts:
            yield from parts

    def with_model(self, body: dict[str, Any]) -> dict[str, Any]:
        return {"model": self.record["model"], **body} if self.record["model"] else body

    def prove(self, timeout: float, tries: int = 1) -> Proof:
        before = self._kv_hits()
        answer: str = Retrying(
            retry=retry_if_exception_type(_NoAnswer),
            stop=stop_after_attempt(tries),
            wait=wait_exponential(0.5),
            reraise=True,
        )(self._answer, timeout)
        after = None if before is None else self._kv_hits()
        return Proof(answer, None if before is None or after is None else round(after - before))

    def _answer(self, timeout: float) -> str:
        verify = self.record["verify"] or {}
        path, expect = verify.get("path") or CHAT, verify.get("expect")
        body = self.with_model(verify["body"]) if verify.get("body") is not None else self._default_body(path)
        reply = gather(self.request(self.front, path, body, timeout))
        if reply["status"] in (400, 500) and b"chat template" in reply["body"] and not verify.get("path"):
            path = "/v1/completions"  # a base model
            reply = gather(self.request(self.front, path, self._default_body(path), timeout))
        raw = reply["body"].decode(errors="replace")
        answer = text_in(parsed(reply["body"])) if path.endswith("completions") else raw
        if problem := problem_with(reply, answer):
            raise self.failure(path, problem, raw, Failed if reply["timeout"] else _NoAnswer)
        if expect and expect not in answer and expect not in raw:
            raise self.failure(path, f"the answer does not contain {expect!r}", answer)
        return answer

    def _default_body(self, path: str) -> dict[str, Any] | None:
        # New each time and longer than a cache block, so that no prefix cache can stand in for the KV transfer.
        filler = f"Note {uuid.uuid4().hex[:8]}. " + "The sky is blue. " * 30 if self._decoders() else ""
        prompt = filler + "Say hello."
        if path.endswith("chat/completions"):
            return self.with_model({"messages": [{"role": "user", "content": prompt}], "max_tokens": 8})
        if path.endswith("completions"):
            return self.with_model({"prompt": prompt, "max_tokens": 8})
        return self.with_model({"input": prompt}) if path.endswith("embeddings") else None

    def _decoders(self) -> list[Slot]:
        return [slot for slot in self.record["processes"] if slot["kind"] == "decode" and slot["port"]]

    def _kv_hits(self) -> float | None:
        if (self.record["verify"] or {}).get("body") is not None:
            return None  # a fixed prompt is served from the decoder's own cache the second time
        decoders = {slot["id"]: slot for slot in self._decoders()}
        pages = self.sites.pool.all(decoders, lambda key: gather(self.request(decoders[key], "/metrics", None, 5)))
        counts = [_KV_HITS.findall(page["body"]) for page in pages.values()]
        return sum(float(count) for found in counts for count in found) if counts and all(counts) else None

    def failure(self, path: str, problem: str, body: str, kind: type[Failed] = Failed) -> Failed:
        return kind(
            f"{self.front['label']} on {self.front['host']} does not answer {path}: {problem}",
            evidence=masked(plain(body[:600]), [self.key]).strip(),
            fix="`fleet status` shows what is down, and `fleet diagnose` why. What is frozen needs `fleet restart`.",
        )


def problem_with(reply: dict[str, Any], answer: str) -> str | None:
    if reply["error"]:
        return str(reply["error"])
    if not 200 <= reply["status"] < 300:
        return f"HTTP {reply['status']}"
    if not answer:
        return f"HTTP {reply['status']} with {'no text' if reply['body'].strip() else 'an empty body'}"
    return None
