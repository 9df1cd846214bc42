"""Measures one load after another, and meanwhile watches the engines' metrics and logs."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field, replace

from fleet.events import Event, Listener
from fleet.inventory import Slo
from fleet.lifecycle.client import Client
from fleet.lifecycle.proof import TransferFailed, witness_of
from fleet.lifecycle.readings import Readings, servers_of, take_readings
from fleet.measure import validity
from fleet.measure.activity import activities, bottleneck
from fleet.measure.calibration import Calibration
from fleet.measure.load import Progress
from fleet.measure.results import Point
from fleet.measure.search import Search
from fleet.measure.window import Level, Window, point_of
from fleet.remote.measure.prompts import canary_at
from fleet.remote.measure.types import Prompts

READINGS = 20  # in a window, at most one every tick
CHUNKS_A_WORKER = 5000  # a second, as a first guess. More workers start if these are too busy
MOST_WORKERS = 32


class _Invalid(Exception):
    """More load would tell nothing."""


@dataclass
class Meter:
    client: Client
    calibration: Calibration
    seconds: float
    slo: Slo | None
    prefix: float | None  # the part of a prompt that may come from a cache. None if that is not known
    emit: Listener
    title: str = ""  # comes before the load in events
    measured: list[tuple[Level, Point]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def search(self, search: Search) -> None:
        while not self.problems and (level := search.next_level(self.measured)):
            self.measure(level)

    def measure(self, level: Level) -> None:
        """If the client was the limit and the host has more cores, it measures again with more processes."""
        most = min(self.calibration.client.cores(), MOST_WORKERS, level.concurrency or MOST_WORKERS)
        workers = min(most, self._workers_for(level))
        point, limit = self._once(level, workers)
        while limit and workers < most and not self.problems:
            workers = min(most, 2 * workers)
            point, limit = self._once(level, workers)
        if limit:
            self.warnings.append(f"At {level} the client was a limit, so the service may be faster: {limit}.")
        self.measured.append((level, point))
        state, text = ("ignored", "not valid") if self.problems else ("ok", _summary(point))
        self.emit(Event("result", f"{self.title}{level}", text, state=state))

    def _workers_for(self, level: Level) -> int:
        if level.rate:
            chunks = level.rate * self.calibration.prompts["output_len"]
        else:
            chunks = (level.concurrency or 0) / max(self.calibration.seconds_a_token, 0.005)
        return math.ceil(chunks / CHUNKS_A_WORKER)

    def _once(self, level: Level, workers: int) -> tuple[Point, str]:
        """The point, and why the client was a limit, if it was."""
        self.emit(Event("task", f"measuring {self.title}{level}"))
        progress, servers, witness = Progress(level), servers_of(self.client), witness_of(self.client)
        before = take_readings(self.client, servers)
        in_window: list[Readings] = []
        next_reading = 0.0

        def each_tick() -> None:
            nonlocal next_reading
            was_closed = progress.is_closed
            progress.advance(workers, self.seconds, self.slo)
            self.emit(self._progress_event(progress))
            if validity.request_problems(progress.results):
                raise _Invalid
            if time.monotonic() >= next_reading:
                witness.read_last_lines()
                if progress.window and not was_closed:
                    in_window.append(take_readings(self.client, servers))
                next_reading = time.monotonic() + min(self.seconds / READINGS, 2)

        prompts = self.calibration.fresh_prompts()
        try:
            self.calibration.client.run(prompts, progress, workers, each_tick)
            witness.read_last_lines()
        except _Invalid:
            pass
        except TransferFailed as error:
            self.problems.append(f"{error.message}: {error.evidence}")
        if not self.problems and self._canary_missed_by_chance(prompts, progress):
            return self._once(level, workers)
        self.problems += validity.request_problems(progress.results)
        if not self.problems:
            self._judge_counters(before, take_readings(self.client, servers), progress)
        point = point_of(progress.window or Window(level, 0, 0), progress.results, self.slo)
        if self.problems:
            return point, ""
        where, evidence = bottleneck(activities(in_window or [before]))
        return replace(point, bottleneck=where, evidence=evidence), progress.client_limit

    def _canary_missed_by_chance(self, prompts: Prompts, progress: Progress) -> bool:
        """If so, that canary is not used again."""
        results = progress.results
        missed = next((one for one in results if one["wrong_answer"] is not None and one["purpose"] == "canary"), None)
        if missed is None or any(result["problem"] and not result["shed"] for result in results):
            return False
        which = canary_at(prompts, missed["number"])
        if which is None or not self.calibration.is_models_own_mistake(prompts, missed["number"], which):
            return False
        self.warnings.append("The model also misses one canary prompt when it is idle, so that one was dropped.")
        self.calibration = self.calibration.without_canary(which)
        return True

    def _judge_counters(self, before: Readings, after: Readings, progress: Progress) -> None:
        others = validity.other_client_warnings(before, after, progress.results)
        self.warnings += others
        if self.prefix is not None and not others:  # their hits cannot be told from ours
            share = validity.cache_share(before, after)
            lengths = (result["prompt_tokens"] for result in progress.results)
            self.problems += validity.cache_problems(share, self.prefix, max(lengths, default=0) or 1)
            self.warnings += validity.cache_warnings(share, self.prefix)

    def _progress_event(self, progress: Progress) -> Event:
        subject, window = f"{self.title}{progress.level}", progress.window
        if window is None:
            return Event("progress", subject, "warming up")
        count, fraction = len(window.measured(list(progress.results))), (window.end - window.start) / self.seconds
        if progress.is_closed:
            return Event("progress", subject, f"{count} requests; the last ones are ending")
        if fraction >= 1:
            return Event("progress", subject, f"{count} requests; it needs more to be sure")
        return Event("progress", subject, f"{count} requests", fraction=fraction)


def _summary(point: Point) -> str:
    met = "" if point.attainment is None else f", {point.attainment:.0%} of {point.requests} requests met the SLO"
    return f"{point.output_tokens_per_s:.1f} tokens/s{met}"
