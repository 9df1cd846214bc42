"""Which requests of a load are measured, when there are enough, and what they come to. Pure.

The window opens when the warm-up is over. The load stays the same for as long as any measured request runs.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleet.inventory import Slo
from fleet.inventory.fields import latency_seconds
from fleet.measure.results import Point, load_in_words
from fleet.measure.statistics import BATCHES, noise_of, percentiles_ms, requests_to_show, wilson
from fleet.remote.measure.types import Result

FEWEST_REQUESTS = 4
PATIENCE = 5  # how many times the fewest requests to wait for, while an SLO is neither shown nor ruled out


@dataclass(frozen=True)
class Level:
    """One load to measure."""

    concurrency: int | None  # None makes an open loop
    rate: float | None = None
    decides: bool = True  # it runs on until the SLO is shown or ruled out. A search does that only at its end

    def __str__(self) -> str:
        return load_in_words(self.concurrency, self.rate)


@dataclass(frozen=True)
class Window:
    level: Level
    start: float
    end: float

    def measured(self, results: Sequence[Result]) -> list[Result]:
        """An open loop goes by when a request was sent. Otherwise a growing queue would hide its slowest requests."""
        candidates = [result for result in results if result["purpose"] != "warm-up"]
        if self.level.concurrency is None:
            return [result for result in candidates if self.start <= result["sent"] <= self.end]
        # The warm-ups all come at once, so whatever was sent before they had begun to answer has queued behind them.
        warm_ups = (result for result in results if result["purpose"] == "warm-up" and result["marks"])
        settled = max((result["marks"][0][0] for result in warm_ups), default=0)
        return [one for one in candidates if one["sent"] >= settled and self.start <= one["ended"] <= self.end]

    def has_enough(self, results: Sequence[Result], seconds: float, slo: Slo | None) -> bool:
        if self.end - self.start < seconds:
            return False
        measured = self.measured(results)
        if len(measured) < max(FEWEST_REQUESTS, (self.level.concurrency or 0) / 2):
            return False
        if not (slo and self.level.decides) or len(measured) >= PATIENCE * requests_to_show(slo.attainment):
            return True
        lowest, highest = wilson(sum(meets(result, slo) for result in measured), len(measured))
        return lowest >= slo.attainment or highest < slo.attainment


def ttft(result: Result) -> float:
    return result["marks"][0][0] - result["sent"]


def tpot(result: Result) -> float | None:
    if result["tokens"] < 2:
        return None
    return (result["marks"][-1][0] - result["marks"][0][0]) / (result["tokens"] - 1)


def meets(result: Result, slo: Slo) -> bool:
    if result["problem"]:
        return False
    limits = ((ttft(result), slo.ttft), (tpot(result) or 0, slo.tpot))
    return all(seconds <= latency_seconds(limit) for seconds, limit in limits if limit)


def tokens_by(result: Result, time: float) -> float:
    """How many of its tokens had arrived by then."""
    marks = result["marks"]
    if time < marks[0][0]:
        return 0
    for (before, chunks_before), (after, chunks_after) in itertools.pairwise(marks):
        if time < after:
            chunks = chunks_before + (chunks_after - chunks_before) * (time - before) / (after - before)
            return result["tokens"] * chunks / marks[-1][1]
    return result["tokens"]


def point_of(window: Window, results: Sequence[Result], slo: Slo | None) -> Point:
    """`results` are all requests of the load, those outside the window too."""
    measured = window.measured(results)
    good = [result for result in measured if not result["problem"]]
    failed = [result for result in results if result["problem"]]
    throughput, output_tokens = _throughput(window, results), _mean([result["tokens"] for result in good])
    point = Point(
        concurrency=window.level.concurrency or round(_in_flight(window, results)),
        rate=window.level.rate,
        open_loop=window.level.concurrency is None,
        requests=len(good) + len(failed),
        failed=len(failed),
        seconds=round(window.end - window.start, 2),
        input_tokens=round(_mean([result["prompt_tokens"] for result in good]), 1),
        output_tokens=round(output_tokens, 1),
        requests_per_s=round(throughput / output_tokens, 4) if good else 0,
        output_tokens_per_s=round(throughput, 2),
        ttft_ms=percentiles_ms(_ttfts(good)),
        tpot_ms=percentiles_ms(_tpots(good)),
        noise=_noise(window, results, good),
    )
    if slo is None:
        return point
    met = sum(meets(result, slo) for result in measured)
    at_least, _ = wilson(met, len(measured))
    attainment = round(met / len(measured), 4) if measured else 0
    return replace(
        point, attainment=attainment, attainment_at_least=round(at_least, 4), meets_slo=at_least >= slo.attainment
    )


def _throughput(window: Window, results: Sequence[Result]) -> float:
    """Every token that arrived in the window counts, if its request went on to end properly."""
    good = (result for result in results if not result["problem"])
    tokens = sum(tokens_by(result, window.end) - tokens_by(result, window.start) for result in good)
    return tokens / (window.end - window.start) if tokens else 0


def _in_flight(window: Window, results: Sequence[Result]) -> float:
    seconds = sum(max(0, min(result["ended"], window.end) - max(result["sent"], window.start)) for result in results)
    return seconds / (window.end - window.start) if seconds else 0


def _noise(window: Window, results: Sequence[Result], good: Sequence[Result]) -> dict[str, float]:
    if len(good) < BATCHES:
        return {}
    step = (window.end - window.start) / BATCHES
    parts = [replace(window, start=window.start + n * step, end=window.start + (n + 1) * step) for n in range(BATCHES)]
    noise = {"output_tokens_per_s": noise_of([_throughput(part, results) for part in parts])}
    in_order = sorted(good, key=lambda result: result["sent"])
    for name, seconds in (("ttft_ms", _ttfts(in_order)), ("tpot_ms", _tpots(in_order))):
        if len(seconds) >= BATCHES:
            edges = itertools.pairwise(n * len(seconds) // BATCHES for n in range(BATCHES + 1))
            noise[name] = 1000 * noise_of([statistics.median(seconds[start:end]) for start, end in edges])
    return {name: round(value, 2) for name, value in noise.items()}


def _ttfts(results: Sequence[Result]) -> list[float]:
    return [ttft(result) for result in results]


def _tpots(results: Sequence[Result]) -> list[float]:
    return [seconds for seconds in map(tpot, results) if seconds is not None]


def _mean(numbers: Sequence[float]) -> float:
    return statistics.fmean(numbers) if numbers else 0
