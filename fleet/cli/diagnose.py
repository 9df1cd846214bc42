"""fleet diagnose: the first cause of a failure."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import fleet
from fleet import BadInput
from fleet.cli.common import Json, Name, Which, console, print_json, warn
from fleet.text import plain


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
        diagnosis = fleet.diagnose_files(files, bundle=bundle, on_event=warn)
    else:
        with fleet.find(which, name=name, on_event=warn) as deployment:
            diagnosis = deployment.diagnose(bundle=bundle)
    if as_json:
        print_json(diagnosis.to_json())
    else:
        _draw(diagnosis)
    if bundle:
        console(stderr=True).print(f"Wrote {bundle}. Secrets are masked; read it over before you share it.")
    raise typer.Exit(1 if diagnosis.cause else 0)


def _place(cause: fleet.Cause) -> str:
    return f"{cause.source}, line {cause.number}" if cause.number else cause.source


def _draw(diagnosis: fleet.Diagnosis) -> None:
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
