"""fleet logs: the processes' output, merged."""

from __future__ import annotations

import os
import select
import sys
import threading
from itertools import cycle
from typing import Annotated

import typer

import fleet
from fleet.cli.common import Name, Which, console, to_json, warn

_COLOURS = (36, 33, 35, 32, 34, 96, 93, 95, 92, 94)
_BEFORE_FOLLOWING = 100


def command(
    target: Annotated[str | None, typer.Argument(metavar="[ROLE or HOST]", help="Everything, if left out.")] = None,
    which: Which = None,
    name: Name = None,
    rank: Annotated[int | None, typer.Option(min=0, help="Only this rank.")] = None,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Keep printing until Ctrl-C.")] = False,
    lines: Annotated[
        int | None,
        typer.Option("-n", "--lines", min=0, help=f"The last N of each. [default: all; {_BEFORE_FOLLOWING} with -f]"),
    ] = None,
    grep: Annotated[str | None, typer.Option(metavar="REGEX", help="Only lines that match.")] = None,
    previous: Annotated[bool, typer.Option("--previous", help="The attempt before the latest.")] = False,
    attempt: Annotated[int | None, typer.Option(min=1, metavar="N", help="The attempt with this number.")] = None,
    health_checks: Annotated[
        bool, typer.Option("--health-checks", help="Also show fleet's own requests for health and metrics.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Print logs. They are still there after a crash and after `down`."""
    lines = _BEFORE_FOLLOWING if follow and lines is None else lines
    if follow:
        threading.Thread(target=_exit_when_unread, daemon=True).start()
    with fleet.find(which, name=name, on_event=warn) as deployment:
        logs = deployment.logs(
            target,
            rank=rank,
            follow=follow,
            lines=lines,
            grep=grep,
            previous=previous,
            attempt=attempt,
            health_checks=health_checks,
        )
        prefixes = _prefixes(logs.labels)
        # Written a batch at a time and without rich, which could not keep up with sixteen busy ranks.
        for batch in logs.batches():
            if as_json:
                source = {"role": batch.role, "instance": batch.instance, "rank": batch.rank, "host": batch.host}
                sys.stdout.writelines(to_json({**source, "text": text}) + "\n" for text in batch.lines)
            elif batch.lines:
                prefix = prefixes[batch.label]
                sys.stdout.write(prefix + f"\n{prefix}".join(batch.lines) + "\n")
            sys.stdout.flush()


def _prefixes(labels: list[str]) -> dict[str, str]:
    width = max(map(len, labels))
    prefixes = {label: f"{label:{width}} | " for label in labels}
    if not console().color_system or console().no_color:
        return prefixes
    return {label: f"\x1b[{colour}m{text}\x1b[0m" for (label, text), colour in zip(prefixes.items(), cycle(_COLOURS))}


def _exit_when_unread() -> None:
    """As `tail -f` does, so that `| grep -m1` ends although the log has gone quiet."""
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR)
    if poller.poll()[0][1] & select.POLLERR:
        os._exit(0)
