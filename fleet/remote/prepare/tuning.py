"""Kernel settings that several deployments, of several users, may want at once.

A request says what one deployment wants, and anyone can write one. The originals say what to put back, and count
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

from fleet.remote import ledger, store
from fleet.remote.prepare import tuning_records as records
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.remote.prepare.types import OriginalValue, TuningNeeded, TuningOutcome, TuningStep

GOVERNOR = "governor"
IN_DEBUGFS = {"kernel.sched_migration_cost_ns": "/sys/kernel/debug/sched/migration_cost_ns"}


@work("reading or changing kernel settings")
def record_request(name: str, wanted: dict[str, str], check: bool = False) -> TuningNeeded:
    """Record what this deployment wants now, and return the steps that `apply_request` has to take."""
    me, is_root = (os.getuid(), name), os.geteuid() == 0
    if not wanted and me not in records.requests() and not (is_root and _originals()):
        return {"uid": os.getuid(), "steps": [], "warnings": [], "needs_root": False}
    with contextlib.nullcontext() if check else ledger.locked():
        before = records.requests().get(me, {})
        mine = {knob: records.dropped() for knob in before}
        for knob, value in wanted.items():
            since = before.get(knob, records.dropped())["since"] or time.time()
            mine[knob] = {"value": " ".join(value.split()), "since": since}
        steps, warnings = _steps(me, mine)
        if not check:
            # A dropped knob stays in the request until it is restored, so that the next run tries again.
            # Root needs no such reminder, since its runs always look at every tuned knob.
            records.save_request(name, mine if steps and not is_root else _still_wanted(mine))
            if is_root:  # This moves the originals that fleet 1.0 saved to root's own folder.
                records.save_originals(_originals())
    needs_root = not is_root and not all(os.access(file, os.W_OK) for step in steps for file in step["files"])
    return {"uid": os.getuid(), "steps": steps, "warnings": warnings, "needs_root": needs_root}


@work("reading or changing kernel settings")
def apply_request(uid: int, name: str, wanted: dict[str, str]) -> TuningOutcome:
    """Set and verify the knobs that nobody asked for earlier, and put back what nobody wants any more."""
    with ledger.locked():
        mine = records.requests().get((uid, name), {})
        for knob, entry in mine.items():
            entry["value"] = " ".join(wanted[knob].split()) if knob in wanted else None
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


def _restore(files: dict[str, OriginalValue]) -> list[str]:
    """Returns the kernel's refusals. Some knobs never take their first value back, and that must not stop `down`."""
    refusals = []
    for file, held in files.items():
        try:
            if _read(file) == held["ours"] and held["was"] is not None:
                _write(file, held["was"])
        except ValueError as error:
            refusals.append(str(error))
    return refusals


def _set(originals: records.Originals, knob: str, files: list[str], value: str) -> None:
    """Save the originals, and then write the value. If the kernel refuses it, put everything back as it was."""
    record, before = copy.deepcopy(originals), {file: _read(file) for file in files}
    saved = originals.setdefault(knob, {"files": {}})["files"]
    for file in files:
        was = saved[file]["was"] if file in saved else before[file]
        saved[file] = {"was": was, "ours": value}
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


def _steps(me: records.Requester, mine: records.Request) -> tuple[list[TuningStep], list[str]]:
    """What has to be written for this request, and a warning for each knob that cannot be set."""
    others = {who: _still_wanted(request) for who, request in records.requests().items() if who != me}
    originals = _originals()
    steps: list[TuningStep] = []
    warnings = []
    # Every tuned knob is looked at: the last to want it may have lacked the right to put it back.
    for knob in dict.fromkeys([*mine, *originals]):
        entry = mine.get(knob, records.dropped())
        value, files = entry["value"], _files(knob)
        rivals = [
            (theirs[knob]["since"], str(theirs[knob]["value"]), who) for who, theirs in others.items() if knob in theirs
        ]
        if value is None:
            if not rivals and knob in originals:
                steps.append({"knob": knob, "value": None, "files": list(originals[knob]["files"])})
            continue
        if not files:
            warnings.append(f"this kernel has no {knob}, so it is not set")
            continue
        if rivals:
            since, their_value, (uid, name) = min(rivals)
            if since <= entry["since"] and their_value != value:
                warnings.append(f"{knob} is not set to {value}: {name} (uid {uid}) asked first, for {their_value[:80]}")
                continue
        # What this user cannot read is taken to be as root last left it.
        saved = originals[knob]["files"] if knob in originals else {}
        last_written = {file: held["ours"] for file, held in saved.items()}
        wrong = [file for file in files if (_read(file) or last_written.get(file)) != value]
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


def _still_wanted(request: records.Request) -> records.Request:
    return {knob: entry for knob, entry in request.items() if entry["value"] is not None}


def _originals() -> records.Originals:
    """Our own record counts while the kernel still holds our value. Otherwise fleet 1.0 may have a newer one."""
    kept, originals = records.originals()
    for knob, entry in kept.items():
        if any(_read(file) in (held["ours"], None) for file, held in entry["files"].items()):
            originals[knob] = entry
    return originals
