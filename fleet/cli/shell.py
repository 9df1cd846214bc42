"""fleet shell: a terminal in a role's environment."""

from __future__ import annotations

from typing import Annotated

import typer

import fleet
from fleet.cli.common import Name, Which, warn


def command(
    target: Annotated[str, typer.Argument(metavar="ROLE", help="A role, one process as ROLE.N.RANK, or a host.")],
    which: Which = None,
    name: Name = None,
) -> None:
    """Open a terminal in a role's container and environment."""
    raise typer.Exit(fleet.shell(target, which=which, name=name, on_event=warn))
