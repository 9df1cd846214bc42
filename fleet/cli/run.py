"""fleet run: a playbook, with output in Ansible's manner."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import fleet
from fleet import BadInput
from fleet.cli.common import Json, Overrides, Sim, print_json
from fleet.cli.printer import Printer
from fleet.text import plain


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
    syntax_check: Annotated[
        bool, typer.Option("--syntax-check", help="Only read it, and list all that is unsupported.")
    ] = False,
    list_tasks: Annotated[bool, typer.Option("--list-tasks", help="Only list the tasks that would run.")] = False,
    list_hosts: Annotated[bool, typer.Option("--list-hosts", help="Only list each play's hosts.")] = False,
    overrides: Overrides = None,
    sim: Sim = False,
    json: Json = False,
) -> None:
    """Run a playbook on an inventory's hosts."""
    if syntax_check or list_tasks or list_hosts:
        if list_hosts and not inventory:
            raise BadInput("--list-hosts needs an inventory", fix="Name one with -i.")
        plays = fleet.outline(
            playbook,
            inventory,
            set=overrides or (),
            extra_vars=extra or (),
            limit=limit,
            tags=_split(tags),
            skip_tags=_split(skip_tags),
        )
        if json:
            print_json({"plays": list(map(dataclasses.asdict, plays))})
        elif list_hosts or list_tasks:
            print(plain("\n".join(_listing(plays, list_hosts, list_tasks))))
        else:
            print(plain(f"{playbook}: fleet supports all of it"))
        return
    if ask_become and not sys.stdin.isatty():
        raise BadInput("-K needs a terminal to ask on", fix="Set FLEET_BECOME_PASSWORD instead.")
    password = typer.prompt("sudo password", hide_input=True, err=True) if ask_become else None
    with Printer(stderr=json) as printer:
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


def _listing(plays: list[fleet.ListedPlay], with_hosts: bool, with_tasks: bool) -> Iterator[str]:
    for play in plays:
        yield f"PLAY [{play.name}]"
        if with_hosts:
            yield "  hosts: " + ("known only when it runs" if play.hosts is None else ", ".join(play.hosts) or "none")
        if with_tasks:
            for task in play.tasks:
                yield f"  {task.name}" + (f"  [{', '.join(task.tags)}]" if task.tags else "")


def _split(words: list[str] | None) -> list[str]:
    return [tag.strip() for word in words or [] for tag in word.split(",")]
