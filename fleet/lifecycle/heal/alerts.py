"""Say each problem once, and say when it is over: to the listener, and to the webhook if there is one."""

from __future__ import annotations

from collections.abc import Sequence

from fleet.errors import Failed
from fleet.events import Event, Listener
from fleet.lifecycle.heal.triage import Problem
from fleet.lifecycle.heal.webhook import Webhook
from fleet.remote.watch.types import Memory
from fleet.text import masked, plain

UNREACHABLE = "unreachable"
OUTBOX_LIMIT = 10


class Announcer:
    def __init__(
        self, name: str, memory: Memory, webhook: Webhook | None, secrets: Sequence[str], emit: Listener
    ) -> None:
        self._name, self._memory, self._webhook, self._emit = name, memory, webhook, emit
        self._secrets = [*secrets, *((webhook.url, webhook.secret) if webhook else ())]
        self._has_failed = False
        self.proof = ""  # of this round's repair, in words

    def say(self, text: str, good: bool = False) -> None:
        text = self.clean(text)
        self._emit(Event("note" if good else "warning", "alert", text))
        if self._webhook:
            self._memory["outbox"] = [*self._memory["outbox"], text][-OUTBOX_LIMIT:]

    def clean(self, text: str) -> str:
        return masked(plain(text), self._secrets)

    def report(self, problems: Sequence[Problem], complete: bool) -> None:
        """Without a `complete` view, a problem that is not listed may only be out of sight."""
        announced, troubled = self._memory["announced"], {problem.subject for problem in problems}
        over = [subject for subject, kind in announced if subject not in troubled and (complete or kind == UNREACHABLE)]
        for subject in dict.fromkeys(over):
            self.say(f"{subject} is well again{': ' if self.proof else ''}{self.proof}.", good=True)
        self._memory["announced"] = [pair for pair in announced if pair[0] not in over]
        for problem in problems:
            if problem.urgent and [problem.subject, problem.kind] not in self._memory["announced"]:
                self.say(problem.text)
                self._memory["announced"].append([problem.subject, problem.kind])
        self._memory["problems"] = [self.clean(problem.text) for problem in problems]

    def say_mending(self, subject: str, text: str) -> None:
        """This is said at every restart, and so is what becomes of it."""
        self.say(text)
        others = [pair for pair in self._memory["announced"] if pair[0] != subject]
        self._memory["announced"] = [*others, [subject, "mending"]]

    def deliver(self) -> None:
        """What the webhook does not take waits for the next round."""
        while self._webhook and self._memory["outbox"] and not self._has_failed:
            try:
                self._webhook.post(self._name, self._memory["outbox"][0])
            except Failed as error:
                self._has_failed = True
                self._emit(Event("warning", "webhook", f"The webhook did not take an alert: {error.message}."))
            else:
                del self._memory["outbox"][0]
