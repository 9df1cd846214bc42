"""fleet cp: files and folders to the hosts, and back."""

from __future__ import annotations

from typing import Annotated

import typer

import fleet
from fleet.cli.common import Json, Name, Which, console, print_json
from fleet.text import counted, plain, size


def command(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A path here, or TARGET:PATH.")],
    dest: Annotated[str, typer.Argument(metavar="DEST", help="TARGET:PATH, or a folder here.")],
    which: Which = None,
    name: Name = None,
    become: Annotated[bool, typer.Option("--become", "-b", help="Use sudo (on hosts).")] = False,
    as_json: Json = False,
) -> None:
    """Copy files and folders to a role or to hosts, or collect them. TARGET is what exec takes."""
    from fleet.cli.view import Interrupted, View

    try:
        with View(stderr=as_json) as view:
            results = fleet.cp(
                source, dest, which=which, name=name, become=become, on_event=view, on_prompt=view.paused
            )
    except KeyboardInterrupt:
        raise Interrupted("Interrupted", fix="The same command goes on from where this one stopped.") from None
    if as_json:
        print_json({"hosts": {host: _document(copied) for host, copied in results.items()}})
    for host, copied in results.items():
        if copied.error:
            console(stderr=True).print(plain(f"✗ {copied.error}"), style="red")
        elif not as_json:
            what = f"{counted(copied.files, 'file')}, {copied.changed} changed, {size(copied.bytes_sent)} sent"
            console().print(plain(f"✓ {host}: {copied.path} ({what})"))
    raise typer.Exit(max((copied.error.exit_code for copied in results.values() if copied.error), default=0))


def _document(copied: fleet.Copied) -> dict[str, object]:
    fields = {"path": copied.path, "files": copied.files, "changed": copied.changed, "bytes_sent": copied.bytes_sent}
    return {**fields, "error": copied.error and copied.error.message}
