"""Talk to a running service from its own host."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from fleet.errors import Failed
from fleet.lifecycle.state import DeploymentState
from fleet.records import DeploymentRecord, ProcessRef, ProcessSpec
from fleet.remote.lifecycle.web import gather
from fleet.ssh import Link
from fleet.text import masked, plain

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
PROMPT = "Say hello."


class _NoAnswer(Failed):
    """Worth asking again: a router can take a moment to find its workers."""


@dataclass(frozen=True)
class Answer:
    text: str
    id: str  # the engine's name for the request, where the reply gives one


def long_prompt() -> str:
    """New each time and longer than a cache block, so that no prefix cache can stand in for the KV transfer."""
    return f"Note {uuid.uuid4().hex[:8]}. " + "The sky is blue. " * 30 + PROMPT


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
    sites: DeploymentState
    record: DeploymentRecord
    key: str = ""

    @property
    def front(self) -> ProcessRef:
        for slot in self.record["processes"]:
            if slot["id"] == self.record["front"]:
                return slot
        raise Failed(f"{self.record['name']} has no process that takes requests")

    @property
    def disaggregated(self) -> bool:
        return any(slot["kind"] == "decode" for slot in self.record["processes"])

    @property
    def verify_needs_a_transfer(self) -> bool:
        """The user's own prompt may be in decode's cache already, and another path may generate nothing."""
        verify = self.record["verify"] or {}
        return verify.get("body") is None and (verify.get("path") or CHAT).endswith("completions")

    def ready_specs(self) -> list[ProcessSpec]:
        """The processes that were ready at the last survey, as they were started."""
        pairs = [(slot, self.sites.sighting(slot)) for slot in self.record["processes"]]
        return [{**seen.spec, "host": slot["host"]} for slot, seen in pairs if seen and seen.state == "ready"]

    def link_to(self, slot: ProcessRef) -> Link:
        return self.sites.pool.link(self.sites.reach(slot["host"]))

    def request(
        self, slot: ProcessRef, path: str, body: Any, timeout: float, headers: dict[str, str] | None = None
    ) -> Iterator[dict[str, Any]]:
        data = None if body is None else json.dumps(body).encode()
        details = {"path": path, "body": data, "key": self.key, "timeout": timeout, "more_headers": headers}
        stream = self.link_to(slot).stream(
            "lifecycle.readiness.request", name=self.sites.name, process=slot["id"], **details
        )
        with closing(stream) as parts:
            yield from parts

    def fetch(
        self, slot: ProcessRef, path: str, body: Any, timeout: float, headers: dict[str, str] | None = None
    ) -> dict[str, Any]:
        return gather(self.request(slot, path, body, timeout, headers))

    def with_model(self, body: dict[str, Any]) -> dict[str, Any]:
        return {"model": self.record["model"], **body} if self.record["model"] else body

    def answer(self, slot: ProcessRef, timeout: float, tries: int = 1) -> Answer:
        """A server's answer to the request that `verify` describes."""
        retrying = Retrying(
            retry=retry_if_exception_type(_NoAnswer),
            stop=stop_after_attempt(tries),
            wait=wait_exponential(0.5),
            reraise=True,
        )
        return retrying(self._answer, slot, timeout)

    def _answer(self, slot: ProcessRef, timeout: float) -> Answer:
        verify = self.record["verify"] or {}
        path, expect = verify.get("path") or CHAT, verify.get("expect")
        body = self.with_model(verify["body"]) if verify.get("body") is not None else self._default_body(path)
        reply = self.fetch(slot, path, body, timeout)
        if reply["status"] in (400, 500) and b"chat template" in reply["body"] and not verify.get("path"):
            path = COMPLETIONS  # a base model
            reply = self.fetch(slot, path, self._default_body(path), timeout)
        raw = reply["body"].decode(errors="replace")
        document = parsed(reply["body"])
        answer = text_in(document) if path.endswith("completions") else raw
        if problem := problem_with(reply, answer):
            raise self.failure(slot, path, problem, raw, Failed if reply["timeout"] else _NoAnswer)
        if expect and expect not in answer and expect not in raw:
            raise self.failure(slot, path, f"the answer does not contain {expect!r}", answer)
        return Answer(answer, str(document.get("id", "")) if isinstance(document, dict) else "")

    def _default_body(self, path: str) -> dict[str, Any] | None:
        prompt = long_prompt() if self.disaggregated else PROMPT
        if path.endswith("chat/completions"):
            return self.with_model({"messages": [{"role": "user", "content": prompt}], "max_tokens": 8})
        if path.endswith("completions"):
            return self.with_model({"prompt": prompt, "max_tokens": 8})
        return self.with_model({"input": prompt}) if path.endswith("embeddings") else None

    def failure(self, slot: ProcessRef, path: str, problem: str, body: str, kind: type[Failed] = Failed) -> Failed:
        return kind(
            f"{slot['label']} on {slot['host']} does not answer {path}: {problem}",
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
