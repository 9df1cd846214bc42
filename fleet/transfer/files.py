"""Sources and targets that are files."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Sequence
from dataclasses import replace

from fleet.errors import BadInput, FleetError
from fleet.events import Listener
from fleet.remote.transfer import parties, source
from fleet.remote.transfer.types import Destination, FileEntry, Listing, Outcome
from fleet.transfer.parties import CONTROLLER, Party, Source, Target
from fleet.transfer.transfer import send


def list_files(
    party: Party, path: str, exclude: Sequence[str] = (), hidden: bool = True, linked_folders: bool = False
) -> Listing | None:
    """None if there is no such path."""
    listing = party.caller.call(source.scan, path=path, exclude=exclude, hidden=hidden, linked_folders=linked_folders)
    if not listing:
        return None
    # These names become paths on other machines, and a shared host must not choose where those are written.
    for name in [*(entry["name"] for entry in listing["files"]), *listing["folders"]]:
        if {"", ".", ".."} & set(name.split("/")):
            raise BadInput(f"{party.host}: {name!r} leads out of {path}", fix="Check the host.")
    return listing


def files_from(
    party: Party, folder: str, entries: list[FileEntry], steady: bool = True, paths: Sequence[str] | None = None
) -> Source:
    """The files are at `paths`, or else under their names. One that is not `steady` may grow meanwhile."""
    whole = [posixpath.join(folder, path) for path in paths or [entry["name"] for entry in entries]]
    return Source(
        party,
        sum(entry["size"] for entry in entries),
        lambda joining: party.caller.call(parties.offer_files, joining, whole, entries, steady),
    )


def files_into(
    party: Party,
    folder: str,
    entries: list[FileEntry],
    paths: Sequence[str | None] | None = None,
    folders: Sequence[str] = (),
    protected: Collection[int] = (),
    origin: str = "",
) -> Target:
    """The files go to `paths`, or else under their names. Those whose numbers are `protected` are never replaced."""
    destination = Destination(
        folder=folder,
        paths=list(paths or [entry["name"] for entry in entries]),
        folders=list(folders),
        origin=origin,
        protected=sorted(protected),
    )
    return Target(party, lambda joining: party.caller.call(parties.accept_files, joining, entries, destination))


def listing_into(party: Party, path: str, listing: Listing, origin: str = "") -> Target:
    """The listed file or folder will be at `path`."""
    if listing["is_folder"]:
        return files_into(party, path, listing["files"], folders=listing["folders"], origin=origin)
    return files_into(party, posixpath.dirname(path), listing["files"], [posixpath.basename(path)], origin=origin)


def collect(party: Party, listing: Listing, path: str, subject: str, emit: Listener) -> Outcome | FleetError:
    """Bring a host's file or folder to this path on the controller. The bar bears the host's name."""
    source = files_from(replace(party, address=None), listing["folder"], listing["files"], steady=False)
    target = listing_into(replace(CONTROLLER, host=party.host), path, listing, origin=party.host)
    return send(source, [target], subject, emit)[party.host]
