"""The command line. Each verb is a module with a `command` function: parse, call the API, draw."""

from __future__ import annotations

import importlib
import io
import os
import sys

import typer

from fleet.cli.common import report
from fleet.errors import FleetError

VERBS = {
    "up": "up",
    "status": "status",
    "logs": "logs",
    "ask": "ask",
    "down": "down",
    "restart": "restart",
    "plan": "plan",
    "render": "render",
    "check": "check",
    "diagnose": "diagnose",
    "ls": "ls",
    "show": "show",
    "run": "run",
    "exec": "exec_",
    "shell": "shell",
    "init": "init",
    "import": "import_",
    "schema": "schema",
}


def build(verbs: list[str]) -> typer.Typer:
    app = typer.Typer(
        help="Take bare NPU hosts to an answering LLM service over SSH. Start with: fleet init",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(lambda: None)
    for verb in verbs:
        app.command(verb)(importlib.import_module(f"fleet.cli.{VERBS[verb]}").command)
    return app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a log may hold what the terminal's encoding cannot
    first = sys.argv[1] if len(sys.argv) > 1 else ""
    try:
        build([first] if first in VERBS else list(VERBS))(prog_name="fleet")
    except FleetError as error:
        report(error)
        sys.exit(error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
