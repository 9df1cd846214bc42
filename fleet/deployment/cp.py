"""fleet cp: files and folders to hosts or into a role's environment, and back."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from fleet.deployment.exec import ExecTargets
from fleet.errors import BadInput, Failed, FleetError
from fleet.events import Event, Listener
from fleet.remote.transfer import source as remote_source
from fleet.remote.transfer.types import Listing, Outcome
from fleet.transfer import CONTROLLER, Party, Target, collect, files_from, list_files, listing_into, send

# A colon belongs to the pattern in `all:!h1` and in `web[0:2]`.
_REMOTE = re.compile(r"((?:\[[^\]/]*\]|:[!&]|[^/:])+):(.*)", re.DOTALL)
_NAMED_SKIPS = 3
_CONTAINERS_AT_ONCE = 4


@dataclass(frozen=True)
class Copied:
    """What `cp` did for one host."""

    path: str  # of the copy
    files: int = 0
    changed: int = 0  # of those files
    bytes_sent: int = 0
    error: FleetError | None = None


@dataclass(frozen=True)
class Request:
    target: str
    remote: str
    local: str
    collects: bool


def parse(source: str | Path, dest: str | Path) -> Request:
    """A Path is always on the controller."""
    from_hosts, to_hosts = (_REMOTE.fullmatch(side) if isinstance(side, str) else None for side in (source, dest))
    if "\0" in f"{source}{dest}" or "" in (source, dest):
        raise BadInput("a path is empty, or holds a null character", fix="Check the two paths.")
    if from_hosts and not to_hosts:
        return Request(from_hosts[1], from_hosts[2] or ".", str(dest), collects=True)
    if to_hosts and not from_hosts:
        return Request(to_hosts[1], to_hosts[2] or ".", str(source), collects=False)
    raise BadInput(
        f"{'both' if from_hosts else 'neither'} of {source} and {dest} {'name' if from_hosts else 'names'} hosts",
        fix="Write one side as TARGET:PATH, as in decode:/tmp/x. Start a local name that has a colon with ./",
    )


def cp(targets: ExecTargets, request: Request, emit: Listener) -> dict[str, Copied]:
    """By host. One that fails holds no other back."""
    results: dict[str, Copied | FleetError] = {}
    for wave in _waves(targets.places):
        with ExitStack() as stack:
            some = replace(targets, places={label: targets.places[label] for label in wave})
            results.update((_collect if request.collects else _distribute)(stack, some, request, emit))
    ordered = {host: results[host] for host in targets.places}
    return {host: Copied("", error=one) if isinstance(one, FleetError) else one for host, one in ordered.items()}


def _waves(labels: Iterable[str]) -> list[list[str]]:
    """Each container takes one of the few sessions that sshd allows a connection."""
    counts: Counter[str] = Counter()
    waves: dict[int, list[str]] = {}
    for label in labels:
        host = label.partition("/")[0]
        waves.setdefault(counts[host] // _CONTAINERS_AT_ONCE, []).append(label)
        counts[host] += 1
    return list(waves.values())


def _distribute(
    stack: ExitStack, targets: ExecTargets, request: Request, emit: Listener
) -> dict[str, Copied | FleetError]:
    listing = _list(CONTROLLER, request.local, emit)
    if listing is None:
        raise BadInput(f"{request.local}: no such file or folder", fix="Check the path.")

    def aim(host: str) -> tuple[Target, str]:
        party = targets.places[host](stack, True)
        dest, is_folder = party.caller.call(remote_source.locate, request.remote)
        path = landing(request.local, listing["is_folder"], dest, is_folder or request.remote.endswith("/"))
        return listing_into(party, path, listing), path

    aimed = targets.pool.each(targets.places, aim)
    ready = {host: one for host, one in aimed.items() if not isinstance(one, FleetError)}
    source = files_from(CONTROLLER, listing["folder"], listing["files"], steady=False)
    outcomes = send(source, [target for target, _ in ready.values()], _name_of(request.local), emit)
    return {
        host: one if isinstance(one, FleetError) else _copied(one[1], listing, outcomes[host])
        for host, one in aimed.items()
    }


def _collect(
    stack: ExitStack, targets: ExecTargets, request: Request, emit: Listener
) -> dict[str, Copied | FleetError]:
    def collect_from(host: str) -> Copied | FleetError:
        party = targets.places[host](stack, False)
        listing = _list(party, request.remote, emit)
        if listing is None:
            fix = "Check the path. It names one file or one folder, and * is not expanded."
            raise Failed(f"{host}: there is no {request.remote}", fix=fix)
        folder = str(Path(request.local, host).expanduser().absolute())
        is_whole = listing["is_folder"] and _wants_contents(request.remote)
        path = folder if is_whole else posixpath.join(folder, _name_of(request.remote))
        return _copied(path, listing, collect(party, listing, path, _name_of(request.remote), emit))

    return targets.pool.each(targets.places, collect_from)


def landing(source: str, source_is_folder: bool, dest: str, dest_is_folder: bool) -> str:
    """Where the copy will be. For a folder that does not depend on what is there, so a second run resumes the first."""
    name = _name_of(source)
    if source_is_folder:
        return dest if _wants_contents(source) or posixpath.basename(dest) == name else posixpath.join(dest, name)
    return posixpath.join(dest, name) if dest_is_folder else dest


def _wants_contents(source: str) -> bool:
    return posixpath.basename(source) in ("", ".", "..", "~")


def _name_of(path: str) -> str:
    return posixpath.basename(path.rstrip("/")) or path


def _list(party: Party, path: str, emit: Listener) -> Listing | None:
    listing = list_files(party, path)
    if listing and (skipped := [f"{name} ({why})" for name, why in listing["skipped"].items()]):
        more = f" and {len(skipped) - _NAMED_SKIPS} more" if len(skipped) > _NAMED_SKIPS else ""
        emit(Event("warning", text=f"{party.host}: left out {', '.join(skipped[:_NAMED_SKIPS])}{more}"))
    return listing


def _copied(path: str, listing: Listing, outcome: Outcome | FleetError) -> Copied | FleetError:
    if isinstance(outcome, FleetError):
        return outcome
    return Copied(path, len(listing["files"]), len(outcome["written"]), outcome["received"])
