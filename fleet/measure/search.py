"""Which load to measure next. Pure.

A search doubles the concurrency until the SLO is missed, and halves the gap. Those are short looks. Only the load that
it ends on runs for as long as confidence takes, and if that one fails, the search goes on below it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fleet.inventory import Slo, Workload
from fleet.inventory.schema import MAX_CONCURRENCY
from fleet.measure.results import Point
from fleet.measure.window import Level

FIRST_CONCURRENCY = 8
RESOLUTION = 0.05  # the search ends when a load that meets the SLO is this close to one that does not
SATURATED = 1.03  # twice the clients brought less than this gain

Measured = Sequence[tuple[Level, Point]]


@dataclass(frozen=True)
class Search:
    slo: Slo | None
    first: int = FIRST_CONCURRENCY
    most: int = MAX_CONCURRENCY
    for_capacity: bool = False  # it needs no confidence, and ends when throughput stops growing

    def next_level(self, measured: Measured) -> Level | None:
        latest = {point.concurrency: (level, point) for level, point in measured}
        if not latest:
            return Level(min(self.first, self.most), decides=False)
        missed = min((load for load, pair in latest.items() if not self.passes(*pair)), default=None)
        met = max((load for load in latest if missed is None or load < missed), default=0)
        if missed is None and met < self.most and not self._is_saturated(measured):
            return Level(min(2 * met, self.most), decides=False)
        if missed is not None and missed - met > max(1, RESOLUTION * met):
            return Level((met + missed) // 2, decides=False)
        is_shown = not met or self.for_capacity or latest[met][1].meets_slo is not False
        return None if is_shown else Level(met)

    def passes(self, level: Level, point: Point) -> bool:
        if self.slo is None:
            return True
        return bool(point.meets_slo) if level.decides else (point.attainment or 0) >= self.slo.attainment

    def _is_saturated(self, measured: Measured) -> bool:
        """More clients then only queue, which no limit but that for TTFT would ever notice."""
        looks = [point for level, point in measured if not level.decides]
        if len(looks) < 2 or (self.slo and self.slo.ttft and not self.for_capacity):
            return False
        before, last = looks[-2:]
        return last.output_tokens_per_s < SATURATED * before.output_tokens_per_s


def given_levels(workload: Workload) -> list[Level]:
    """The loads that a workload names. With both a concurrency and a rate, the rate paces the clients."""
    if not (workload.concurrency or workload.rate):
        return []
    concurrencies: Sequence[int | None] = sorted(set(workload.concurrency)) or [None]
    rates: Sequence[float | None] = sorted(set(workload.rate)) or [None]
    return [Level(concurrency, rate) for concurrency in concurrencies for rate in rates]


def points_of(measured: Measured) -> list[Point]:
    """From the lowest load up. Of a load that was measured twice, the later and longer look counts."""
    latest = {(level.concurrency or 0, level.rate or 0): point for level, point in measured}
    return [latest[load] for load in sorted(latest)]


def best_of(points: Sequence[Point], slo: Slo | None) -> Point | None:
    if slo is None:
        return max(points, key=lambda point: point.output_tokens_per_s, default=None)
    return next((point for point in reversed(points) if point.meets_slo), None)
