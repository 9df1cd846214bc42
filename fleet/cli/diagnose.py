from __future__ import annotations

import json
import tempfile
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fleet
from fleet.cli.common import Json, Name, Which, console, print_json, warn, warn_of_slow_hosts
from fleet.errors import BadInput
from fleet.events import Event
from fleet.text import plain

if TYPE_CHECKING:
    from fleet.diagnose import Cause, Diagnosis


def command(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help="Logs or folders of logs; - is standard input.")
    ] = None,
    which: Which = None,
    name: Name = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE.tar.gz", help="Also write an archive for a bug report, less secrets.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Name the first cause of a failure, from the given logs or from every log of a deployment."""
    if files and (which or name):
        raise BadInput(f"both log files and {'-i' if which else '--name'} were given", fix="Give one or the other.")
    if files:
        diagnosis = _of_files(files, bundle)
    else:
        warn_of_slow_hosts()
        with fleet.find(which, name=name) as deployment:
            diagnosis = deployment.diagnose(bundle=bundle, on_event=warn)
    if as_json:
        print_json(diagnosis.to_json())
    else:
        _draw(diagnosis)
    if bundle:
        console(stderr=True).print(f"Wrote {bundle}. Secrets are masked; read it over before you share it.")
    raise typer.Exit(1 if diagnosis.cause else 0)


def _of_files(names: list[str], bundle: Path | None) -> Diagnosis:
    from fleet.diagnose import diagnose, write_bundle
    from fleet.diagnose.files import chunks_of, logs_in

    logs = {name: chunks_of(name, _warn) for given in names for name in logs_in(given)}
    if not bundle:
        return diagnose(logs)
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: name for name in logs}
        for number, name in enumerate(logs):
            if name == "-" or not Path(name).is_file():  # a pipe can be read only once
                paths[name] = f"{folder}/{number}"
                with open(paths[name], "wb") as copy:
                    copy.writelines(logs[name])
        diagnosis = diagnose({name: chunks_of(path, _warn) for name, path in paths.items()})
        verdict = json.dumps({"format": 1, **diagnosis.to_json()}, indent=2, ensure_ascii=False)
        members = {f"logs/{name.removesuffix('.gz')}": chunks_of(path, _warn) for name, path in paths.items()}
        write_bundle(bundle, {"diagnosis.json": verdict, **members})
    return diagnosis


@cache  # a bundle reads each file a second time
def _warn(text: str) -> None:
    warn(Event("warning", text=text))


def _place(cause: Cause) -> str:
    return f"{cause.source}, line {cause.number}" if cause.number else cause.source


def _draw(diagnosis: Diagnosis) -> None:
    out, cause = console(), diagnosis.cause
    if cause is None:
        out.print("No failure in these logs.")
        return
    process = f", in {cause.process}" if cause.process else ""
    out.print(plain(f"✗ {_place(cause)}{process}"), style="bold red")
    for line in cause.where.splitlines():
        out.print(f"  {line}", style="dim")
    out.print(f"  {cause.line}", style="bold")
    if cause.advice:
        out.print(f"  {cause.advice}")
    if cause.transient is not None:
        out.print("  Another attempt may pass." if cause.transient else "  Another attempt would fail the same way.")
    if diagnosis.fallout:
        out.print("Fallout:")
    for each in diagnosis.fallout:
        out.print(plain(f"  {_place(each)}: {each.line[:160]}"), style="dim")
