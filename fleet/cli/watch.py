"""fleet watch: mend what dies or hangs."""

from __future__ import annotations

import os
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import fleet
from fleet import BadInput, Event
from fleet.cli.common import Json, Name, Which, console, print_json
from fleet.text import plain

_UNIT = """\
# Save this as ~/.config/systemd/user/{unit}.service, and then run:
#   systemctl --user enable --now {unit}
#   loginctl enable-linger    # or it stops when you log out
# Put the API key, the webhook's URL and any SSH password in ~/.config/fleet/{name}.env,
# as NAME=VALUE lines, and make that file private with chmod 600.

[Unit]
Description=fleet watch for {name}
StartLimitIntervalSec=0

[Service]
ExecStart={command}
{environment}EnvironmentFile=-%h/.config/fleet/{name}.env
Restart=always
RestartSec=30

[Install]
WantedBy=default.target
"""


def command(
    which: Which = None,
    name: Name = None,
    once: Annotated[bool, typer.Option("--once", help="Do one round and exit, for cron.")] = False,
    systemd: Annotated[bool, typer.Option("--systemd", help="Print a unit that runs the watcher.")] = False,
    as_json: Json = False,
) -> None:
    """Mend what dies or hangs, as it was launched. With --once, exits 0 only if all is well at the end."""
    if once and systemd:
        raise BadInput("--systemd prints a unit for the loop, and --once is for cron", fix="Leave one of them out.")
    if as_json and not (once or systemd):
        raise BadInput("watch never ends, and --json prints one document", fix="Add --once.")
    with fleet.find(which, name=name, on_event=_Log(stderr=as_json or systemd)) as deployment:
        if systemd:
            unit = systemd_unit(deployment.name, which)
            print_json({"name": deployment.name, "unit": unit}) if as_json else print(unit, end="")
            return
        watched = deployment.watch(once=once)
    if as_json:
        print_json({"name": deployment.name, **asdict(watched)})
    elif console().is_terminal and not watched.problems:  # cron would mail this
        console().print(f"{deployment.name} is {'down, and is left so' if watched.down else 'well'}.")
    for problem in watched.problems:
        console(stderr=True).print(f"✗ {problem}", style="red")
    raise typer.Exit(4 if watched.unreachable else int(bool(watched.problems)))


class _Log:
    """A listener that prints lines with their time, since they are read the next morning."""

    def __init__(self, stderr: bool) -> None:
        self._out = console(stderr=stderr)
        self._last: dict[tuple[str, str], str] = {}

    def __call__(self, event: Event) -> None:
        if event.kind == "progress":
            return
        text = f"{event.subject} on {event.host}: {event.text}" if event.kind == "process" else event.text
        if event.kind == "process" or event.subject == "webhook":
            if self._last.get((event.subject, event.host)) == text:
                return
            self._last[event.subject, event.host] = text
        style = "yellow" if event.kind == "warning" else "dim" if event.kind == "process" else None
        self._out.print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {plain(text)}", style=style)


def systemd_unit(name: str, which: str | None) -> str:
    """It holds no secret. A file in `which` is kept, as a machine with no record of the launch needs it."""
    target = ["-i", str(Path(which).resolve()) if os.path.isfile(which) else which] if which else []
    words = ["-m", "fleet", "watch", *target, "--name", name]
    variables = {key: os.environ[key] for key in ("FLEET_HOME", "FLEET_OWNER") if os.environ.get(key)}
    if "FLEET_HOME" in variables:
        variables["FLEET_HOME"] = str(Path(variables["FLEET_HOME"]).expanduser().resolve())
    return _UNIT.format(
        name=name,
        unit=f"fleet-watch-{name}",
        command=" ".join([_quoted(sys.executable), *(_quoted(word.replace("$", "$$")) for word in words)]),
        environment="".join(f"Environment={_quoted(f'{key}={value}')}\n" for key, value in variables.items()),
    )


def _quoted(word: str) -> str:
    """One word of a unit file; see systemd.syntax(7)."""
    if all(letter.isalnum() or letter in "-_./=@" for letter in word):
        return word
    escaped = (f"\\x{ord(letter):02x}" if letter < " " or letter in '"\\' else letter for letter in word)
    return '"' + "".join(escaped).replace("%", "%%") + '"'
