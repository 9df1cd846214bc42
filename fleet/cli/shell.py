"""fleet shell: a terminal in a role's environment."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from fleet.cli.common import Name, Which
from fleet.errors import BadInput, Failed


def command(
    target: Annotated[str, typer.Argument(metavar="ROLE", help="A role, one process as ROLE.N.RANK, or a host.")],
    which: Which = None,
    name: Name = None,
) -> None:
    """Open a terminal in a role's container and environment."""
    from fleet.api import exec_targets

    with exec_targets(target, which, name) as (_, venues, _):
        if not sys.stdin.isatty():
            raise BadInput(
                "fleet shell needs a terminal", fix=f"In a script, use `fleet exec {target} --once -- COMMAND`."
            )
        try:
            # Without the start-up files, which could undo the launch environment.
            status = next(iter(venues.values())).terminal(r"PS1='(fleet) \u@\h:\w\$ ' exec bash --norc -i")
        except OSError as error:  # the terminal is relayed past sys.stdout
            raise Failed(f"the shell ended: {error.strerror or error}", fix="Check where its output goes.") from None
    raise typer.Exit(status)
