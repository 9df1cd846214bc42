"""What tuning stores: each deployment's request, and the values that the kernel had before."""

from __future__ import annotations

import contextlib
import os
import re
import time

from fleet.remote import ledger, store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Mapping

    from fleet.remote.prepare.types import Original, Requested

    Request = dict[str, Requested]  # by knob
    Originals = dict[str, Original]  # by knob
    Requester = tuple[int, str]  # a uid and a deployment's name

ORIGINALS = ("tuning.originals", "tuning.originals.copy")  # Kept twice, since a lost original cannot be recovered.
ROOTS_FOLDER = "/run/fleet"  # only root can write in /run, and a reboot clears it as it does the settings


def requests() -> dict[Requester, Request]:
    """Every request on this host. One that is damaged, or of another boot, is empty."""
    found: dict[Requester, Request] = {}
    for uid, folder in ledger.folders().items():
        for path in ledger.files_in(folder, ".tuning"):
            name = os.path.basename(path)[: -len(".tuning")]
            record = _load(path, uid)
            found[uid, name] = _request_in(record)
            if _went_down_since(uid, name, record.get("time")):
                found[uid, name] = {knob: dropped() for knob in _knobs(record)}
    for path in ledger.files_in(ledger.shared(), ".tuning"):
        named = re.fullmatch(r"([0-9]+)-(.+)\.tuning", os.path.basename(path))
        record = _load(path, int(named.group(1))) if named else {}
        # What is not marked as our copy was written by fleet 1.0, after any request of ours.
        if named and record and not record.get("copy"):
            found[int(named.group(1)), named.group(2)] = _request_in(record)
    return found


def dropped() -> Requested:
    """The entry for a knob that is no longer wanted."""
    return {"value": None, "since": 0}


def _request_in(record: dict[str, Any]) -> Request:
    """Any account may have written the record, so an entry of another shape asks for nothing."""
    request: Request = {}
    for knob, entry in _knobs(record).items():
        value, since = entry.get("value"), entry.get("since")
        if isinstance(since, (int, float)):
            request[knob] = {"value": None if value is None else str(value), "since": since}
        else:
            request[knob] = dropped()
    return request


def _went_down_since(uid: int, name: str, requested_at: object) -> bool:
    """`down` by fleet 1.0 removes only the copy of a request. The same account, and root, can see that it ran."""
    found = ledger.read(store.host_path(f"/var/tmp/fleet-{uid}/{name}/deployment.json"))
    if not found or not isinstance(requested_at, float):
        return False
    deployment, seen = found
    return seen.st_uid == uid and bool(deployment.get("down")) and seen.st_mtime > requested_at


def save_request(name: str, knobs: Request) -> None:
    if knobs or os.geteuid() in ledger.folders():
        _save(os.path.join(ledger.own_folder(), f"{name}.tuning"), knobs)
    _save_copy(f"{os.getuid()}-{name}.tuning", knobs)


def originals() -> tuple[Originals, Originals]:
    """Those that are kept safe, and those in the shared folder, which fleet 1.0 may have changed since."""
    folders = [store.host_path(ROOTS_FOLDER), ledger.folders().get(os.geteuid())]
    kept = _first([os.path.join(folder, name) for folder in folders if folder for name in ORIGINALS])
    return kept, _first([ledger.shared(name) for name in ORIGINALS])


def save_originals(knobs: Originals) -> None:
    if os.geteuid() == 0:
        folder = store.host_path(ROOTS_FOLDER)
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o755)
    else:  # this account may write the knobs itself
        folder = ledger.own_folder()
    for name in ORIGINALS:
        _save(os.path.join(folder, name), knobs)
        _save_copy(name, knobs)


def _first(paths: list[str]) -> Originals:
    """The first of these records that is whole, and that root or this account wrote."""
    for path in paths:
        found: Originals = _knobs(_load(path, 0, os.geteuid()))
        if found:
            return found
    return {}


def _load(path: str, *owners: int) -> dict[str, Any]:
    found = ledger.read(path)
    if found and found[1].st_uid in owners and found[0].get("boot") == store.boot_id():
        return found[0]
    return {}


def _knobs(record: dict[str, Any]) -> dict[str, Any]:
    knobs = record.get("knobs")
    return {knob: entry for knob, entry in knobs.items() if isinstance(entry, dict)} if isinstance(knobs, dict) else {}


def _save(path: str, knobs: Mapping[str, object], copy: bool = False) -> None:
    if knobs:
        record = {"boot": store.boot_id(), "time": time.time(), "copy": copy, "knobs": knobs}
        store.write_record(path, record, mode=0o644)
    elif os.path.lexists(path):
        os.unlink(path)


def _save_copy(name: str, knobs: Mapping[str, object]) -> None:
    """Write a copy where fleet 1.0 reads it. Another account may own that folder, so a failure is ignored."""
    with contextlib.suppress(OSError):
        if not os.path.islink(store.ledger_dir(create=False)):
            _save(ledger.shared(name), knobs, copy=True)
