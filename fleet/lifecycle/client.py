"""Talk to a running service from its own host."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from fleet.errors import Failed
from fleet.lifecycle.log_sources import source_of
from fleet.lifecycle.state import DeploymentState
from fleet.remote.lifecycle import readiness
from fleet.remote.lifecycle.web import gather
from fleet.remote.types import DeploymentRecord, HttpPart, HttpReply, ProcessRef, ProcessSpec, Verify
from fleet.ssh import Link, Pool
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
class Client:
    pool: Pool
    state: DeploymentState
    record: DeploymentRecord
    key: str = ""

    @property
    def front(self) -> ProcessRef:
        for process in self.record["processes"]:
            if process["id"] == self.record["front"]:
                return process
        raise Failed(f"{self.record['name']} has no process that takes requests")

    @property
    def disaggregated(self) -> bool:
        return any(server["kind"] == "decode" for server in self.record["processes"])

    @property
    def verify(self) -> Verify:
        return self.record["verify"] or Verify(path=None, body=None, expect=None)

    @property
    def verify_needs_a_transfer(self) -> bool:
        """The user's own prompt may be in decode's cache already, and another path may generate nothing."""
        return self.verify["body"] is None and (self.verify["path"] or CHAT).endswith("completions")

    def ready_specs(self) -> list[ProcessSpec]:
        """The processes that were ready at the last survey, as they were started."""
        ready: list[ProcessSpec] = []
        for wanted in self.record["processes"]:
            process = self.state.process(wanted)
            if process and process.spec and process.state == "ready":
                ready.append({**process.spec, "host": wanted["host"]})
        return ready

    def link_to(self, server: ProcessRef) -> Link:
        return self.pool.link(self.state.connection_name(server["host"]))

    def request(
        self, server: ProcessRef, path: str, body: object, timeout: float, headers: dict[str, str] | None = None
    ) -> Iterator[HttpPart]:
        data = None if body is None else json.dumps(body).encode()
        stream = self.link_to(server).stream(
            readiness.request,
            name=self.state.name,
            process=server["id"],
            path=path,
            body=data,
            key=self.key,
            timeout=timeout,
            headers=headers,
        )
        with stream as parts:
            yield from parts

    def fetch(
        self, server: ProcessRef, path: str, body: object, timeout: float, headers: dict[str, str] | None = None
    ) -> HttpReply:
        return gather(self.request(server, path, body, timeout, headers))

    def with_model(self, body: dict[str, object]) -> dict[str, object]:
        return {"model": self.record["model"], **body} if self.record["model"] else body

    def answer(self, server: ProcessRef, timeout: float, tries: int = 1) -> Answer:
        """A server's answer to the request that `verify` describes."""
        retrying = Retrying(
            retry=retry_if_exception_type(_NoAnswer),
            stop=stop_after_attempt(tries),
            wait=wait_exponential(0.5),
            reraise=True,
        )
        return retrying(self._answer, server, timeout)

    def _answer(self, server: ProcessRef, timeout: float) -> Answer:
        verify = self.verify
        path, expect = verify["path"] or CHAT, verify["expect"]
        body = self._default_body(path) if verify["body"] is None else self.with_model(verify["body"])
        reply = self.fetch(server, path, body, timeout)
        if reply["status"] in (400, 500) and b"chat template" in reply["body"] and not verify["path"]:
            path = COMPLETIONS  # a base model
            reply = self.fetch(server, path, self._default_body(path), timeout)
        raw = reply["body"].decode(errors="replace")
        document = parsed(reply["body"])
        answer = text_in(document) if path.endswith("completions") else raw
        if problem := problem_with(reply, answer):
            raise self.failure(server, path, problem, raw, Failed if reply["timeout"] else _NoAnswer)
        if expect and expect not in answer and expect not in raw:
            raise self.failure(server, path, f"the answer does not contain {expect!r}", answer)
        return Answer(answer, str(document.get("id", "")) if isinstance(document, dict) else "")

    def _default_body(self, path: str) -> dict[str, object] | None:
        prompt = long_prompt() if self.disaggregated else PROMPT
        if path.endswith("chat/completions"):
            return self.with_model({"messages": [{"role": "user", "content": prompt}], "max_tokens": 8})
        if path.endswith("completions"):
            return self.with_model({"prompt": prompt, "max_tokens": 8})
        return self.with_model({"input": prompt}) if path.endswith("embeddings") else None

    def failure(self, server: ProcessRef, path: str, problem: str, body: str, kind: type[Failed] = Failed) -> Failed:
        return kind(
            f"{source_of(server)} does not answer {path}: {problem}",
            evidence=masked(plain(body[:600]), [self.key]).strip(),
            fix="`fleet status` shows what is down, and `fleet diagnose` why. What is frozen needs `fleet restart`.",
        )


def problem_with(reply: HttpReply, answer: str) -> str | None:
    if reply["error"]:
        return reply["error"]
    if reply["status"] is None or not 200 <= reply["status"] < 300:
        return f"HTTP {reply['status']}"
    if not answer:
        return f"HTTP {reply['status']} with {'no text' if reply['body'].strip() else 'an empty body'}"
    return None
