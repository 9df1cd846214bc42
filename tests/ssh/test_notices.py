"""How `up`, `restart` and `down` draw the news that a host is still at work."""

import io

import pytest
from rich.console import Console

from fleet.cli.view import View
from fleet.events import Event

LONG = Event("note", text="h: still running docker build", host="h", state="waiting")
QUICK = Event("warning", text="h: still reading", host="h", state="waiting")


def view_on(monkeypatch, terminal):
    monkeypatch.setenv("TERM", "xterm")
    screen = Console(file=io.StringIO(), force_terminal=terminal, color_system=None, width=120)
    monkeypatch.setattr("fleet.cli.view.console", lambda stderr: screen)
    return View(), screen.file


def table_of(view):
    screen = Console(file=io.StringIO(), width=120)
    screen.print(view.draw())
    return screen.file.getvalue()


def test_without_a_terminal_every_notice_is_a_line(monkeypatch):
    view, screen = view_on(monkeypatch, terminal=False)
    view(LONG)
    view(QUICK)
    assert screen.getvalue().splitlines() == [LONG.text, f"! {QUICK.text}"]


@pytest.mark.parametrize("news", [Event("progress", "image", "step 2", "h"), Event("task", "Launch")])
def test_on_a_terminal_long_work_is_shown_only_until_the_host_moves_on(monkeypatch, news):
    view, screen = view_on(monkeypatch, terminal=True)
    view(LONG)
    view(Event("progress", "image", "step 1", "other"))
    assert LONG.text in table_of(view) and not screen.getvalue()
    view(news)
    assert LONG.text not in table_of(view)
    view(QUICK)
    assert QUICK.text in screen.getvalue()


def test_the_table_stays_away_until_the_last_prompt_is_over(monkeypatch):
    view, _ = view_on(monkeypatch, terminal=True)
    with view:
        with view.paused():
            with view.paused():
                pass
            assert not view.live.is_started
        assert view.live.is_started


@pytest.mark.parametrize("width", [80, 100, 120])
def test_a_long_text_leaves_the_time_whole_and_finished_work_leaves_the_table(monkeypatch, width):
    view, _ = view_on(monkeypatch, terminal=True)
    view.out.width = width
    screen = Console(file=io.StringIO(), width=width)
    with view:
        view(Event("process", "prefill", "ready", "a3-0", "ready"))
        view(Event("progress", "KV transfer", "trying " * 20, fraction=0.75))
        screen.print(view.draw())
    assert "75%" in screen.file.getvalue() and "…" not in screen.file.getvalue()
    assert "prefill" in table_of(view) and "KV transfer" not in table_of(view)
