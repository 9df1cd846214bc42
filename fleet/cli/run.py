"""fleet run: a playbook, with output in Ansible's manner."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import fleet
from fleet import BadInput, Event
from fleet.cli.common import Json, Overrides, Sim, print_json
from fleet.text import plain

_COLOURS = {"ok": "green", "changed": "yellow", "skipped": "cyan", "ignored": "magenta", "rescued": "magenta"}
_WORDS = {"skipped": "skipping", "ignored": "failed (ignored)"}


def command(
    playbook: Annotated[Path, typer.Argument(help="A playbook in Ansible's spelling.")],
    inventory: Annotated[
        str | None, typer.Option("-i", "--inventory", help="A fleet or Ansible inventory, or a deployment's name.")
    ] = None,
    limit: Annotated[str | None, typer.Option("-l", "--limit", help="Only the hosts that match this pattern.")] = None,
    extra: Annotated[
        list[str] | None, typer.Option("-e", "--extra-vars", help="Variables: NAME=VALUE, JSON or @FILE.")
    ] = None,
    check: Annotated[bool, typer.Option("-C", "--check", help="Change nothing; say what would change.")] = False,
    diff: Annotated[bool, typer.Option("-D", "--diff", help="Show how files change.")] = False,
    tags: Annotated[list[str] | None, typer.Option("-t", "--tags", help="Only tasks with these tags.")] = None,
    skip_tags: Annotated[list[str] | None, typer.Option("--skip-tags", help="No tasks with these tags.")] = None,
    ask_become: Annotated[bool, typer.Option("-K", "--ask-become-pass", help="Ask for the sudo password.")] = False,
    overrides: Overrides = None,
    sim: Sim = False,
    json: Json = False,
) -> None:
    """Run a playbook on an inventory's hosts."""
    if ask_become and not sys.stdin.isatty():
        raise BadInput("-K needs a terminal to ask on", fix="Set FLEET_BECOME_PASSWORD instead.")
    password = typer.prompt("sudo password", hide_input=True, err=True) if ask_become else None
    printer = Printer(stderr=json)
    recap = fleet.run(
        playbook,
        inventory,
        set=overrides or (),
        sim=sim,
        extra_vars=extra or (),
        check=check,
        diff=diff,
        limit=limit,
        tags=_split(tags),
        skip_tags=_split(skip_tags),
        become_password=password or os.environ.get("FLEET_BECOME_PASSWORD"),
        on_event=printer,
    )
    printer.recap(recap)
    if json:
        print_json({"hosts": recap.hosts, "errors": [str(error) for error in recap.errors]})
    raise typer.Exit(recap.exit_code)


def _split(words: list[str] | None) -> list[str]:
    return [tag.strip() for word in words or [] for tag in word.split(",")]


class Printer:
    """Prints a line for each event. It writes without rich, since a run on many hosts prints thousands of them."""

    def __init__(self, stderr: bool = False) -> None:
        self._stream = sys.stderr if stderr else sys.stdout
        self._colour = self._stream.isatty() and not os.environ.get("NO_COLOR")

    def __call__(self, event: Event) -> None:
        if event.kind in ("play", "task"):
            self._banner(f"{event.kind.upper()} [{event.subject}]")
        elif event.kind == "result":
            first, *rest = event.text.split("\n")
            head = f"{_WORDS.get(event.state, event.state)}: [{event.host}]"
            if rest and not first.startswith("(item=") and event.state in ("ok", "changed"):
                first, rest = "", [first, *rest]
            lines = [f"{head} => {first}" if first else head, *(f"  {line}" for line in rest)]
            self._write("\n".join(lines), _COLOURS.get(event.state, "red"))
        elif event.kind == "warning":
            self._write(f"warning: {event.text}", "magenta")
        elif event.kind == "note" and event.state == "waiting":
            self._write(event.text)
        else:
            self._write(
                " ".join(filter(None, [event.host and f"[{event.host}]", event.subject, event.state, event.text]))
            )

    def recap(self, recap: fleet.Recap) -> None:
        self._banner("PLAY RECAP")
        width = max(map(len, recap.hosts), default=0)
        for name, counts in sorted(recap.hosts.items()):
            colour = "red" if counts["failed"] or counts["unreachable"] else "yellow" if counts["changed"] else "green"
            self._write(f"{name:{width}} : " + "  ".join(f"{word}={count}" for word, count in counts.items()), colour)

    def _banner(self, title: str) -> None:
        self._write(f"\n{title} ***".ljust(80, "*"))

    def _write(self, text: str, colour: str | None = None) -> None:
        text = plain(text)
        self._stream.write(f"{typer.style(text, fg=colour) if self._colour and colour else text}\n")
        self._stream.flush()
