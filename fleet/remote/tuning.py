"""Kernel settings that several deployments, of several users, may want at once.

A claim says what one deployment wants, and anyone can write one. The originals say what to put back, and count
only when root wrote them. So root never writes a value that it read from another user's file.
"""

from __future__ import annotations

import contextlib
import copy
import fcntl
import glob
import json
import os
import re
import stat
import time
from typing import Any, Iterator

from . import store

GOVERNOR = "governor"
ORIGINALS = ("tuning.originals", "tuning.originals.copy")  # twice, as nothing else knows them
IN_DEBUGFS = {"kernel.sched_migration_cost_ns": "/sys/kernel/debug/sched/migration_cost_ns"}
LOCK_SECONDS = 30


def claim(name: str, wishes: dict[str, str], check: bool = False) -> dict[str, Any]:
    """Record what this deployment wants now, and return the steps that `settle` has to take."""
    path = _claim_path(os.getuid(), name)
    if not wishes and not os.path.lexists(path):
        return {"uid": os.getuid(), "steps": [], "warnings": [], "needs_root": False}
    with contextlib.nullcontext() if check else _locked():
        before = _load(path, owners=(os.getuid(),))
        if not before and os.path.lexists(path):  # damaged: it may have claimed anything
            before = {knob: {} for knob in _originals()}
        # A dropped knob stays, without a value, until it is put back: a killed controller then loses nothing.
        mine: dict[str, Any] = {knob: {"value": None, "since": 0} for knob in before}
        for knob, value in wishes.items():
            since = before.get(knob, {}).get("since") or time.time()
            mine[knob] = {"value": " ".join(value.split()), "since": since}
        steps, warnings = _steps(path, mine)
        if not check:
            _save(path, mine if steps else _wanted(mine))
    needs_root = os.geteuid() != 0 and not all(os.access(file, os.W_OK) for step in steps for file in step["files"])
    return {"uid": os.getuid(), "steps": steps, "warnings": warnings, "needs_root": needs_root}


def settle(uid: int, name: str, wishes: dict[str, str]) -> dict[str, Any]:
    """Set and verify what the claim has won, and put back what nobody wants any more."""
    path = _claim_path(uid, name)
    with _locked():
        mine = _load(path, owners=(uid,))
        for knob, entry in mine.items():
            entry["value"] = " ".join(wishes[knob].split()) if knob in wishes else None
        steps, warnings = _steps(path, mine)
        originals = _originals()
        for step in steps:
            knob, value = step["knob"], step["value"]
            if value is None:
                for file, held in originals[knob]["files"].items():
                    if _read(file) == held["ours"]:
                        _write(file, held["was"])
                del originals[knob]
            else:
                _set(originals, knob, step["files"], value)
            _save_originals(originals)
    return {"steps": steps, "warnings": warnings}


def _set(originals: dict[str, Any], knob: str, files: list[str], value: str) -> None:
    """Originals are on disk before anything is written. A value that does not take leaves all as it was."""
    record, before = copy.deepcopy(originals), {file: _read(file) for file in files}
    for file in files:
        originals.setdefault(knob, {"files": {}})["files"].setdefault(file, {"was": before[file]})["ours"] = value
    _save_originals(originals)
    try:
        for file in files:
            _write(file, value)
    except ValueError:
        for file, held in before.items():
            if held is not None and _read(file) != held:
                _write(file, held)
        _save_originals(record)
        raise


def _steps(path: str, mine: dict[str, Any]) -> tuple[list[dict[str, Any]], list[str]]:
    """What has to be written for this claim, and what cannot be. A step without a value puts a knob back."""
    others = {file: _load(file) for file in glob.glob(glob.escape(_ledger("")) + "*.tuning") if file != path}
    originals = _originals()
    steps, warnings = [], []
    for knob, entry in mine.items():
        value, files = entry["value"], _files(knob)
        rivals = sorted(
            (claims[knob]["since"], str(claims[knob]["value"]), os.path.basename(file)[: -len(".tuning")])
            for file, claims in others.items()
            if knob in _wanted(claims)
        )
        if value is None:
            if not rivals and knob in originals:
                steps.append({"knob": knob, "value": None, "files": list(originals[knob]["files"])})
        elif not files:
            warnings.append(f"this kernel has no {knob}, so it is not set")
        elif rivals and rivals[0][0] <= entry["since"] and rivals[0][1] != value:
            uid, _, name = rivals[0][2].partition("-")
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


def _ledger(name: str) -> str:
    return os.path.join(store.ledger_dir(create=False), name)


def _claim_path(uid: int, name: str) -> str:
    return _ledger(f"{uid}-{name}.tuning")


def _originals() -> dict[str, Any]:
    return next(filter(None, (_load(_ledger(name), owners=(0, os.geteuid())) for name in ORIGINALS)), {})


def _save_originals(knobs: dict[str, Any]) -> None:
    for name in ORIGINALS:
        _save(_ledger(name), knobs)


def _load(path: str, owners: tuple[int, ...] = ()) -> dict[str, Any]:
    """The knobs in a ledger file of this boot. Links, pipes and rubbish count as empty."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            found = os.fstat(file.fileno())
            if not stat.S_ISREG(found.st_mode) or (owners and found.st_uid not in owners):
                return {}
            record = json.loads(file.read(2**20))
        if record["boot"] != store.boot_id():
            return {}
        return {knob: entry for knob, entry in record["knobs"].items() if isinstance(entry, dict)}
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return {}


def _save(path: str, knobs: dict[str, Any]) -> None:
    if knobs:
        store.write_record(path, {"boot": store.boot_id(), "knobs": knobs}, mode=0o644)
    elif os.path.lexists(path):
        os.unlink(path)


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    path = os.path.join(store.ledger_dir(), "tuning.lock")
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o644)
    except FileExistsError:
        descriptor = os.open(path, flags)  # O_CREAT on another user's file is refused in a sticky folder
    try:
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has held {path} for {LOCK_SECONDS} s")
            time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)
