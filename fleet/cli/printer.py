"""Draws a playbook's events in Ansible's manner. In a terminal, results that are alike fold into one line."""

from __future__ import annotations

import os
import sys
import threading
from collections import Counter

import typer

from fleet import Event, Recap
from fleet.text import plain

_COLOURS = {"ok": "green", "changed": "yellow", "skipped": "cyan", "ignored": "magenta", "rescued": "magenta"}
_WORDS = {"skipped": "skipping", "ignored": "failed (ignored)"}
_CLEAR_LINE = "\r\x1b[K"


class Printer:
    """It writes without rich, since a run on many hosts prints thousands of lines."""

    def __init__(self, stderr: bool = False) -> None:
        self._stream = sys.stderr if stderr else sys.stdout
        self._folds = self._stream.isatty() and os.environ.get("TERM") != "dumb"
        self._colour = self._stream.isatty() and not os.environ.get("NO_COLOR")
        self._results: dict[tuple[str, str], list[str]] = {}  # of the task that runs: the hosts, by state and text
        self._lock = threading.Lock()

    def __enter__(self) -> Printer:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._flush()

    def __call__(self, event: Event) -> None:
        with self._lock:
            if event.kind in ("play", "task"):
                self._flush()
                self._banner(f"{event.kind.upper()} [{event.subject}]")
            elif event.kind == "result":
                self._results.setdefault((event.state, event.text), []).append(event.host)
                if self._folds:
                    self._show_tally()
                else:
                    self._flush()
            elif event.kind == "warning":
                self._write(f"warning: {event.text}", "magenta")
            elif event.kind == "note" and event.state == "waiting":
                self._write(event.text)
            else:
                words = [event.host and f"[{event.host}]", event.subject, event.state, event.text]
                self._write(" ".join(filter(None, words)))

    def recap(self, recap: Recap) -> None:
        self._banner("PLAY RECAP")
        width = max(map(len, recap.hosts), default=0)
        for name, counts in sorted(recap.hosts.items()):
            colour = "red" if counts["failed"] or counts["unreachable"] else "yellow" if counts["changed"] else "green"
            self._write(f"{name:{width}} : " + "  ".join(f"{word}={count}" for word, count in counts.items()), colour)

    def _show_tally(self) -> None:
        """Until the task ends, one line that is written over counts what has come in."""
        counts = Counter(state for (state, _), hosts in self._results.items() for _ in hosts)
        self._stream.write(_CLEAR_LINE + ", ".join(f"{count} {state}" for state, count in counts.items()))
        self._stream.flush()

    def _flush(self) -> None:
        results, self._results = self._results, {}
        for (state, text), hosts in results.items():
            first, *rest = text.split("\n")
            names = sorted(set(hosts), key=lambda host: (len(host), host))  # so that h10 comes after h9
            head = f"{_WORDS.get(state, state)}: [{', '.join(names)}]"
            if rest and not first.startswith("(item=") and state in ("ok", "changed"):
                first, rest = "", [first, *rest]
            lines = [f"{head} => {first}" if first else head, *(f"  {line}" for line in rest)]
            self._write("\n".join(lines), _COLOURS.get(state, "red"))

    def _banner(self, title: str) -> None:
        self._write(f"\n{title} ***".ljust(80, "*"))

    def _write(self, text: str, colour: str | None = None) -> None:
        text = plain(text)
        text = typer.style(text, fg=colour) if self._colour and colour else text
        self._stream.write(f"{_CLEAR_LINE if self._folds else ''}{text}\n")
        self._stream.flush()
