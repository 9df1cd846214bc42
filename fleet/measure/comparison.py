"""Two runs side by side: their settings, their speed against the noise, and their answers. Pure."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from fleet.measure.answers import distance
from fleet.measure.results import Point, Run

LEAST_NOISE = 0.02  # a run can be very steady in itself, and still differ from the next by this much
LEAST_GAP = 0.005  # of logprobs
TIMES_ITS_OWN = 3
_LOAD_KEYS = ("concurrency", "rate", "seconds", "slo")  # these choose the points, and do not change what a point means


@dataclass(frozen=True)
class SpeedChange:
    load: str
    figure: str
    before: float
    after: float
    noise: float | None  # in the figure's unit. None if there were too few requests to tell
    verdict: Literal["better", "worse", "within noise", "too few requests"]


@dataclass(frozen=True)
class Comparison:
    runs: list[str]
    simulated: bool
    warnings: list[str]
    settings: dict[str, list[str | None]]  # each that differs, with its two values
    speed: list[SpeedChange]
    answers_moved: bool | None  # None if a run has no answers
    answers: str  # the figures behind that


def compare(before: Run, after: Run) -> Comparison:
    work = _differing(_work(before), _work(after))
    obstacles = [f"Run {run.run} is not valid: {run.problems[0]}" for run in (before, after) if not run.valid]
    if before.simulated != after.simulated:
        obstacles.append("Only one of the runs is simulated.")
    if before.part != after.part:
        obstacles.append(f"One run measured {before.part}, and the other {after.part}.")
    speed = [] if obstacles else _speed(before, after)
    warnings = [*obstacles, "So their speed is not compared."] if obstacles else []
    if work and speed:
        warnings.append("The workloads differ, which changes the speed by itself.")
    if not (speed or obstacles):
        warnings.append("The runs have no load in common, so their speed is not compared.")
    return Comparison(
        [before.run, after.run],
        before.simulated or after.simulated,
        warnings,
        _differing(before.settings, after.settings) | work,
        speed,
        *_answers(before, after),
    )


def _work(run: Run) -> dict[str, str]:
    return {f"workload {key}": str(value) for key, value in run.workload.items() if key not in _LOAD_KEYS and value}


def _differing(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, list[str | None]]:
    return {key: [before.get(key), after.get(key)] for key in {**before, **after} if before.get(key) != after.get(key)}


def _speed(before: Run, after: Run) -> list[SpeedChange]:
    theirs = {point.load: point for point in after.points}
    pairs = {point.load: (point, theirs[point.load]) for point in before.points if point.load in theirs}
    slo = before.workload.get("slo")
    if slo and slo == after.workload.get("slo") and before.best and after.best:
        pairs["each one's best"] = (before.best, after.best)
    changes = (_change(load, figure, *pair) for load, pair in pairs.items() for figure in _figures(pair[0]))
    return [change for change in changes if change]


def _figures(point: Point) -> dict[str, float | None]:
    return {
        "output_tokens_per_s": point.output_tokens_per_s,
        "ttft_ms": point.ttft_ms["p50"],
        "tpot_ms": point.tpot_ms["p50"],
    }


def _change(load: str, figure: str, before: Point, after: Point) -> SpeedChange | None:
    old, new = _figures(before)[figure], _figures(after)[figure]
    if not old or new is None:
        return None
    if figure not in before.noise or figure not in after.noise:
        return SpeedChange(load, figure, old, new, None, "too few requests")
    noise = round(max(math.hypot(before.noise[figure], after.noise[figure]), LEAST_NOISE * old), 2)
    if abs(new - old) <= noise:
        return SpeedChange(load, figure, old, new, noise, "within noise")
    is_better = new > old if figure == "output_tokens_per_s" else new < old
    return SpeedChange(load, figure, old, new, noise, "better" if is_better else "worse")


def _answers(before: Run, after: Run) -> tuple[bool | None, str]:
    own = [found for run in (before, after) if run.answers and (found := distance(*run.answers))]
    alone_and_batched = [distance(*pair) for pair in zip(before.answers, after.answers, strict=False)]
    between = max(filter(None, alone_and_batched), key=lambda found: (found.diverged, found.gap), default=None)
    if between is None or len(own) < 2:
        return None, "one of the runs has no answers with logprobs"
    # The steadier run sets the limit. Otherwise a run that gives garbage under load would excuse itself.
    own_gap, own_diverged = min(found.gap for found in own), min(found.diverged for found in own)
    moved = between.gap > max(TIMES_ITS_OWN * own_gap, LEAST_GAP) or between.diverged > own_diverged
    return moved, (
        f"their logprobs differ by {between.gap:.4f} on average, and from themselves by {own[0].gap:.4f} and "
        f"{own[1].gap:.4f}. {between.diverged} of {between.prompts} answers take a token that the other finds unlikely"
    )
