"""Weights from a hub: one machine downloads them, and they spread from there."""

from __future__ import annotations

import re
import shutil

from fleet.errors import Failed, FleetError, Refused, raise_worst
from fleet.events import Event
from fleet.prepare.preparation import Preparation
from fleet.prepare.weights.download import Downloader, choose_downloader, controllers_folder
from fleet.prepare.weights.folders import Folder, Group, where
from fleet.remote.prepare import weights
from fleet.remote.prepare.types import WeightsFolder
from fleet.remote.prepare.weights import DEFAULT_BRANCH, PARTIAL
from fleet.remote.transfer.types import FileEntry
from fleet.transfer import CONTROLLER, files_from, files_into, list_files, send

_COMMIT = re.compile(r"[0-9a-f]{7,40}")


def fill_from_hub(preparation: Preparation, group: Group) -> list[str]:
    """Returns the changes."""
    seen = _inspect(preparation, group, list(group.folders.values()))
    for host, found in seen.items():
        _require_same_model(preparation, group, group.folders[host], found)
    lacking = [group.folders[host] for host in seen if not seen[host]["whole"]]
    # A folder that was filled by hand may hold anything, so it is not handed on under the hub's name.
    holder = next((group.folders[host] for host in seen if seen[host]["whole"] and seen[host]["source"]), None)
    if holder and not preparation.dry_run:  # an earlier run may have ended before it had spread to all
        shutil.rmtree(controllers_folder(preparation, group), ignore_errors=True)
    if not lacking:
        return []
    if holder:
        return _spread(preparation, group, holder, lacking)
    if preparation.dry_run:
        return [f"download {group.label} to {where(lacking)}"]
    lacking.sort(key=lambda folder: not seen[folder.host]["source"])  # one that has begun goes on
    by_hand = [host for host in seen if seen[host]["whole"]]
    return _download_and_spread(preparation, group, choose_downloader(preparation, group, lacking, by_hand), lacking)


def _download_and_spread(
    preparation: Preparation, group: Group, downloader: Downloader, lacking: list[Folder]
) -> list[str]:
    downloader.download()
    holder = downloader.folder
    others = [folder for folder in lacking if folder is not holder]
    seen = _inspect(preparation, group, others)  # those that share its storage are whole by now
    copied = _spread(preparation, group, holder, [folder for folder in others if not seen[folder.host]["whole"]])
    if holder.party is not CONTROLLER:
        return [f"download {group.label} to {where([holder])}", *copied]
    shutil.rmtree(holder.path, ignore_errors=True)  # the hosts can supply the next one
    return [f"download {group.label} on {holder.host}", *copied]


def _inspect(preparation: Preparation, group: Group, folders: list[Folder]) -> dict[str, WeightsFolder]:
    def inspect(host: str) -> WeightsFolder:
        folder = group.folders[host]
        return folder.party.caller.call(weights.inspect_folder, path=folder.path, exclude=group.exclude)

    return preparation.pool.all([folder.host for folder in folders], inspect)


def _require_same_model(preparation: Preparation, group: Group, folder: Folder, seen: WeightsFolder) -> None:
    if seen["source"] not in (None, group.source):
        raise Refused(
            f"{folder.host}: {folder.path} holds {seen['source']}, not {group.source}",
            fix="Give each model a folder of its own. If they are the same model, leave model.source out.",
        )
    default = DEFAULT_BRANCH[str(group.hub)]
    held, wanted = _revision_held(seen, group.revision, default), group.revision or default
    if held and held != wanted:
        raise Refused(
            f"{folder.host}: {folder.path} holds revision {held} of {group.source}, not {wanted}",
            fix=f"Give each revision a model.path of its own, or set model.revision to {held}.",
        )
    if group.revision and not held and seen["whole"]:
        text = f"fleet did not fill {folder.path}, so cannot tell whether it holds revision {group.revision}"
        preparation.emit(Event("warning", "weights", text, folder.host))


def _revision_held(seen: WeightsFolder, wanted: str | None, default: str) -> str | None:
    """As fleet's mark says, or as huggingface_hub noted beside each file, whoever ran it."""
    marked = (seen["revision"] or default) if seen["source"] else None
    if wanted and wanted != marked and _COMMIT.fullmatch(wanted) and seen["commits"]:
        others = [commit for commit in seen["commits"] if not commit.startswith(wanted)]
        return others[0] if others else wanted
    return marked


def _spread(preparation: Preparation, group: Group, holder: Folder, lacking: list[Folder]) -> list[str]:
    if not lacking:
        return []
    changes = [f"copy {group.label} from {holder.host} to {where(lacking)}"]
    if preparation.dry_run:
        return changes
    listing = list_files(holder.party, holder.path, [*group.exclude, f"*{PARTIAL}"], hidden=False, linked_folders=True)
    if listing is None:
        raise Failed(f"{holder.host}: {holder.path} has gone", fix="Run it again.")
    entries: list[FileEntry] = [{**entry, "mode": 0o666} for entry in listing["files"]]
    sizes, hosts = {entry["name"]: entry["size"] for entry in entries}, [folder.host for folder in lacking]

    commits = holder.party.caller.call(weights.inspect_folder, holder.path, group.exclude)["commits"]

    def begin(host: str) -> None:
        folder = group.folders[host]
        folder.party.caller.call(weights.begin, folder.path, group.source, group.revision, listed=sizes)

    def finish(host: str) -> None:
        folder, outcome = group.folders[host], outcomes[host]
        if isinstance(outcome, FleetError):
            raise outcome
        folder.party.caller.call(weights.finish, folder.path, group.source, group.revision, group.exclude, commits)

    preparation.pool.all(hosts, begin)
    targets = [files_into(folder.party, folder.path, entries) for folder in lacking]
    outcomes = send(files_from(holder.party, holder.path, entries), targets, "weights", preparation.emit)
    raise_worst(error for error in preparation.pool.each(hosts, finish).values() if error)
    return changes
