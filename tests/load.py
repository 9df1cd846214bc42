"""Bounded load from clients that keep their connections, never retry, and count every token.

with Load(endpoint, model="smol") as load:
    with load.step("a flag change"):
        ...
assert not load.failures, load.report()
"""

import contextlib
import http.client
import itertools
import json
import threading
import time
import urllib.parse
from collections import Counter
from dataclasses import dataclass

from tests.lab import wait_for


class BadReply(Exception):
    pass


@dataclass(frozen=True)
class Outcome:
    number: int  # it is also the first word of the prompt
    streamed: bool
    began: float
    ended: float
    problem: str = ""
    text: str = ""
    fingerprint: str = ""  # the reply's `system_fingerprint`


def _count(choice):
    """vLLM may put several tokens in a chunk, or one with no text, so it is asked for their ids."""
    return len(choice["token_ids"]) if choice.get("token_ids") is not None else int(bool(choice["text"]))


def read_reply(body, streamed, tokens):
    """The text and the fingerprint of a whole completion of `tokens` tokens. Anything else raises BadReply."""
    if not body.strip():
        raise BadReply("200 with an empty body")
    try:
        if streamed:
            *events, last = [event.removeprefix(b"data: ") for event in body.strip().split(b"\n\n")]
            if last != b"[DONE]":
                raise BadReply("the stream ended before [DONE]")
            documents = [json.loads(event) for event in events]
            count = sum(_count(document["choices"][0]) for document in documents)
        else:
            documents = [json.loads(body)]
            count = documents[0]["usage"]["completion_tokens"]
        text = "".join(document["choices"][0]["text"] for document in documents)
    except (ValueError, LookupError, TypeError):
        raise BadReply(f"not a completion: {body[-200:]!r}") from None
    if count != tokens or not text:
        raise BadReply(f"{count} tokens of {tokens}" if text else "no text")
    return text, documents[0].get("system_fingerprint") or ""


class Load:
    """Every other client streams. Each waits `pause` seconds between requests. All end at `limit` or `seconds`."""

    def __init__(
        self, endpoint, *, model=None, clients=8, tokens=8, pause=0.01, key="", timeout=120, limit=100_000, seconds=1800
    ):
        self.outcomes = []
        self.steps = {}  # each name's start and end
        self.connections = []  # the time at which each was opened
        self._address = urllib.parse.urlsplit(endpoint).netloc
        self._headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})}
        self._body = {"max_tokens": tokens, "ignore_eos": True, "return_token_ids": True, "temperature": 0}
        if model:
            self._body["model"] = model
        self._tokens, self._pause, self._timeout = tokens, pause, timeout
        self._limit, self._deadline = limit, time.monotonic() + seconds
        self._numbers, self._over = itertools.count(), threading.Event()
        self._threads = [threading.Thread(target=self._client, args=(n % 2 == 0,), daemon=True) for n in range(clients)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        """Requests under way run to their end, and count."""
        self._over.set()
        for thread in self._threads:
            thread.join()

    @property
    def failures(self):
        return [outcome for outcome in self.outcomes if outcome.problem]

    def more(self, count=1):
        """Waits for `count` requests that begin after this call, and returns them."""
        now, skipped = time.monotonic(), len(self.outcomes)

        def enough():
            assert any(thread.is_alive() for thread in self._threads), "the load has reached its limit"
            found = [outcome for outcome in self.outcomes[skipped:] if outcome.began > now]
            return found if len(found) >= count else None

        return wait_for(enough, f"{count} more requests", self._timeout + count)

    @contextlib.contextmanager
    def step(self, name):
        """Names a stretch of time, and sees that requests flow before and after it."""
        self.more()
        self.steps[name] = (time.monotonic(), float("inf"))
        yield
        self.steps[name] = (self.steps[name][0], time.monotonic())
        self.more()

    def during(self, name):
        """The requests that were under way at some time in a step."""
        began, ended = self.steps[name]
        return [outcome for outcome in self.outcomes if outcome.ended > began and outcome.began < ended]

    def report(self):
        def line(name, outcomes):
            problems = Counter(outcome.problem for outcome in outcomes if outcome.problem)
            commonest = "".join(f"\n  {count} × {problem}" for problem, count in problems.most_common(5))
            return f"{name}: {problems.total()} of {len(outcomes)} requests failed{commonest}"

        lines = [line(f"{name} ({end - start:.0f} s)", self.during(name)) for name, (start, end) in self.steps.items()]
        return "\n".join([*lines, line(f"in all, on {len(self.connections)} connections", self.outcomes)])

    def _client(self, streamed):
        with contextlib.closing(http.client.HTTPConnection(self._address, timeout=self._timeout)) as connection:
            while (number := next(self._numbers)) < self._limit and (began := time.monotonic()) < self._deadline:
                problem = text = fingerprint = ""
                try:
                    text, fingerprint = read_reply(self._ask(connection, number, streamed), streamed, self._tokens)
                except (OSError, http.client.HTTPException, BadReply) as error:
                    problem = str(error) if isinstance(error, BadReply) else f"{type(error).__name__}: {error}"
                    connection.close()
                self.outcomes.append(Outcome(number, streamed, began, time.monotonic(), problem, text, fingerprint))
                if self._over.wait(max(self._pause, 0.05) if problem else self._pause):
                    return

    def _ask(self, connection, number, streamed):
        if connection.sock is None:
            self.connections.append(time.monotonic())
        # A stand-in's tokens are the words of a sentence that quotes the prompt. It has enough for 100.
        body = {**self._body, "prompt": f"{number}" + " a" * self._tokens, "stream": streamed}
        connection.request("POST", "/v1/completions", json.dumps(body).encode(), self._headers)
        response = connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise BadReply(f"{response.status}: {content[:200].decode(errors='replace')}")
        return content
