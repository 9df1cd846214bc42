"""fleet render: the scripts that `up` would run."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fleet.cli.common import InventoryArgument, Json, Overrides, print_json
from fleet.errors import BadInput


def command(
    inventory: InventoryArgument,
    overrides: Overrides = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Write one script a process there.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the launch scripts, without touching a host."""
    from fleet.inventory import load_inventory
    from fleet.plan import make_plan, render_script, shown

    plan = make_plan(load_inventory(inventory, overrides or ()))
    printing = not (output or as_json)
    scripts = {one.id: render_script(plan, one) for one in plan.processes} if output or printing else {}
    written = _write(output, scripts) if output else []
    if as_json:
        fields = ("id", "role", "instance", "rank", "host", "port", "devices", "files")
        listed = [replace(one, env=one.with_defaults().env) for one in plan.processes]
        processes = [{**{name: getattr(one, name) for name in fields}, **shown(one)} for one in listed]
        print_json({"name": plan.name, "endpoint": plan.endpoint, "processes": processes})
    else:
        print("\n".join(scripts.values() if printing else map(str, written)).rstrip("\n"))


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
