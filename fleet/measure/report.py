"""A run as one HTML page, which needs no network and no script."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fleet.assets import shipped
from fleet.errors import BadInput, Failed
from fleet.inventory import Slo
from fleet.inventory.fields import latency_seconds
from fleet.measure.results import Point, Run
from fleet.measure.sweep.state import Sweep

TICKS = 4


@dataclass(frozen=True)
class Chart:
    """Latency against throughput."""

    title: str
    lines: dict[str, list[tuple[Point, float]]]  # by percentile: each point with its milliseconds
    limit: float | None
    x_ticks: list[float]
    y_ticks: list[float]


def require_writable(path: str | Path | None) -> None:
    """Before the load, so that a typing mistake does not show only after it."""
    if path is None:
        return
    file = Path(path).expanduser()
    if file.is_dir() or not file.parent.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise BadInput(f"--report {path}: cannot be written", fix="Name a file in a folder that you can write.")


def write_report(path: str | Path | None, run: Run, sweep: Sweep | None = None) -> None:
    if path is None:
        return
    slo = Slo.model_validate(run.workload["slo"]) if run.workload.get("slo") else None
    charts = [
        _chart("Time to first token", run.points, lambda point: point.ttft_ms, slo.ttft if slo else None),
        _chart("Time per output token", run.points, lambda point: point.tpot_ms, slo.tpot if slo else None),
    ]
    environment = Environment(loader=FileSystemLoader(shipped("templates")), autoescape=True, undefined=StrictUndefined)
    when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(run.time))
    page = environment.get_template("report.html.j2").render(
        run=run, sweep=sweep, slo=slo, when=when, charts=[chart for chart in charts if chart and run.valid]
    )
    try:
        Path(path).expanduser().write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise Failed(f"{path}: {error.strerror}", fix=f"The run itself is stored as number {run.run}.") from None


def _chart(
    title: str, points: Sequence[Point], figures: Callable[[Point], dict[str, float | None]], limit: str | None
) -> Chart | None:
    lines = {name: [(point, ms) for point in points if (ms := figures(point)[name])] for name in ("p50", "p90")}
    if not lines["p90"]:
        return None
    limit_ms = latency_seconds(limit) * 1000 if limit else None
    highest = max(ms for _, ms in lines["p90"])
    shown_limit = limit_ms if limit_ms and limit_ms < 5 * highest else None  # or it would press the lines flat
    x_ticks = _ticks(max(point.output_tokens_per_s for point in points))
    return Chart(title, lines, shown_limit, x_ticks, _ticks(max(highest, shown_limit or 0)))


def _ticks(highest: float) -> list[float]:
    """Round numbers from 0 to just past `highest`."""
    rough = max(highest, 0.001) / TICKS
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= rough)
    return [step * number for number in range(math.floor(highest / step) + 2)]
