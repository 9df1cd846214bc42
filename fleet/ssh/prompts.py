"""Questions to the user: only on a terminal, one at a time, and once for all hosts."""

from __future__ import annotations

import atexit
import contextlib
import functools
import getpass
import os
import re
import termios
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

from fleet.text import plain

Ask = Callable[[str], str]
Answers = dict[str, str]

PASSWORD = "Password:"
TRIES = 3


def topic(question: str) -> str:
    """Servers ask for a password in many wordings. This maps them all to one."""
    is_password = re.search("password|密码|口令", question, re.I) and not re.search(
        "one.time|otp|new|again|动态|新", question, re.I
    )
    return PASSWORD if is_password else question.strip()


def on_terminal() -> bool:
    return os.isatty(0)


class Prompts:
    def __init__(self, pause: Callable[[], AbstractContextManager[object]]) -> None:
        self.secrets: set[str] = set()
        self.pause = pause
        self._turn = threading.Lock()
        self._accepted: dict[str, list[Answers]] = {}
        self._given_up: set[str] = set()

    @property
    def asking(self) -> bool:
        return self._turn.locked()

    def attempt(self, account: str, who: str, accepts: Callable[[Ask], bool], password: str | None = None) -> bool:
        """Tries the answers that worked on other hosts, then asks. A new answer is shared only after it works."""
        accepted = self._accepted.setdefault(account, [])
        seen = 0
        while True:
            untried, seen = accepted[seen:], len(accepted)
            for answers in reversed(untried[-2:]):  # only the last two, as servers allow few failures
                if accepts(functools.partial(_recall, answers)):
                    return True
            with self._turn:
                if seen == len(accepted):
                    return self._ask_anew(account, who, accepts, {PASSWORD: password} if password else {})

    def _ask_anew(self, account: str, who: str, accepts: Callable[[Ask], bool], given: Answers) -> bool:
        if account in self._given_up or not on_terminal():
            return False
        for _ in range(TRIES):
            answers = dict(given)
            if accepts(functools.partial(self._ask, who, answers)):
                self._accepted[account].append(answers)
                self.secrets.update(answers.values())
                return True
            if answers == given:  # the user was asked nothing, so another try would fail too
                return False
            if not all(answers.values()):
                break
        self._given_up.add(account)
        return False

    def _ask(self, who: str, answers: Answers, question: str) -> str:
        if topic(question) not in answers:
            # Ctrl-C ends the program while this thread still waits, which would leave the terminal's echo off.
            restore = functools.partial(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
            atexit.register(restore)
            answer = ""
            with self.pause(), contextlib.suppress(EOFError):
                answer = getpass.getpass(f"({who}) {plain(question).strip()} ")
            atexit.unregister(restore)
            answers[topic(question)] = answer
        return answers[topic(question)]


def _recall(answers: Answers, question: str) -> str:
    return answers.get(topic(question), "")
