"""Reads a streamed completion, and judges whether it ended properly. Pure.

A status of 200 proves nothing. When a decoder dies, the proxies end the stream in silence, or send its start again.
"""

from __future__ import annotations

import json
from typing import Any

MARK_SECONDS = 0.25
KEPT_CHARACTERS = 100
MAX_LINE_BYTES = 2**24
RECOMPUTED = "the proxy sent it to prefill again, as the KV cache of decode was full"


class Stream:
    def __init__(self) -> None:
        self.marks: list[list[float]] = []  # see Result
        self.text = ""  # the start of the answer
        self.prompt_tokens = 0
        self.tokens: int | None = None
        self._chunks = 0
        self._last_chunk = 0.0
        self._finishes: list[str] = []
        self._ids: set[str] = set()
        self._is_chat = False
        self._done = False
        self._error = ""
        self._pending = b""

    def feed(self, data: bytes, now: float) -> None:
        *lines, self._pending = (self._pending + data).split(b"\n")
        if len(self._pending) > MAX_LINE_BYTES:
            self._error, self._pending = "a line of the stream does not end", b""
        for line in lines:
            if line.startswith(b"data:"):
                self._read_event(line[len(b"data:") :].strip(), now)

    def end(self, now: float) -> None:
        self.feed(b"\n", now)
        if self.marks and self.marks[-1][1] < self._chunks:
            self.marks.append([self._last_chunk, self._chunks])

    def problem(self, asked: int) -> str:
        """Why it does not count. Empty if it does."""
        if self._error:
            return self._error
        if not self._chunks:
            return "the stream was empty"
        if len(self._ids) > 1 and self._done and (self.tokens or asked) < asked:  # a new request made the rest
            return RECOMPUTED
        spare = 1 if self._is_chat else 0  # one token can end the reasoning and begin the answer
        if self._chunks > asked + spare or len(self._finishes) > 1:
            return f"the stream was replayed: {self._chunks} chunks came for {asked} tokens"
        if not (self._done and self._finishes):
            return f"the stream was cut after {self._chunks} chunks of {asked} tokens"
        if self._finishes[0] in ("abort", "error"):
            return f"the engine ended it with the reason '{self._finishes[0]}'"
        if self.tokens is None:
            return "the stream had no `usage`, so its tokens cannot be counted"
        if self.tokens != asked:
            return f"it got {self.tokens} tokens, and {asked} were asked for with ignore_eos"
        return ""

    def _read_event(self, payload: bytes, now: float) -> None:
        if payload == b"[DONE]":
            self._done = True
            return
        try:
            event = json.loads(payload)
            if event.get("error"):
                self._error = f"the stream broke off: {json.dumps(event['error'], ensure_ascii=False)[:300]}"
            if event.get("id"):
                self._ids.add(event["id"])
            for choice in event.get("choices") or ():
                self._read_choice(choice, now)
            if event.get("usage"):
                self.prompt_tokens = int(event["usage"]["prompt_tokens"])
                self.tokens = int(event["usage"]["completion_tokens"])
        except (ValueError, LookupError, TypeError, AttributeError):
            self._error = f"the stream holds something else than a completion: {payload[:100]!r}"

    def _read_choice(self, choice: Any, now: float) -> None:
        self._is_chat = "delta" in choice
        content = choice.get("delta") or choice
        text = next(filter(None, map(content.get, ("text", "content", "reasoning_content", "reasoning"))), "")
        finish = choice.get("finish_reason")
        if finish:
            self._finishes.append(finish)
        # A token can decode to no text, so an empty chunk counts, unless it only opens or closes the answer.
        only_opens = "role" in content and not finish
        only_closes = finish and self._chunks
        if not text and (only_opens or only_closes):
            return
        self._chunks += 1
        self._last_chunk = now
        if len(self.text) < KEPT_CHARACTERS:
            self.text += text
        if not self.marks or now >= self.marks[-1][0] + MARK_SECONDS:
            self.marks.append([now, self._chunks])
