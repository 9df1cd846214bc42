"""What tuning stores: each deployment's claim, and the values that the kernel had before."""

from __future__ import annotations

import contextlib
import os
import re
import time
from typing import Any, Dict, Tuple

from fleet.remote import ledger, store

Knobs = Dict[str, Any]
Claimant = Tuple[int, str]  # a uid and a deployment's name

ORIGINALS = ("tuning.originals", "tuning.originals.copy")  # twice, as nothing else knows them
ROOTS_FOLDER = "/run/fleet"  # only root can write in /run, and a reboot clears it as it does the settings


def claims() -> dict[Claimant, Knobs]:
    """Every claim on this host. One that is damaged, or of another boot, is empty."""
    found = {}
    for uid, folder in ledger.folders().items():
        for path in ledger.files_in(folder, ".tuning"):
            name = os.path.basename(path)[: -len(".tuning")]
            record = _load(path, uid)
            found[uid, name] = _knobs(record)
            if _went_down_since(uid, name, record.get("time")):
                found[uid, name] = {knob: {} for knob in _knobs(record)}
    for path in ledger.files_in(ledger.shared(), ".tuning"):
        named = re.fullmatch(r"([0-9]+)-(.+)\.tuning", os.path.basename(path))
        record = _load(path, int(named.group(1))) if named else {}
        if named and record and not record.get("copy"):  # by fleet 1.0, and later than any claim of ours
            found[int(named.group(1)), named.group(2)] = _knobs(record)
    return found


def _went_down_since(uid: int, name: str, claimed: Any) -> bool:
    """`down` by fleet 1.0 removes only the copy of a claim. The same account, and root, can see that it ran."""
    found = ledger.read(store.host_path(f"/var/tmp/fleet-{uid}/{name}/deployment.json"))
    if not found or not isinstance(claimed, float):
        return False
    deployment, seen = found
    return seen.st_uid == uid and bool(deployment.get("down")) and seen.st_mtime > claimed


def save_claim(name: str, knobs: Knobs) -> None:
    if knobs or os.geteuid() in ledger.folders():
        _save(os.path.join(ledger.own_folder(), f"{name}.tuning"), knobs)
    _save_copy(f"{os.getuid()}-{name}.tuning", knobs)


def originals() -> tuple[Knobs, Knobs]:
    """Those that are kept safe, and those in the shared folder, which fleet 1.0 may have changed since."""
    folders = [store.host_path(ROOTS_FOLDER), ledger.folders().get(os.geteuid())]
    kept = _first([os.path.join(folder, name) for folder in folders if folder for name in ORIGINALS])
    return kept, _first([ledger.shared(name) for name in ORIGINALS])


def save_originals(knobs: Knobs) -> None:
    if os.geteuid() == 0:
        folder = store.host_path(ROOTS_FOLDER)
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o755)
    else:  # this account may write the knobs itself
        folder = ledger.own_folder()
    for name in ORIGINALS:
        _save(os.path.join(folder, name), knobs)
        _save_copy(name, knobs)


def _first(paths: list[str]) -> Knobs:
    return next(filter(None, (_knobs(_load(path, 0, os.geteuid())) for path in paths)), {})


def _load(path: str, *owners: int) -> dict[str, Any]:
    found = ledger.read(path)
    if found and found[1].st_uid in owners and found[0].get("boot") == store.boot_id():
        return found[0]
    return {}


def _knobs(record: dict[str, Any]) -> Knobs:
    knobs = record.get("knobs")
    return {knob: entry for knob, entry in knobs.items() if isinstance(entry, dict)} if isinstance(knobs, dict) else {}


def _save(path: str, knobs: Knobs, copy: bool = False) -> None:
    if knobs:
        record = {"boot": store.boot_id(), "time": time.time(), "copy": copy, "knobs": knobs}
        store.write_record(path, record, mode=0o644)
    elif os.path.lexists(path):
        os.unlink(path)


def _save_copy(name: str, knobs: Knobs) -> None:
    """For fleet 1.0. The shared folder may be another account's, who must not be able to stop us."""
    with contextlib.suppress(OSError):
        if not os.path.islink(store.ledger_dir(create=False)):
            _save(ledger.shared(name), knobs, copy=True)
