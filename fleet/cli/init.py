"""fleet init: list the sample inventories, or copy one here."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

import fleet
from fleet.cli.common import Json, print_json
from fleet.errors import BadInput, suggest


def _complete(incomplete: str) -> list[str]:
    return [name for name in fleet.samples() if name.startswith(incomplete)]


def command(
    sample: Annotated[str | None, typer.Argument(help="Leave it out to list them.", autocompletion=_complete)] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Where to write it [SAMPLE.yaml].")] = None,
    as_json: Json = False,
) -> None:
    """Start an inventory from a sample."""
    known = fleet.samples()
    if sample is None:
        titles = {name: text.partition("\n")[0].lstrip("# ") for name, text in known.items()}
        if as_json:
            return print_json({"samples": [{"name": name, "title": title} for name, title in titles.items()]})
        for name, title in titles.items():
            print(f"{name:{max(map(len, titles))}}  {title}")
        return print("\nCopy one here with: fleet init a3-2node")
    name = sample.removesuffix(".yaml")
    if name not in known:
        raise BadInput(f"there is no sample '{sample}'", fix=suggest(name, known))
    path = output / f"{name}.yaml" if output and output.is_dir() else output or Path(f"{name}.yaml")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(known[name])
    except FileExistsError:
        raise BadInput(f"{path} already exists, and was left as it is", fix="Choose another name with -o.") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}", fix="Choose another place with -o.") from None
    if as_json:
        return print_json({"path": str(path)})
    return print(f"Wrote {path}. Put in your hosts, or try it as it is:\n  fleet up {shlex.quote(str(path))} --sim")
