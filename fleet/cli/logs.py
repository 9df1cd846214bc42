"""fleet logs: the processes' output, merged."""

from __future__ import annotations

import os
import select
import sys
import threading
from contextlib import closing
from typing import Annotated

import typer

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
    from fleet.api import find_session
    from fleet.deployment.logs import Query, Reader

    lines = _BEFORE_FOLLOWING if follow and lines is None else lines
    if follow:
        threading.Thread(target=_exit_when_unread, daemon=True).start()
    with closing(find_session(which, name)) as session:
        reader = Reader(session, Query(target, rank, follow, lines, grep, attempt or -previous, health_checks), warn)
        width = max(len(slot["label"]) for slot in reader.slots)
        prefixes = {slot["id"]: f"{slot['label']:{width}} | " for slot in reader.slots}
        if console().color_system and not console().no_color:
            prefixes = {key: f"\x1b[{_COLOURS[n % 10]}m{text}\x1b[0m" for n, (key, text) in enumerate(prefixes.items())}
        # Written a batch at a time and past rich, which could not keep up with sixteen busy ranks.
        for slot, texts in reader.batches():
            if as_json:
                source = {
                    "role": slot["role"],
                    "instance": slot["instance"],
                    "rank": slot["rank"],
                    "host": slot["host"],
                }
                sys.stdout.writelines(to_json({**source, "text": text}) + "\n" for text in texts)
            elif texts:
                prefix = prefixes[slot["id"]]
                sys.stdout.write(prefix + f"\n{prefix}".join(texts) + "\n")
            sys.stdout.flush()


def _exit_when_unread() -> None:
    """As `tail -f` does, so that `| grep -m1` ends although the log has gone quiet."""
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR)
    if poller.poll()[0][1] & select.POLLERR:
        os._exit(0)
