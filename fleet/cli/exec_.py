"""fleet exec: one command on many hosts, or in a role's environment."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleet.cli import output
from fleet.cli.common import Json, Name, Which, console, print_json
from fleet.errors import Failed, FleetError
from fleet.text import masked, plain

if TYPE_CHECKING:
    from fleet.deployment.exec import ExecTarget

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
    from fleet.api import exec_targets
    from fleet.deployment.exec import shell_line

    line = shell_line(words)
    with exec_targets(target, which, name, become) as (pool, venues, secrets):
        if once and not as_json:
            raise typer.Exit(_stream(next(iter(venues.values())), line, secrets()))
        results = pool.each(list(venues)[: 1 if once else None], lambda host: _collect(venues[host], line, secrets()))
    outputs: dict[str, dict[str, Any]] = {
        host: {"rc": None, "stdout": "", "stderr": str(result)} if isinstance(result, FleetError) else result
        for host, result in results.items()
    }
    if as_json:
        print_json({"hosts": outputs})
    else:
        _fold(outputs)
    errors = [result.exit_code for result in results.values() if isinstance(result, FleetError)]
    codes = [each["rc"] for each in outputs.values()]
    raise typer.Exit(max(errors) if errors else codes[0] if once else int(any(codes)))


def _stream(venue: ExecTarget, line: str, secrets: list[str]) -> int:
    status = 1
    for part in venue.run(line):
        status = part.get("rc", status)
        for data, stream in ((part.get("out"), sys.stdout), (part.get("err"), sys.stderr)):
            if data:  # byte for byte, so that it can be piped
                text = masked(data.decode(errors="surrogateescape"), secrets)
                stream.buffer.write(text.encode(errors="surrogateescape"))
                stream.flush()
        if output.is_lost():  # the command may never end, as `tail -f` does not
            return Failed.exit_code
    return status


def _collect(venue: ExecTarget, line: str, secrets: list[str]) -> dict[str, Any]:
    parts = list(venue.run(line))
    out = masked(b"".join(part.get("out", b"") for part in parts).decode(errors="replace"), secrets)
    err = masked(b"".join(part.get("err", b"") for part in parts).decode(errors="replace"), secrets)
    return {"rc": parts[-1].get("rc"), "stdout": out, "stderr": err}


def _fold(outputs: dict[str, dict[str, Any]]) -> None:
    groups: dict[tuple[Any, ...], list[str]] = {}
    for host, each in outputs.items():
        groups.setdefault((each["rc"], each["stdout"], each["stderr"]), []).append(host)
    for (status, out, err), hosts in groups.items():
        how = {0: "", None: " (no result)"}.get(status, f" (exit {status})")
        console().print(f"{', '.join(hosts)}{how}", style="bold red" if how else "bold green")
        for text in filter(None, (out, err)):
            print(plain(text).rstrip("\n"), flush=True)
