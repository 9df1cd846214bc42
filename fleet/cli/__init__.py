"""The command line. Each verb is a module with a `command` function: parse, call the API, draw."""

from __future__ import annotations

import atexit
import gc
import importlib
import logging
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from fleet.cli import output
from fleet.cli.common import LoggedWarnings, report
from fleet.errors import BadInput, FleetError, needing_unix

GROUPS = {
    "Launch, change and stop": ("up", "restart", "rollback", "watch", "down"),
    "See what runs": ("status", "logs", "ask", "tunnel", "diagnose", "show", "history", "ls"),
    "Measure": ("bench", "sweep", "compare", "top", "profile"),
    "Look before you launch": ("check", "plan", "render"),
    "Write an inventory": ("init", "import", "schema"),
    "Work on the hosts": ("exec", "shell", "cp", "run"),
}
VERBS = [verb for verbs in GROUPS.values() for verb in verbs]
_MODULES = {"exec": "exec_", "import": "import_"}


class _Grouped(TyperGroup):
    """Lists the verbs by job."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, VERBS))
        for title, verbs in GROUPS.items():
            summaries = [
                (verb.ljust(width), (self.commands[verb].help or "").partition(". ")[0].rstrip(".")) for verb in verbs
            ]
            with formatter.section(title):
                formatter.write_dl(summaries)


def build(verbs: list[str]) -> typer.Typer:
    app = typer.Typer(
        cls=_Grouped,
        help="Take bare NPU hosts to an answering LLM service over SSH. Start with: fleet init",
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(lambda: None)
    for verb in verbs:
        app.command(verb)(importlib.import_module(f"fleet.cli.{_MODULES.get(verb, verb)}").command)
    return app


def main() -> None:
    gc.set_threshold(100_000)  # start-up makes many objects and little garbage
    atexit.register(gc.freeze)  # otherwise the collector goes through them all again at exit
    words = sys.argv[1:] or ["--help"]
    output.guard(stop_when_lost=words[0] in ("logs", "top", "tunnel"))  # they change nothing, and might never stop
    logging.getLogger("fleet").addHandler(LoggedWarnings())
    try:
        with needing_unix():
            status = _run(words)
    except output.Lost:
        status = 0
    except FleetError as error:
        report(error)
        status = error.exit_code
    except KeyboardInterrupt:
        status = 130
    if failure := output.finish():
        report(failure)
        status = status or failure.exit_code
    sys.exit(status)


def _run(words: list[str]) -> int:
    known = words[0] in VERBS
    try:
        return int(build(words[:1] if known else VERBS)(words, prog_name="fleet", standalone_mode=False) or 0)
    except typer.Abort:
        return 130
    except typer.TyperException as error:
        raise BadInput(error.format_message(), fix=f"See `fleet {words[0] + ' ' if known else ''}--help`.") from None
