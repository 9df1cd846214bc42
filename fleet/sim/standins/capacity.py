"""A simple model of how fast an engine is, so that a benchmark has something to find. Its figures mean nothing.

Prompts are computed one after another. Answers run side by side, and each one makes every step a little longer.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator

from . import life

BLOCK = 16  # tokens
CHARACTERS = 4  # in a token
CACHED_PROMPTS = 512
HALF_SPEED_BUDGET = 2048  # prefill runs at half of its top speed with this many tokens in a batch
KV_TOKENS = 131072


def _shared_blocks(prompt: str, other: str) -> int:
    size, blocks = BLOCK * CHARACTERS, 0
    while (blocks + 1) * size <= len(prompt) and other.startswith(prompt[blocks * size :][:size], blocks * size):
        blocks += 1
    return blocks


class Engine:
    def __init__(self, sequences: int, batch_tokens: int, copies: int, caches: bool) -> None:
        """`copies` are the data-parallel ranks behind this server. They show as one."""
        top_speed = float(life.knob("PREFILL_TOKENS", "20000"))
        self._prefill_speed = copies * top_speed * batch_tokens / (batch_tokens + HALF_SPEED_BUDGET)
        self._step = float(life.knob("STEP_SECONDS", "0.02"))
        self._step_a_sequence = float(life.knob("SEQUENCE_SECONDS", "0.001")) / copies
        self._free_slots, self._kv_tokens = sequences * copies, KV_TOKENS * copies
        self._cache: deque[str] = deque(maxlen=CACHED_PROMPTS if caches else 0)
        self._queue: deque[threading.Event] = deque()
        self._lock = threading.Lock()
        self._prefill_free_at = 0.0
        self.counts: Counter[str] = Counter()
        self.seconds = {"ttft": 0.0, "tpot": 0.0}

    def generate(self, prompt: str, tokens: int, has_kv: bool) -> Iterator[None]:
        """Yields when each token is ready. With `has_kv`, another server has computed the prompt."""
        arrived, prompt_tokens = time.monotonic(), len(prompt) // CHARACTERS + 1
        with self._slot(prompt_tokens):
            if has_kv:
                time.sleep(self._step)
            else:
                self._prefill(prompt, prompt_tokens)
            due = self._count("ttft", arrived)
            yield
            for _ in range(tokens - 1):
                last, due = due, due + self._step + self._step_a_sequence * self.counts["running"]
                time.sleep(max(0, due - time.monotonic()))
                self._count("tpot", last)
                yield

    @property
    def kv_usage(self) -> float:
        return min(1, self.counts["held"] / self._kv_tokens)

    @contextlib.contextmanager
    def _slot(self, prompt_tokens: int) -> Iterator[None]:
        turn = threading.Event()
        with self._lock:
            self.counts["waiting"] += 1
            self._queue.append(turn)
            self._admit()
        turn.wait()
        self._add(waiting=-1, running=1, held=prompt_tokens)
        try:
            yield
        finally:
            self._add(running=-1, held=-prompt_tokens)
            with self._lock:
                self._free_slots += 1
                self._admit()

    def _admit(self) -> None:
        while self._free_slots and self._queue:
            self._free_slots -= 1
            self._queue.popleft().set()

    def _prefill(self, prompt: str, prompt_tokens: int) -> None:
        with self._lock:
            block = prompt[: BLOCK * CHARACTERS]
            shared = [_shared_blocks(prompt, other) for other in self._cache if other.startswith(block)]
            hits = max(shared, default=0) * BLOCK
            if self._cache.maxlen:
                self.counts.update(cache_queries=prompt_tokens, cache_hits=hits)
            if prompt not in self._cache:
                self._cache.append(prompt)
            start = max(time.monotonic(), self._prefill_free_at)
            end = self._prefill_free_at = start + (prompt_tokens - hits) / self._prefill_speed
        self._add(waiting=1, running=-1)
        time.sleep(max(0, start - time.monotonic()))
        self._add(waiting=-1, running=1)
        time.sleep(max(0, end - time.monotonic()))

    def _count(self, latency: str, since: float) -> float:
        now = time.monotonic()
        with self._lock:
            self.counts.update([latency, "tokens"])
            self.seconds[latency] += now - since
        return now

    def _add(self, **changes: int) -> None:
        with self._lock:
            self.counts.update(changes)

    def metrics(self, names: dict[str, str]) -> dict[str, float]:
        """`names` gives the engine's own name for each count. Those of the latencies are the same in both engines."""
        figures: dict[str, float] = {name: self.counts[count] for count, name in names.items()}
        figures[names["held"]] = self.kv_usage
        for latency, name in (("ttft", "time_to_first_token_seconds"), ("tpot", "inter_token_latency_seconds")):
            figures.update({f"{name}_sum": self.seconds[latency], f"{name}_count": self.counts[latency]})
        return figures
