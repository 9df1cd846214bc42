"""Weights from a folder on the controller (`dir:`) or on a host (`host:`)."""

from __future__ import annotations

from fleet.errors import BadInput, FleetError, raise_worst
from fleet.events import Event
from fleet.prepare.preparation import Preparation
from fleet.prepare.weights.folders import Folder, Group, where
from fleet.prepare.weights.mending import Mending, mending_of, version_of
from fleet.remote.prepare import copied
from fleet.remote.transfer.types import FileEntry, Outcome
from fleet.text import counted
from fleet.transfer import CONTROLLER, Party, files_from, files_into, list_files, send


def copy_weights(preparation: Preparation, group: Group) -> tuple[list[str], str]:
    """Returns the changes, and the version of the weights."""
    origin, path = _origin(preparation, group)
    entries = _list(origin, path, group)
    folders = {host: one for host, one in group.folders.items() if (one.party, one.path) != (origin, path)}
    names = [entry["name"] for entry in entries]

    def look(host: str) -> Mending:
        seen = folders[host].party.caller.call(copied.inspect, folders[host].path, names)
        return mending_of(group.source, entries, group.exclude, seen)

    mendings = preparation.pool.all(folders, look)
    changed = [host for host, mending in mendings.items() if mending.has_work]
    if changed and not preparation.dry_run:
        outcomes = _mend(preparation, origin, path, entries, folders, mendings)
        changed = [host for host in mendings if outcomes[host]["written"] or mendings[host].stale]
    version = version_of(entries, mendings.values(), [mendings[host] for host in changed])

    def finish(host: str) -> None:
        mark = mendings[host].finished(entries, version)
        if mark != mendings[host].mark or mendings[host].has_work:
            folders[host].party.caller.call(copied.note, folders[host].path, mark, remove=mendings[host].stale)

    if not preparation.dry_run:
        preparation.pool.all(folders, finish)
    return [f"copy {group.source} to {where([folders[host] for host in changed])}"] if changed else [], version


def _origin(preparation: Preparation, group: Group) -> tuple[Party, str]:
    kind, _, rest = group.source.partition(":")
    if kind == "dir":
        return CONTROLLER, rest
    host, _, path = rest.partition(":")
    if host in group.folders and not path:
        return group.folders[host].party, group.folders[host].path
    preparation.pool.add(host, preparation.plan.inventory.ssh_of(host))  # it need not have a role
    return preparation.party(host), path or next(iter(group.folders.values())).path


def _list(origin: Party, path: str, group: Group) -> list[FileEntry]:
    listing = list_files(origin, path, group.exclude, hidden=False, linked_folders=True)
    if listing is None or not listing["is_folder"] or not listing["files"]:
        problem = "is not there" if listing is None else "has no files" if listing["is_folder"] else "is not a folder"
        raise BadInput(f"model.source: {path} on {origin.host} {problem}", fix="Name the folder that has the weights.")
    for name, why in listing["skipped"].items():
        raise BadInput(
            f"model.source: {name} in {path} on {origin.host} is {why}", fix="Mend it, or name it in model.exclude."
        )
    return [{**entry, "mode": 0o666} for entry in listing["files"]]


def _mend(
    preparation: Preparation,
    origin: Party,
    path: str,
    entries: list[FileEntry],
    folders: dict[str, Folder],
    mendings: dict[str, Mending],
) -> dict[str, Outcome]:
    """Hosts that are whole take part too, since they are nearer than the source."""

    def begin(host: str) -> None:
        folders[host].party.caller.call(copied.note, folders[host].path, mendings[host].begun(), remove=[])

    preparation.pool.all([host for host, one in mendings.items() if one.has_work and not one.is_anothers], begin)
    targets = [
        files_into(one.party, one.path, entries, protected=mendings[one.host].protected) for one in folders.values()
    ]
    results = send(files_from(origin, path, entries), targets, "weights", preparation.emit)
    raise_worst(result for result in results.values() if isinstance(result, FleetError))
    outcomes = {host: result for host, result in results.items() if not isinstance(result, FleetError)}
    for host, outcome in outcomes.items():
        if outcome["unstamped"]:
            text = (
                f"{host}: fleet may not set the time of {counted(len(outcome['unstamped']), 'file')} in "
                f"{folders[host].path}, so each `up` compares them again. They are right: model.source can go."
            )
            preparation.emit(Event("warning", "weights", text, host))
    return outcomes
