"""The arithmetic of a benchmark. Pure."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

BATCHES = 5
_Z = 1.96  # for 95% confidence
_STUDENT = 2.776  # the same for the mean of five batches


def percentiles_ms(seconds: Sequence[float]) -> dict[str, float | None]:
    if not seconds:
        return dict.fromkeys(("p50", "p90", "p99"))
    cuts = statistics.quantiles(seconds, n=100, method="inclusive") if len(seconds) > 1 else [seconds[0]] * 99
    return {f"p{percent}": round(cuts[percent - 1] * 1000, 2) for percent in (50, 90, 99)}


def wilson(met: int, count: int) -> tuple[float, float]:
    """The 95% interval of a proportion. Unlike the plain one, it holds for few requests and near 100%."""
    if not count:
        return 0, 1
    centre = (met + _Z**2 / 2) / (count + _Z**2)
    half = _Z / (count + _Z**2) * math.sqrt(met * (count - met) / count + _Z**2 / 4)
    return max(0, centre - half), min(1, centre + half)


def requests_to_show(attainment: float) -> int:
    """How many requests, none of which misses, it takes for the interval to lie above `attainment`."""
    return math.ceil(_Z**2 * attainment / (1 - attainment))


def noise_of(batches: Sequence[float]) -> float:
    """Half the width of a figure's 95% interval, from its value in each fifth of a run.

    Requests that overlap are not independent, so their own spread would make it too narrow.
    """
    assert len(batches) == BATCHES
    return _STUDENT * statistics.stdev(batches) / math.sqrt(BATCHES)
