from __future__ import annotations

import gzip
import json
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fleet
from fleet.cli.common import Json, Which, console, print_json
from fleet.errors import BadInput
from fleet.text import plain

if TYPE_CHECKING:
    from fleet.diagnose import Diagnosis


def command(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help="Logs or folders of logs; - is standard input.")
    ] = None,
    which: Which = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE.tar.gz", help="Also write an archive for a bug report, less secrets.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Name the first cause of a failure, from the given logs or from every log of a deployment."""
    if files and which:
        raise BadInput("both log files and -i were given", fix="Give one or the other.")
    if files:
        diagnosis = _of_files(files, bundle)
    else:
        with fleet.find(which) as deployment:
            diagnosis = deployment.diagnose(bundle=bundle)
    if as_json:
        print_json(diagnosis.to_json())
    else:
        _draw(diagnosis)
    if bundle:
        console(stderr=True).print(f"Wrote {bundle}. Secrets are masked; read it over before you share it.")
    raise typer.Exit(1 if diagnosis.cause else 0)


def _of_files(names: list[str], bundle: Path | None) -> Diagnosis:
    from fleet.diagnose import diagnose, write_bundle

    paths = {name: Path(name) for given in names for name in _logs_in(given)}
    with ExitStack() as stack:
        if bundle and "-" in paths:  # standard input can be read only once
            copy = stack.enter_context(tempfile.NamedTemporaryFile())
            copy.writelines(_chunks(paths["-"]))
            copy.flush()
            paths["-"] = Path(copy.name)
        diagnosis = diagnose({name: _chunks(path) for name, path in paths.items()})
        if bundle:
            verdict = json.dumps({"format": 1, **diagnosis.to_json()}, indent=2, ensure_ascii=False)
            logs = {f"logs/{name.removesuffix('.gz')}": _chunks(path) for name, path in paths.items()}
            write_bundle(bundle, {"diagnosis.json": verdict, **logs})
    return diagnosis


def _logs_in(name: str) -> list[str]:
    if name == "-" or not Path(name).is_dir():
        return [name]
    found = sorted(str(path) for path in Path(name).rglob("*") if path.is_file() and _is_log(path))
    if not found:
        raise BadInput(f"{name}: no *.log, *.out, *.err or *.txt file in this folder", fix="Name the log files.")
    return found


def _is_log(path: Path) -> bool:
    return bool({".log", ".out", ".err", ".txt"}.intersection(path.suffixes))


def _chunks(path: Path) -> Iterator[bytes]:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            chunk = file.read(1 << 20)
            if chunk.startswith((b"PK\x03\x04", b"\x7fELF", b"\x89PNG", b"\xff\xd8\xff", b"\xfd7zXZ", b"%PDF")):
                raise BadInput(f"{path}: not a text log", fix="Unpack it, or save the log as text.")
            source = file
            if chunk.startswith(b"\x1f\x8b"):
                file.seek(0)
                source, chunk = gzip.open(file), b""  # noqa: SIM115
            yield chunk
            yield from iter(lambda: source.read(1 << 20), b"")
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise BadInput(f"{path}: {reason.lower()}", fix="Check the path and the file.") from None


def _draw(diagnosis: Diagnosis) -> None:
    out, cause = console(), diagnosis.cause
    if cause is None:
        out.print("No failure in these logs.")
        return
    process = f", in {cause.process}" if cause.process else ""
    out.print(plain(f"✗ {cause.source}, line {cause.number}{process}"), style="bold red")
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
        out.print(plain(f"  {each.source}, line {each.number}: {each.line[:160]}"), style="dim")
