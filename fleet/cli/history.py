"""fleet history: who changed what, and when."""

from __future__ import annotations

import time
from dataclasses import asdict

import fleet
from fleet.cli.common import Json, Name, Which, console, print_json, warn
from fleet.text import plain


def command(which: Which = None, name: Name = None, as_json: Json = False) -> None:
    """List the revisions that the hosts keep: who changed what, and whether it was proved."""
    with fleet.find(which, name=name, on_event=warn) as deployment:
        revisions = deployment.history()
    if as_json:
        print_json({"name": deployment.name, "revisions": [asdict(revision) for revision in revisions]})
        return
    for revision in revisions:
        console().print(plain(_headline(revision)), style="bold green" if revision.current else "bold")
        for line in _details(revision):
            console().print(f"    {plain(line)}")
    if not revisions:
        console().print(f"The hosts keep no revision of {deployment.name}.")
    elif not any(revision.current for revision in revisions):
        console().print("None of these is up. `fleet rollback N` launches one.")


def _headline(revision: fleet.Revision) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(revision.time))
    notes = ["verified" if revision.verified else "ready, not proved" if revision.ready else "not verified"]
    if revision.restores:
        notes.append(f"rollback to {revision.restores}")
    if revision.trial:
        notes.append("tried by a sweep")
    if revision.current:
        notes.append("current")
    return f"{revision.revision:<3} {when}  {revision.owner}  {'; '.join(notes)}"


def _details(revision: fleet.Revision) -> list[str]:
    """Instances that changed in the same way share their lines."""
    lines = [f"image {image}" for image in revision.images]
    lines += [f"{fork} at {commit}" for fork, commit in revision.commits.items()]
    alike: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for change in revision.changes:
        alike.setdefault((change.action, change.reasons), []).append(change.subject)
    for (action, reasons), subjects in alike.items():
        what = ", ".join(subjects) if action == "prepare" else f"{action} {', '.join(subjects)}"
        if action == "start":
            lines.append(" ".join([what, *reasons]))
        else:
            lines += [what, *(f"    {reason}" for reason in reasons)]
    return lines
