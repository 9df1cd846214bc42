"""Draws the events of `up`, `down` and `restart`: a live table on a terminal, plain lines elsewhere."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from fleet import Event, FleetError
from fleet.cli.common import console
from fleet.text import plain

if TYPE_CHECKING:
    from fleet import Deployment

_MARKS = {
    "ready": ("✓", "green"),
    "failed": ("✗", "red"),
    "stopped": ("■", "dim"),
    "waiting": ("·", "dim"),
    "ok": ("✓", "green"),
    "changed": ("✓", "yellow"),
    "ignored": ("!", "yellow"),
}
_PLAIN_PROGRESS_SECONDS = 10


@dataclass
class _Row:
    event: Event
    began: float = field(default_factory=time.monotonic)
    ended: float | None = None
    printed: float = 0

    @property
    def elapsed(self) -> str:
        seconds = round((self.ended or time.monotonic()) - self.began)
        return "" if self.event.state == "waiting" else f"{seconds // 60}:{seconds % 60:02}"


class View:
    """A listener. With `stderr` it leaves stdout to a JSON document."""

    def __init__(self, stderr: bool = False) -> None:
        self.out = console(stderr=stderr)
        self.rows: dict[tuple[str, str], _Row] = {}
        self.task = ""
        self.notices: dict[str, str] = {}  # by host: long work that has gone quiet
        self.pauses = 0
        self.lock = threading.RLock()
        self.spinner = Spinner("dots", style="cyan")
        self.over = False
        interactive = self.out.is_terminal and not self.out.is_dumb_terminal
        self.live = Live(console=self.out, get_renderable=self.draw, transient=True) if interactive else None

    def __enter__(self) -> View:
        if self.live:
            self.live.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.over, self.task, self.notices = True, "", {}
        if error is None:
            self._drop_progress()
        if self.live:
            self.live.stop()
            self.out.print(self.draw(), soft_wrap=False)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Several threads may pause at once. The table comes back after the last."""
        with self.lock:
            self.pauses += 1
            if self.live:
                self.live.stop()
        try:
            yield
        finally:
            with self.lock:
                self.pauses -= 1
                if self.live and not self.pauses and not self.over:
                    self.live.start()

    def __call__(self, event: Event) -> None:
        with self.lock:
            if self.over:
                return
            if event.state == "waiting" and event.kind == "note" and self.live and not self.pauses:
                self.notices = {**self.notices, event.host: event.text}
                return
            self.notices = {host: text for host, text in self.notices.items() if event.host not in ("", host)}
            if event.kind in ("process", "progress"):
                self._update(event)
            elif event.kind == "task":
                self.task = event.subject
                self._drop_progress()
            elif event.kind == "result" and event.text and event.state in ("ok", "changed", "ignored"):
                self._say(*_MARKS[event.state], f"{event.subject}: {event.text}")
            elif event.kind == "warning":
                self._say("!", "yellow", event.text)
            elif event.kind == "note":
                self.out.print(plain(event.text), style=None if event.subject == "layout" else "dim")

    def _drop_progress(self) -> None:
        """The work of a task is over when the task is. Its processes stay in the table."""
        self.rows = {key: row for key, row in self.rows.items() if row.event.kind == "process"}

    def _say(self, mark: str, style: str, text: str) -> None:
        self.out.print(Text.assemble((mark, style), " ", plain(text).replace("\n", "\n  ")))

    def _update(self, event: Event) -> None:
        key, now = (event.subject, event.host), time.monotonic()
        old = self.rows.get(key)
        again = old and old.event.state != event.state and event.state in ("starting", "stopping")
        row = _Row(event) if old is None or again else _Row(event, old.began, old.ended, old.printed)
        if event.state in ("ready", "failed", "stopped"):
            row.ended = row.ended or now
        new_stage = old is None or (event.kind == "process" and event.text != old.event.text)
        if not self.live and event.state != "stopping" and (new_stage or now > row.printed + _PLAIN_PROGRESS_SECONDS):
            percent = "" if event.fraction is None else f" {event.fraction:.0%}"
            where = f"{event.subject} on {event.host}" if event.host else event.subject
            mark, style = _MARKS.get(event.state, ("·", "dim"))
            self._say(mark, style, f"{where}: {event.text}{percent}" + (f" ({row.elapsed})" if row.elapsed else ""))
            row.printed = now
        self.rows = {**self.rows, key: row}  # replaced whole, as the live display reads it from its own thread

    def draw(self) -> RenderableType:
        gap, bar_width = (2, 36) if self.out.width >= 100 else (1, 16)
        table = Table.grid(padding=(0, gap))
        rows = list(self.rows.values())
        room = max(self.out.height - 4, 4)
        if len(rows) > room and not self.over:  # what is still moving matters most
            rows = sorted(rows, key=lambda row: row.ended is not None)[:room]
        for _ in range(7):
            table.add_column(no_wrap=True)
        text_width = _room_for_text(rows, self.out.width - 6 * gap, bar_width)
        for row in rows:
            event = row.event
            mark = _MARKS.get(event.state, ("·", "dim") if self.over else None)
            moving = event.fraction is not None
            table.add_row(
                Text(*mark) if mark else self.spinner,
                Text(plain(event.subject), "bold"),
                Text(event.host, "dim"),
                Text(plain(event.text).partition("\n")[0].ljust(22)[:text_width]),
                ProgressBar(1, event.fraction or 0, width=bar_width) if moving else "",
                f"{event.fraction:4.0%}" if moving else "",
                Text(row.elapsed, "dim"),
            )
        below = [f"{self.task}…"] if self.task else []
        below += self.notices.values()
        return Group(table, *(Text(plain(line), "dim") for line in below))


def _room_for_text(rows: list[_Row], width: int, bar_width: int) -> int:
    """The text is cut, so that the names, the bar and the time stay whole."""
    taken = len("✓100%10:00") + max((len(row.event.subject) for row in rows), default=0)
    taken += max((len(row.event.host) for row in rows), default=0)
    if any(row.event.fraction is not None for row in rows):
        taken += bar_width
    return min(max(width - taken, 12), 70)


@contextmanager
def watched(deployment: Deployment, view: View, afterwards: str) -> Iterator[None]:
    """Draw the view while the deployment is open. After Ctrl-C, `afterwards` says what is left behind."""
    try:
        with deployment, view:
            yield
    except KeyboardInterrupt:
        raise Interrupted("Interrupted", fix=afterwards) from None


class Interrupted(FleetError):
    exit_code = 130
