"""fleet status: what the hosts say."""

from __future__ import annotations

import re
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import fleet
from fleet import BadInput
from fleet.cli.common import Json, Name, Which, console, print_json, table, warn
from fleet.text import duration, plain, ranges

if TYPE_CHECKING:
    from rich.console import RenderableType

_STYLES = {"ready": "green", "starting": "cyan", "failed": "red", "stopped": "dim", "unknown": "yellow"}
_WATCH_SECONDS = 2


def command(
    target: Annotated[str | None, typer.Argument(metavar="[INVENTORY]", help="The same as -i.")] = None,
    which: Which = None,
    name: Name = None,
    probe: Annotated[bool, typer.Option("--probe", help="Also send a real request.")] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh until Ctrl-C.")] = False,
    as_json: Json = False,
) -> None:
    """Show each process. Exits 0 if all are ready, 1 if not, 4 if a host does not answer."""
    if watch and as_json:
        raise BadInput("--watch never ends, and --json prints one document", fix="Leave one of them out.")
    with fleet.find(which or target, name=name, on_event=warn) as deployment:
        status = deployment.status(probe=probe)
        if watch:
            _watch(deployment, status, probe)
    if as_json:
        print_json({**asdict(status), "ready": status.ready})
    else:
        console().print(draw(status), soft_wrap=False)
    raise typer.Exit(4 if any(process.state == "unknown" for process in status.processes) else int(not status.ready))


def _watch(deployment: fleet.Deployment, status: fleet.Status, probe: bool) -> None:
    from rich.live import Live

    with Live(console=console(), auto_refresh=False) as live:
        while True:
            if console().is_terminal:
                live.update(draw(status), refresh=True)
            else:
                console().print(draw(status), "")
            time.sleep(_WATCH_SECONDS)
            status = deployment.status(probe=probe)


def draw(status: fleet.Status) -> RenderableType:
    from rich.console import Group
    from rich.text import Text

    rows: list[list[str | Text]] = []
    notes = []
    for one in status.processes:
        label = _label(one, status.processes)
        uptime = "" if one.uptime is None else duration(one.uptime)
        numbers = [str(number or "") for number in (one.port, one.pid, one.attempts)]
        rows.append([label, one.host, Text(one.state, _STYLES[one.state]), ranges(one.devices), *numbers, uptime])
        notes += [f"{label}: {one.detail}"] if one.detail else []
    notes += _commit_notes(status.processes)
    if watcher := status.watcher:
        seen = f"{watcher.who}, seen {duration(watcher.seen)} ago"
        notes.append(f"watcher: {'alive' if watcher.alive else 'not running'} ({seen})")
        notes += [f"watcher: {problem}" for problem in watcher.problems]
    if status.answering is not None:
        notes.append(f"probe: it answered {status.probe!r}" if status.answering else f"probe: {status.probe}")
    if status.kv:
        notes.append(f"probe: {status.kv}")
    title = Text.assemble((status.name, "bold"), f"  {status.endpoint or ''}  ", (plain(status.owner), "dim"))
    headers = ["PROCESS", "HOST", "STATE", "CHIPS", "PORT", "PID", "ATTEMPTS", "UPTIME"]
    return Group(title, table(headers, rows), *(Text(plain(note)) for note in notes))


def _label(one: fleet.ProcessStatus, processes: list[fleet.ProcessStatus]) -> str:
    alone = sum(other.role == one.role for other in processes) == 1
    return one.role if alone else f"{one.role}.{one.instance}.{one.rank}"


def _commit_notes(processes: list[fleet.ProcessStatus]) -> list[str]:
    """A line for each set of commits, which names the processes that run it. A whole role goes by its name."""
    users: dict[str, list[str]] = {}
    for one in processes:
        if one.commits:
            text = ", ".join(f"{name} {_short(commit)}" for name, commit in one.commits.items())
            whole_role = all(other.commits == one.commits for other in processes if other.role == one.role)
            users.setdefault(text, []).append(one.role if whole_role else _label(one, processes))
    return [f"commits of {', '.join(dict.fromkeys(labels))}: {text}" for text, labels in users.items()]


def _short(commit: str) -> str:
    return commit[:12] if re.fullmatch(r"[0-9a-f]+", commit) else commit
