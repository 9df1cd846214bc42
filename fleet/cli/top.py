"""fleet top: the live load of each rank."""

from __future__ import annotations

import statistics
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import fleet
from fleet.cli.common import Json, Name, Which, console, print_json, warn
from fleet.cli.measuring import SIMULATED, number
from fleet.text import plain

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

_BARS = "▁▂▃▄▅▆▇█"
_TREND = 8
_HEADERS = ("RANK", "RUN", "WAIT", "TOK/S", "TREND", "TTFT", "TPOT", "KV", "CHIP", "MEM")
_WIDTHS = (4, 4, 6, _TREND, 6, 5, 4, 4, 4)


def command(
    which: Which = None,
    name: Name = None,
    once: Annotated[bool, typer.Option("--once", help="Print one table and exit. --json does so too.")] = False,
    as_json: Json = False,
) -> None:
    """Show each rank's requests, speed, KV use and chips, live."""
    with fleet.find(which, name=name, on_event=warn) as deployment:
        refreshes, screen = deployment.top(), Screen(deployment.name)
        if as_json:
            print_json({"name": deployment.name, "ranks": [asdict(rank) for rank in next(refreshes)]})
        elif once:
            console().print(screen.draw(next(refreshes), console().width, height=None))
        else:
            _keep_drawing(screen, refreshes)


def _keep_drawing(screen: Screen, refreshes: Iterator[list[fleet.RankLoad]]) -> None:
    from rich.live import Live

    out = console()
    with Live(console=out, auto_refresh=False) as live:
        for ranks in refreshes:
            if out.is_terminal:
                live.update(screen.draw(ranks, out.width, out.height - 1), refresh=True)
            else:
                out.print(screen.draw(ranks, out.width, height=None), "")


class Screen:
    """It remembers each row's recent speed."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._speeds: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_TREND))

    def draw(self, ranks: list[fleet.RankLoad], width: int, height: int | None) -> RenderableType:
        """If the ranks do not fit the height, a role shows a bar for each, and rows only for those that stand out."""
        from rich.console import Group
        from rich.text import Text

        label_width = min(max((len(rank.rank) + 2 for rank in ranks), default=0) + 4, max(width - 55, 12))
        roles = {rank.role: [other for other in ranks if other.role == rank.role] for rank in ranks}
        rows = {rank.rank: self._row(rank, label_width) for rank in ranks}
        totals = {role: self._row(_total(role, own), label_width, "bold") for role, own in roles.items()}
        notes = [Text(plain(f"! {rank.rank} on {rank.host} lags: {rank.lags}"), "red") for rank in ranks if rank.lags]
        top = [Text.assemble((self._name, "bold"), ("  times are means, in ms", "dim"))]
        top += [Text(SIMULATED, "yellow")] if any(rank.simulated for rank in ranks) else []
        top.append(Text(_columns(_HEADERS, label_width), "dim"))

        lines = list(top)
        is_tight = height is not None and len(top) + len(roles) + len(rows) + len(notes) > height
        for role, own in roles.items():
            lines += [totals[role]] if len(own) > 1 else []
            lines += _strip(own, width) if is_tight and len(own) > 1 else []
            lines += [rows[one.rank] for one in own if one.lags or one.problem or len(own) == 1 or not is_tight]
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        return Group(*[*lines, *notes][:height])

    def _row(self, rank: fleet.RankLoad, label_width: int, style: str = "") -> Text:
        from rich.text import Text

        speeds = self._speeds[rank.rank]
        speeds.append(rank.tokens_per_s or 0)
        label = rank.rank if style else f"{'!' if rank.lags or rank.problem else ' '} {rank.rank}"
        if rank.problem:
            return Text(f"{label:{label_width}} {rank.problem}", "yellow")
        counts = ("-" if count is None else str(count) for count in (rank.running, rank.waiting))
        parts = ("-" if part is None else f"{part:.0%}" for part in (rank.kv, rank.chip_load, rank.chip_memory))
        times = number(rank.ttft_ms), number(rank.tpot_ms)
        cells = [label, *counts, number(rank.tokens_per_s), _bars(speeds, max(speeds)), *times, *parts]
        return Text(_columns(cells, label_width), "bold red" if rank.lags else style)


def _columns(cells: Sequence[str], label_width: int) -> str:
    label, *others = cells
    shown = label if len(label) <= label_width else "…" + label[1 - label_width :]
    return " ".join([shown.ljust(label_width), *map(str.rjust, others, _WIDTHS)])


def _bars(values: Iterable[float], highest: float) -> str:
    return "".join(_BARS[round((len(_BARS) - 1) * value / highest)] if highest else _BARS[0] for value in values)


def _strip(ranks: list[fleet.RankLoad], width: int) -> list[Text]:
    """One character for each rank: its speed beside the fastest, or a mark if it stands out."""
    from rich.text import Text

    fastest = max(rank.tokens_per_s or 0 for rank in ranks)
    marks = [
        ("!", "bold red") if rank.lags or rank.problem else (_bars([rank.tokens_per_s or 0], fastest), "cyan")
        for rank in ranks
    ]
    room = max(width - 2, 8)
    return [Text.assemble("  ", *marks[start : start + room]) for start in range(0, len(marks), room)]


def _total(role: str, ranks: list[fleet.RankLoad]) -> fleet.RankLoad:
    """Roles are never added together, since prefill and decode both count each request."""

    def known(name: str) -> list[float]:
        return [value for rank in ranks if (value := getattr(rank, name)) is not None]

    def mean(name: str) -> float | None:
        return statistics.fmean(known(name)) if known(name) else None

    return fleet.RankLoad(
        f"{role} ×{len(ranks)}",
        role,
        host="",
        simulated=False,
        running=round(sum(known("running"))) if known("running") else None,
        waiting=round(sum(known("waiting"))) if known("waiting") else None,
        tokens_per_s=sum(known("tokens_per_s")) if known("tokens_per_s") else None,
        ttft_ms=mean("ttft_ms"),
        tpot_ms=mean("tpot_ms"),
        kv=mean("kv"),
        chip_load=mean("chip_load"),
        chip_memory=mean("chip_memory"),
    )
