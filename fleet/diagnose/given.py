"""Diagnose the log files that a user gives."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from fleet.diagnose.bundle import write_bundle
from fleet.diagnose.files import chunks_of, logs_in
from fleet.diagnose.verdict import Diagnosis, diagnose
from fleet.events import Event, Listener, ignore


def diagnose_files(
    files: Iterable[str | Path], *, bundle: str | Path | None = None, on_event: Listener = ignore
) -> Diagnosis:
    """The first cause in these logs or folders of logs; "-" is standard input. `bundle` names an archive to write."""

    @cache  # a bundle reads each file a second time
    def warn(text: str) -> None:
        on_event(Event("warning", text=text))

    given = [files] if isinstance(files, str | Path) else files
    logs = {name: chunks_of(name, warn) for each in given for name in logs_in(str(each))}
    return _with_bundle(logs, Path(bundle), warn) if bundle else diagnose(logs)


def _with_bundle(logs: dict[str, Iterator[bytes]], bundle: Path, warn: Callable[[str], None]) -> Diagnosis:
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: name for name in logs}
        for number, name in enumerate(logs):
            if name == "-" or not Path(name).is_file():  # a pipe can be read only once
                paths[name] = f"{folder}/{number}"
                with open(paths[name], "wb") as copy:
                    copy.writelines(logs[name])
        diagnosis = diagnose({name: chunks_of(path, warn) for name, path in paths.items()})
        verdict = json.dumps({"format": 1, **diagnosis.to_json()}, indent=2, ensure_ascii=False)
        members = {f"logs/{name.removesuffix('.gz')}": chunks_of(path, warn) for name, path in paths.items()}
        write_bundle(bundle, {"diagnosis.json": verdict, **members})
    return diagnosis
