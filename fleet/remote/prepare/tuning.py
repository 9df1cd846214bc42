"""Kernel settings that several deployments, of several users, may want at once.

A claim says what one deployment wants, and anyone can write one. The originals say what to put back, and count
only when root wrote them. So root never writes a value that it read from another user's file.
"""

from __future__ import annotations

import contextlib
import copy
import glob
import os
import re
import stat
import time
from typing import Any

from fleet.remote import ledger, store
from fleet.remote.prepare import tuning_records as records

GOVERNOR = "governor"
IN_DEBUGFS = {"kernel.sched_migration_cost_ns": "/sys/kernel/debug/sched/migration_cost_ns"}


def claim(name: str, wishes: dict[str, str], check: bool = False) -> dict[str, Any]:
    """Record what this deployment wants now, and return the steps that `settle` has to take."""
    me, is_root = (os.getuid(), name), os.geteuid() == 0
    if not wishes and me not in records.claims() and not (is_root and _originals()):
        return {"uid": os.getuid(), "steps": [], "warnings": [], "needs_root": False}
    with contextlib.nullcontext() if check else ledger.locked():
        before = records.claims().get(me, {})
        mine: dict[str, Any] = {knob: {"value": None, "since": 0} for knob in before}
        for knob, value in wishes.items():
            since = before.get(knob, {}).get("since") or time.time()
            mine[knob] = {"value": " ".join(value.split()), "since": since}
        steps, warnings = _steps(me, mine)
        if not check:
            # A dropped knob stays, without a value, so that the next run tries again. Root's runs always do.
            records.save_claim(name, mine if steps and not is_root else _wanted(mine))
            if is_root:  # those of fleet 1.0 are safe from here on
                records.save_originals(_originals())
    needs_root = not is_root and not all(os.access(file, os.W_OK) for step in steps for file in step["files"])
    return {"uid": os.getuid(), "steps": steps, "warnings": warnings, "needs_root": needs_root}


def settle(uid: int, name: str, wishes: dict[str, str]) -> dict[str, Any]:
    """Set and verify what the claim has won, and put back what nobody wants any more."""
    with ledger.locked():
        mine = records.claims().get((uid, name), {})
        for knob, entry in mine.items():
            entry["value"] = " ".join(wishes[knob].split()) if knob in wishes else None
        steps, warnings = _steps((uid, name), mine)
        originals = _originals()
        done = []
        for step in steps:
            knob, refusals = step["knob"], []
            if step["value"] is None:
                refusals = _restore(originals.pop(knob)["files"])
            else:
                _set(originals, knob, step["files"], step["value"])
            records.save_originals(originals)
            if refusals:
                warnings.append(f"{knob} is not restored: {refusals[0]}")
            else:
                done.append(step)
    return {"steps": done, "warnings": warnings}


def _restore(files: dict[str, Any]) -> list[str]:
    """Returns the kernel's refusals. Some knobs never take their first value back, and that must not stop `down`."""
    refusals = []
    for file, held in files.items():
        try:
            if _read(file) == held["ours"]:
                _write(file, held["was"])
        except ValueError as error:
            refusals.append(str(error))
    return refusals


def _set(originals: dict[str, Any], knob: str, files: list[str], value: str) -> None:
    """Originals are on disk before anything is written. A value that does not take leaves all as it was."""
    record, before = copy.deepcopy(originals), {file: _read(file) for file in files}
    for file in files:
        originals.setdefault(knob, {"files": {}})["files"].setdefault(file, {"was": before[file]})["ours"] = value
    records.save_originals(originals)
    try:
        for file in files:
            _write(file, value)
    except ValueError:
        for file, held in before.items():
            if held is not None and _read(file) != held:
                _write(file, held)
        records.save_originals(record)
        raise


def _steps(me: records.Claimant, mine: dict[str, Any]) -> tuple[list[dict[str, Any]], list[str]]:
    """What has to be written for this claim, and what cannot be. A step without a value puts a knob back."""
    others = {claimant: _wanted(knobs) for claimant, knobs in records.claims().items() if claimant != me}
    originals = _originals()
    steps, warnings = [], []
    # Every tuned knob is looked at: its last claimant may have lacked the right to put it back.
    for knob in {**mine, **originals}:
        entry = mine.get(knob, {"value": None})
        value, files = entry["value"], _files(knob)
        rivals = sorted(
            (knobs[knob]["since"], str(knobs[knob]["value"]), claimant)
            for claimant, knobs in others.items()
            if knob in knobs
        )
        if value is None:
            if not rivals and knob in originals:
                steps.append({"knob": knob, "value": None, "files": list(originals[knob]["files"])})
        elif not files:
            warnings.append(f"this kernel has no {knob}, so it is not set")
        elif rivals and rivals[0][0] <= entry["since"] and rivals[0][1] != value:
            uid, name = rivals[0][2]
            warnings.append(f"{knob} is not set to {value}: {name} (uid {uid}) asked first, for {rivals[0][1][:80]}")
        else:
            # What this user cannot read is taken to be as root last left it.
            held = originals.get(knob, {}).get("files", {})
            wrong = [file for file in files if (_read(file) or held.get(file, {}).get("ours")) != value]
            if wrong:
                steps.append({"knob": knob, "value": value, "files": wrong})
    return steps, warnings


def _files(knob: str) -> list[str]:
    if knob == GOVERNOR:
        cpus = glob.escape(store.host_path("/sys/devices/system/cpu"))
        return [file for file in sorted(glob.glob(cpus + "/cpu[0-9]*/cpufreq/scaling_governor")) if _read(file)]
    # As in sysctl(8): dots separate, unless a slash comes first.
    slashed = re.match(r"[^.]*/", knob)
    parts = knob.split("/") if slashed else [part.replace("/", ".") for part in knob.split(".")]
    if {"", ".", ".."} & set(parts):
        return []
    for path in filter(None, ["/proc/sys/" + "/".join(parts), IN_DEBUGFS.get(knob)]):
        try:
            if stat.S_ISREG(os.stat(store.host_path(path)).st_mode):
                return [store.host_path(path)]
        except PermissionError:
            return [store.host_path(path)]  # debugfs: only root can tell
        except OSError:
            continue
    return []


def _read(file: str) -> str | None:
    try:
        with open(file) as stream:
            return " ".join(stream.read().split())
    except OSError:
        return None


def _write(file: str, value: str) -> None:
    try:
        with open(file, "w") as stream:
            stream.write(value + "\n")
    except OSError as error:
        raise ValueError(f"the kernel refused {value} for {file}: {error.strerror}") from None
    found = _read(file)
    if found != value:
        raise ValueError(f"{file} reads {found!r} after {value} was written to it")


def _wanted(claims: dict[str, Any]) -> dict[str, Any]:
    return {
        knob: entry
        for knob, entry in claims.items()
        if entry.get("value") is not None and isinstance(entry.get("since"), (int, float))
    }


def _originals() -> dict[str, Any]:
    """What we kept counts while the kernel still holds our value. If not, fleet 1.0 may know better."""
    kept, originals = records.originals()
    for knob, entry in kept.items():
        if any(_read(file) in (held["ours"], None) for file, held in entry["files"].items()):
            originals[knob] = entry
    return originals
