"""An inventory from other tools' files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fleet.checks import Finding
from fleet.errors import BadInput
from fleet.importers import choose, convert, read_files
from fleet.plan import layout


@dataclass(frozen=True)
class ImportNote:
    """Something that was left out, was guessed, or will run differently."""

    kind: Literal["left", "guess", "changed"]
    file: str
    line: int
    subject: str
    reason: str


@dataclass(frozen=True)
class Imported:
    notes: list[ImportNote]
    findings: list[Finding]  # of the offline checks
    layout: list[str]  # for people; empty if the inventory needs editing first


def import_files(
    files: Sequence[str | Path],
    output: str | Path,
    *,
    hosts: Sequence[str] = (),
    pick: str | None = None,
    force: bool = False,
) -> Imported:
    """Write an inventory from launch scripts or another tool's files. None of them is run."""
    if any(os.path.realpath(file) == os.path.realpath(output) for file in files):
        raise BadInput(f"{output}: is one of the files to import", fix="Give -o another name.")
    if os.path.lexists(output) and not force:
        raise BadInput(f"{output}: already exists", fix="Add --force to overwrite it.")
    converted = convert(choose(read_files([Path(file) for file in files]), pick), str(output), hosts)
    try:
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        Path(output).write_text(converted.text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{output}: {(error.strerror or 'cannot be written').lower()}", fix="Check -o.") from None
    notes = [ImportNote(n.kind, n.place.file, n.place.line, n.subject, n.reason) for n in converted.notes]
    return Imported(notes, converted.findings, layout(converted.plan) if converted.plan else [])
