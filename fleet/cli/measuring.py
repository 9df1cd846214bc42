"""The flags of a workload, and how a run is drawn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from fleet.cli.common import console, table
from fleet.text import plain

if TYPE_CHECKING:
    from rich.text import Text

    from fleet import Point, Run

SIMULATED = "simulated: no model ran, and these figures say nothing about real hardware"
_PLOT_HEIGHT = 8

InputLen = Annotated[int | None, typer.Option(metavar="TOKENS", help="The length of a prompt. The default is 512.")]
OutputLen = Annotated[int | None, typer.Option(metavar="TOKENS", help="The length of an answer. The default is 128.")]
Prefix = Annotated[float | None, typer.Option(metavar="PART", help="How much of a prompt is shared, from 0 to 1.")]
Dataset = Annotated[str | None, typer.Option(metavar="FILE", help="Your own prompts, as JSONL.")]
Concurrency = Annotated[str | None, typer.Option(metavar="N,N", help="How many clients each keep one request open.")]
Rate = Annotated[str | None, typer.Option(metavar="N,N", help="Requests a second, at random times.")]
Seconds = Annotated[str | None, typer.Option(metavar="TIME", help="The least time for each load. The default is 30.")]
Slo = Annotated[str | None, typer.Option(metavar="LIMITS", help="As ttft=2s,tpot=50ms. Alone, it searches the load.")]
Report = Annotated[str | None, typer.Option(metavar="FILE.html", help="Also write one page that works offline.")]


def as_document(run: Run) -> dict[str, object]:
    return {"valid": run.valid, **{key: value for key, value in asdict(run).items() if key != "answers"}}


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}"


def draw(run: Run) -> None:
    """The figures of a run that is not valid are not shown, since someone would quote them."""
    out = console()
    if run.valid:
        out.print()
        out.print(_table(run), soft_wrap=False)
        out.print(_lengths(run.points[-1]), style="dim")
        _plot("TTFT", run, lambda point: point.ttft_ms["p90"])
        _plot("TPOT", run, lambda point: point.tpot_ms["p90"])
    out.print()
    for warning in run.warnings:
        out.print(f"! {plain(warning)}", style="yellow")
    for problem in run.problems:
        out.print(f"✗ Not valid: {plain(problem)}", style="bold red")
    if run.valid:
        _conclude(run)
    out.print(f"Stored as run {run.run}.", style="dim")


def _table(run: Run) -> object:
    from rich.text import Text

    rows: list[list[str | Text]] = []
    for point in run.points:
        load = f"{point.rate:g}/s ({point.concurrency})" if point.rate else str(point.concurrency)
        requests = f"{point.requests} ({point.failed} failed)" if point.failed else str(point.requests)
        times = (" ".join(map(number, figures.values())) for figures in (point.ttft_ms, point.tpot_ms))
        met = "" if point.attainment is None else f"{point.attainment:.0%}"
        cells = [load, requests, number(point.output_tokens_per_s), *times, met, point.bottleneck or ""]
        rows.append([Text(plain(cell), "bold green" if point == run.best else "") for cell in cells])
    return table(["LOAD", "REQS", "TOK/S", "TTFT p50 90 99", "TPOT p50 90 99", "SLO", "BOTTLENECK"], rows)


def _lengths(point: Point) -> str:
    return f"Times in ms. A request had {point.input_tokens:.0f} tokens in and {point.output_tokens:.0f} out."


def _plot(name: str, run: Run, figure: Callable[[Point], float | None]) -> None:
    import plotille

    curve = [(point.output_tokens_per_s, ms) for point in run.points if (ms := figure(point))]
    if len(curve) < 2:
        return
    throughputs, times = zip(*curve, strict=True)
    plot = plotille.Figure()
    plot.width, plot.height, plot.origin = min(console().width - 30, 70) // 10 * 10, _PLOT_HEIGHT, False
    plot.x_label, plot.y_label = "tokens/s", f"{name} p90"
    plot.x_ticks_fkt = plot.y_ticks_fkt = lambda value, _: number(float(value))
    plot.set_x_limits(0, 1.05 * max(throughputs))
    plot.set_y_limits(0, 1.05 * max(times))
    plot.with_colors = False
    plot.plot(throughputs, times, marker="o")
    console().print(f"\n{plot.show()}")


def _conclude(run: Run) -> None:
    out, best = console(), run.best
    if best:
        out.print(f"{best.output_tokens_per_s:.1f} output tokens/s at {best.load}", style="bold green")
    else:
        out.print("✗ No load was shown to meet the SLO.", style="bold red")
    if best and best.attainment_at_least:
        out.print(f"  With 95% confidence, at least {best.attainment_at_least:.1%} of requests meet the SLO.")
    # What ends the gain shows best at the first load past the best one.
    limit = next(iter(run.points[run.points.index(best) + 1 :] if best else run.points), best)
    if limit and limit.bottleneck:
        out.print(plain(f"  At {limit.load} the bottleneck is {limit.bottleneck}: {limit.evidence}."))
    elif limit:
        out.print(plain(f"  No bottleneck shows at {limit.load}: {limit.evidence}."))
    if run.simulated:
        out.print(f"  {SIMULATED}", style="yellow")
