"""fleet compare: two stored runs side by side, or the list of them."""

from __future__ import annotations

import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import fleet
from fleet import BadInput
from fleet.cli.common import Json, Name, Which, console, print_json, table, warn
from fleet.cli.measuring import SIMULATED, as_document, number
from fleet.text import plain

if TYPE_CHECKING:
    from rich.text import Text

_FIGURES = {"output_tokens_per_s": "tokens/s", "ttft_ms": "TTFT p50", "tpot_ms": "TPOT p50"}
_STYLES = {"better": "green", "worse": "red"}


def command(
    runs: Annotated[list[str] | None, typer.Argument(metavar="[RUN RUN]")] = None,
    which: Which = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Compare two runs in settings, speed and answers. Alone, it lists the runs."""
    if not runs:
        if which:
            with fleet.find(which, name=name, on_event=warn) as deployment:
                name = deployment.name
        _list([run for run in fleet.runs() if name in (None, run.name)], as_json)
        return
    if len(runs) != 2:
        raise BadInput(f"compare takes two runs, not {len(runs)}", fix="`fleet compare` alone lists them.")
    comparison = fleet.compare(*runs)
    if as_json:
        print_json(asdict(comparison))
    else:
        _draw(comparison)


def _list(runs: list[fleet.Run], as_json: bool) -> None:
    if as_json:
        print_json({"runs": [as_document(run) for run in runs]})
    elif runs:
        rows = [[run.run, _when(run), run.name, str(run.revision or ""), _outcome(run)] for run in runs]
        console().print(table(["RUN", "TIME", "DEPLOYMENT", "REV", "RESULT"], rows), soft_wrap=False)
    else:
        console().print("No run is stored. `fleet bench` makes one.")


def _when(run: fleet.Run) -> str:
    return time.strftime("%m-%d %H:%M", time.localtime(run.time))


def _outcome(run: fleet.Run) -> str:
    if run.best and run.part != "service":
        outcome = f"{run.best.requests_per_s:.2f} requests/s on {run.part} alone"
    elif run.best:
        outcome = f"{run.best.output_tokens_per_s:.1f} tokens/s at {run.best.load}"
    else:
        outcome = "missed the SLO" if run.valid else "not valid"
    return f"{outcome} (simulated)" if run.simulated else outcome


def _draw(comparison: fleet.Comparison) -> None:
    out, (before, after) = console(), comparison.runs
    out.print(f"Settings, from run {before} to run {after}", style="bold")
    for key, (old, new) in comparison.settings.items():
        out.print(plain(f"  {key}: {old or '(none)'} → {new or '(none)'}"))
    if not comparison.settings:
        out.print("  the same")

    out.print("\nSpeed", style="bold")
    if comparison.speed:
        headers = ["LOAD", "FIGURE", f"RUN {before}", f"RUN {after}", "CHANGE", "NOISE", ""]
        out.print(table(headers, [_row(change) for change in comparison.speed]), soft_wrap=False)
    for warning in comparison.warnings:
        out.print(f"! {plain(warning)}", style="yellow")

    out.print("\nAnswers", style="bold")
    verdict = {True: "They moved", False: "They are alike", None: "They cannot be compared"}[comparison.answers_moved]
    out.print(f"  {verdict}: {comparison.answers}.", style="red" if comparison.answers_moved else None)
    if comparison.simulated:
        out.print(f"\n{SIMULATED}", style="yellow")


def _row(change: fleet.SpeedChange) -> list[str | Text]:
    from rich.text import Text

    noise = "" if change.noise is None else f"±{change.noise / change.before:.0%}"
    figures = [number(change.before), number(change.after), f"{change.after / change.before - 1:+.1%}", noise]
    return [change.load, _FIGURES[change.figure], *figures, Text(change.verdict, _STYLES.get(change.verdict, "dim"))]
