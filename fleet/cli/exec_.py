"""fleet exec: one command on many hosts, or in a role's environment."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

import fleet
from fleet.cli import output
from fleet.cli.common import Json, Name, Which, console, print_json, warn
from fleet.text import plain

Target = Annotated[str, typer.Argument(metavar="TARGET", help="A role, or a pattern of hosts such as all.")]


def command(
    target: Target,
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="One word is a line for bash.")],
    which: Which = None,
    name: Name = None,
    once: Annotated[
        bool, typer.Option("--once", help="Run on the first only, stream it, and exit as it does.")
    ] = False,
    become: Annotated[bool, typer.Option("--become", "-b", help="Use sudo (on hosts).")] = False,
    as_json: Json = False,
) -> None:
    """Run a command everywhere in TARGET, and fold identical output."""
    line_or_argv = words[0] if len(words) == 1 else words
    on_output = _pass_on if once and not as_json else None
    results = fleet.execute(
        target, line_or_argv, which=which, name=name, once=once, become=become, on_output=on_output, on_event=warn
    )
    errors = [result.error for result in results.values() if result.error]
    if as_json:
        print_json(
            {"hosts": {host: {"rc": r.rc, "stdout": r.stdout, "stderr": r.stderr} for host, r in results.items()}}
        )
    elif not once:
        _fold(results)
    elif errors:
        raise errors[0]
    codes = [1 if result.rc is None else result.rc for result in results.values()]
    if errors:
        raise typer.Exit(max(error.exit_code for error in errors))
    raise typer.Exit(codes[0] if once else int(any(codes)))


def _pass_on(host: str, stream: str, data: bytes) -> None:
    """Byte for byte, so that it can be piped."""
    file = sys.stdout if stream == "stdout" else sys.stderr
    file.buffer.write(data)
    file.flush()
    if output.is_lost():  # the command may never end, as `tail -f` does not
        raise typer.Exit(fleet.Failed.exit_code)


def _fold(results: dict[str, fleet.CommandResult]) -> None:
    groups: dict[tuple[int | None, str, str], list[str]] = {}
    for host, result in results.items():
        groups.setdefault((result.rc, result.stdout, result.stderr), []).append(host)
    for (status, out, err), hosts in groups.items():
        how = {0: "", None: " (no result)"}.get(status, f" (exit {status})")
        console().print(f"{', '.join(hosts)}{how}", style="bold red" if how else "bold green")
        for text in filter(None, (out, err)):
            print(plain(text).rstrip("\n"), flush=True)
