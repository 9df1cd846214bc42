"""fleet import: scripts, a tutorial, Motor's files or a recipe to an inventory."""

from __future__ import annotations

import dataclasses
import os
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleet.cli.common import Json, console, print_json
from fleet.errors import BadInput
from fleet.text import plain

if TYPE_CHECKING:
    from fleet.importers import Imported

_HEADINGS = {"left": "Not carried over", "guess": "Guessed", "changed": "Different from the source"}


def command(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Scripts, a tutorial, Motor JSON or a recipe.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="INVENTORY", help="The inventory to write.")],
    hosts: Annotated[str, typer.Option(metavar="A,B,...", help="The hosts' addresses, prefill before decode.")] = "",
    pick: Annotated[str | None, typer.Option(help="Which of several deployments: a number, or title words.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the inventory if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Write an inventory from launch scripts or another tool's files. Runs none of them."""
    from fleet.importers import choose, convert, read_files

    if any(os.path.realpath(file) == os.path.realpath(output) for file in files):
        raise BadInput(f"{output}: is one of the files to import", fix="Give -o another name.")
    if os.path.lexists(output) and not force:
        raise BadInput(f"{output}: already exists", fix="Add --force to overwrite it.")
    imported = convert(choose(read_files(files), pick), str(output), hosts.replace(",", " ").split())
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(imported.text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{output}: {(error.strerror or 'cannot be written').lower()}", fix="Check -o.") from None
    if as_json:
        notes = [
            {"kind": n.kind, "file": n.place.file, "line": n.place.line, "subject": n.subject, "reason": n.reason}
            for n in imported.notes
        ]
        findings = [dataclasses.asdict(finding) for finding in imported.findings]
        print_json({"inventory": str(output), "notes": notes, "findings": findings})
    else:
        _draw(imported, output)


def _draw(imported: Imported, output: Path) -> None:
    from fleet.plan import layout

    def say(text: str, style: str | None = None) -> None:
        console().print(plain(text), style=style)

    for kind, heading in _HEADINGS.items():
        if notes := [note for note in imported.notes if note.kind == kind]:
            say(heading, "bold")
        for note in notes:
            subject = note.subject if len(note.subject) <= 72 else f"{note.subject[:69]}..."
            say(f"  {note.place}: {subject}  ({note.reason})" if subject else f"  {note.place}: {note.reason}")
    say("Offline checks" if imported.findings else "Offline checks found nothing", "bold")
    for finding in imported.findings:
        say(textwrap.indent(str(finding), "  "), "red" if finding.level == "error" else "yellow")
    say(f"Wrote {output}", "bold green")
    for line in layout(imported.plan) if imported.plan else ():
        say(f"  {line}")
    say(f"Next: read it, then run `fleet check {output}`")
