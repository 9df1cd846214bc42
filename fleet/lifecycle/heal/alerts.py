"""Say each problem once, and say when it is over: to the listener, and to the webhook if there is one."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from fleet.errors import Failed
from fleet.events import Event, Listener, ignore
from fleet.lifecycle.heal.memory import Busy
from fleet.lifecycle.heal.triage import Problem
from fleet.lifecycle.heal.webhook import NotTaken, Webhook
from fleet.remote.watch.types import Alert, Memory
from fleet.text import duration, masked, plain

UNREACHABLE = "unreachable"
OUTBOX_LIMIT = 10  # DingTalk takes 20 a minute
LATE_SECONDS = 120
MAX_REFUSALS = 5


class Announcer:
    def __init__(self, name: str, memory: Memory, secrets: Sequence[str], emit: Listener) -> None:
        self._name, self._memory, self._secrets, self._emit = name, memory, secrets, emit
        self._has_failed = False
        self.webhook: Webhook | None = None

    def say_mending(self, subject: str, text: str) -> None:
        """This is said at every restart, and so is what becomes of it."""
        self._say(text)
        others = [pair for pair in self._memory["announced"] if pair[0] != subject]
        self._memory["announced"] = [*others, [subject, "mending"]]
        self._memory["problems"] = [*self._memory["problems"], self._clean(text)]

    def report(self, problems: Sequence[Problem], unseen: Collection[str], proof: str = "") -> None:
        """A problem that is no longer listed is over, unless its subject is `unseen`."""
        announced, not_over = self._memory["announced"], {*unseen, *(problem.subject for problem in problems)}
        for subject, kind in {subject: kind for subject, kind in announced if subject not in not_over}.items():
            self._say(self._recovery(subject, kind, proof), good=True)
        self._memory["announced"] = [pair for pair in announced if pair[0] in not_over]
        for problem in problems:
            if problem.urgent and [problem.subject, problem.kind] not in self._memory["announced"]:
                self._say(problem.text)
                self._memory["announced"].append([problem.subject, problem.kind])
        self._memory["problems"] = [self._clean(problem.text) for problem in problems]

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """A watcher that cannot work must not pass for one that sees nothing wrong. The caller shows the error."""
        try:
            yield
        except Busy:
            raise
        except Exception as error:
            self._emit = ignore
            problem = Problem("the watcher", "failed", f"The watcher cannot do its work: {error}")
            self.report([problem], unseen=[subject for subject, _ in self._memory["announced"]])
            self.deliver()
            raise

    def deliver(self) -> None:
        """What the webhook does not take waits for the next round. One that it refuses does not hold up the others."""
        for alert in list(self._memory["outbox"]):
            if self.webhook is None or self._has_failed:
                return
            age = time.time() - alert["time"]
            late = f"({duration(age)} ago) " if age > LATE_SECONDS else ""
            try:
                self.webhook.post(self._name, late + alert["text"])
            except Failed as error:
                self._emit(Event("warning", "webhook", f"The webhook did not take an alert: {error.message}."))
                self._has_failed = not isinstance(error, NotTaken)
                alert["refusals"] += isinstance(error, NotTaken)
                if alert["refusals"] < MAX_REFUSALS:
                    continue
            self._memory["outbox"].remove(alert)

    def _recovery(self, subject: str, kind: str, proof: str) -> str:
        if kind == UNREACHABLE:
            return f"{subject} answers again."
        if self._memory["unproved"]:
            return f"{subject} is ready again. The proof of the whole service waits for the other processes."
        return f"{subject} is well again: {proof}." if proof else f"{subject} is well again."

    def _say(self, text: str, good: bool = False) -> None:
        text = self._clean(text)
        self._emit(Event("note" if good else "warning", "alert", text))
        if self.webhook:
            self._memory["outbox"] = [*self._memory["outbox"], Alert(time=time.time(), text=text, refusals=0)][
                -OUTBOX_LIMIT:
            ]

    def _clean(self, text: str) -> str:
        own = (self.webhook.url, self.webhook.secret) if self.webhook else ()
        return masked(plain(text), [*self._secrets, *own])
