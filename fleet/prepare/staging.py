"""Brings trees to where a job can read them: a folder of files that are named after their hashes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fleet.errors import Failed, FleetError, raise_worst
from fleet.events import Listener
from fleet.prepare.trees import Tree, cache_path
from fleet.remote import store
from fleet.remote.prepare import staged
from fleet.remote.prepare.types import Staged
from fleet.remote.transfer.types import FileEntry
from fleet.ssh.threads import side_by_side
from fleet.transfer import CONTROLLER, Party, files_from, files_into, send

_MTIME = 10**18  # any fixed time will do, since the name stands for the content


def stage(trees: Iterable[Tree], name: str, parties: Sequence[Party], subject: str, emit: Listener) -> dict[str, str]:
    """Returns the folder on each host. `name` is the folder's own; what else it held is removed."""
    paths = {digest: _readable(tree, path) for tree in trees for path, (_, digest) in tree.files.items()}
    by_host = {party.host: party for party in parties}
    answers = side_by_side(list(by_host), lambda host: by_host[host].caller.call(staged.keep_only, name, list(paths)))
    raise_worst(answer for answer in answers.values() if isinstance(answer, FleetError))
    found = {host: answer for host, answer in answers.items() if not isinstance(answer, FleetError)}
    lacking = {digest for answer in found.values() for digest in answer["lacking"]}
    entries = [_entry(digest, path) for digest, path in paths.items() if digest in lacking]
    if entries:
        source = files_from(CONTROLLER, "", entries, steady=False, paths=[str(paths[e["name"]]) for e in entries])
        targets = [files_into(by_host[host], answer["folder"], entries) for host, answer in found.items()]
        raise_worst(error for error in send(source, targets, subject, emit).values() if isinstance(error, FleetError))
        _require_unedited(by_host, found, paths)
    return {host: answer["folder"] for host, answer in found.items()}


def _require_unedited(parties: Mapping[str, Party], found: Mapping[str, Staged], paths: Mapping[str, Path]) -> None:
    def check(host: str) -> None:
        for digest in parties[host].caller.call(staged.drop_spoiled, found[host]["folder"], found[host]["lacking"]):
            raise Failed(f"{paths[digest]} changed while it was being sent", fix="Run it again.")

    raise_worst(error for error in side_by_side(list(found), check).values() if error)


def _readable(tree: Tree, path: str) -> Path:
    """A link travels as a file that holds its target."""
    mode, digest = tree.files[path]
    if mode != "link":
        return tree.root / path
    copy = cache_path("links", digest)
    store.write_bytes(str(copy), os.fsencode(os.readlink(tree.root / path)))
    return copy


def _entry(digest: str, path: Path) -> FileEntry:
    return FileEntry(name=digest, size=CONTROLLER.caller.call(os.path.getsize, path), mtime=_MTIME, mode=0o644)
