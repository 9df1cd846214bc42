"""How and when a process ended, in words."""

from __future__ import annotations

import signal

from fleet.remote.types import Ending
from fleet.text import duration

_WITHOUT_STATUS = {"stopped": "stopped", "rebooted": "its host rebooted", "lost": "its supervisor died"}


def how_long_ago(ending: Ending | None) -> str:
    """Such as "exited with status 1 5 s ago". Empty while the process runs."""
    if ending is None:
        return ""
    return _how(ending) if ending["ago"] is None else f"{_how(ending)} {duration(ending['ago'])} ago"


def after_how_long(ending: Ending) -> str:
    """Such as "exited with status 1 after 41 s"."""
    what = _how(ending) if ending["how"] == "exited" else f"ended ({_how(ending)})"
    return what if ending["ran"] is None else f"{what} after {duration(ending['ran'])}"


def _how(ending: Ending) -> str:
    if ending["how"] != "exited":
        return _WITHOUT_STATUS[ending["how"]]
    status, names = ending["status"] or 0, {number.value: number.name for number in signal.Signals}
    if status < 0:
        return f"was killed by {names.get(-status, -status)}"
    if status - 128 in names:  # Docker and shells report a signal as 128 plus its number
        return f"exited with status {status} ({names[status - 128]})"
    return f"exited with status {status}"
