"""fleet render: the scripts that `up` would run."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import fleet
from fleet import BadInput
from fleet.cli.common import InventoryArgument, Json, Overrides, print_json


def command(
    inventory: InventoryArgument,
    overrides: Overrides = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Write one script a process there.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the launch scripts, without touching a host."""
    rendered = fleet.render(inventory, set=overrides or ())
    scripts = {process.id: process.script for process in rendered.processes}
    written = _write(output, scripts) if output else []
    if as_json:
        document = asdict(rendered)
        for process in document["processes"]:
            del process["script"]
        print_json(document)
    else:
        print("\n".join(map(str, written) if output else scripts.values()).rstrip("\n"))


def _write(folder: Path, scripts: dict[str, str]) -> list[Path]:
    paths = {folder / f"{name}.sh": script for name, script in scripts.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, script in paths.items():
            path.write_text(script, encoding="utf-8")
            path.chmod(path.stat().st_mode | 0o111)
    except OSError as error:
        raise BadInput(
            f"{error.filename or folder}: {error.strerror}", fix="Give -o a folder that you can write."
        ) from None
    return list(paths)
