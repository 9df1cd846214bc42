"""Runs load from the endpoint's own host, in as many processes as it takes."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from fleet.inventory import Slo
from fleet.measure.window import Level, Window
from fleet.remote.containers import Location
from fleet.remote.measure import worker
from fleet.remote.measure.types import Load, Prompts, Report, Result, Target
from fleet.ssh import Link
from fleet.ssh.inner import InnerLink, Interpreter, python_arguments
from fleet.ssh.threads import in_background
from fleet.text import masked

TICK_SECONDS = 0.2
ABORT_SECONDS = 5
BUSY = 0.8  # of a core
LATE_SECONDS = 0.01


class _Aborted(Exception):
    """Ends a worker at once, with its requests."""


@dataclass
class Progress:
    """A load so far. The workers' threads add to it, and only the caller's thread decides."""

    level: Level
    results: list[Result] = field(default_factory=list)
    reports: dict[int, Report] = field(default_factory=dict)  # each worker's latest
    strain: list[tuple[float, float]] = field(default_factory=list)  # `busy` and `lag` of each report in the window
    window: Window | None = None  # None during the warm-up
    is_closed: bool = False  # the window has its end
    goes_on: bool = True
    is_aborted: bool = False

    def hear(self, number: int, report: Report) -> bool:
        if self.is_aborted:
            raise _Aborted
        self.results += report["results"]
        self.reports[number] = report
        if self.window and not self.is_closed:
            self.strain.append((report["busy"], report["lag"]))
        return self.goes_on

    def advance(self, workers: int, seconds: float, slo: Slo | None) -> None:
        reports = list(self.reports.values())
        if len(reports) < workers or any(report["warming_up"] for report in reports):
            return
        now = min(report["now"] for report in reports)
        if not self.is_closed:
            self.window = Window(self.level, self.window.start if self.window else now, now)
            self.is_closed = self.window.has_enough(list(self.results), seconds, slo)
        if self.window and self.is_closed:
            oldest = min(report["oldest"] or report["now"] for report in reports)
            self.goes_on = self.level.concurrency is None and oldest <= self.window.end

    @property
    def client_limit(self) -> str:
        """What shows that the client could not keep up. Empty if it could."""
        busy = sum(busy for busy, _ in self.strain) / (len(self.strain) or 1)
        lag = sum(lag for _, lag in self.strain) / (len(self.strain) or 1)
        if busy > BUSY:
            return f"each of its processes used {busy:.0%} of a core"
        return f"it saw tokens {lag * 1000:.0f} ms late on average" if lag > LATE_SECONDS else ""


@dataclass(frozen=True)
class LoadClient:
    link: Link
    target: Target

    def cores(self) -> int:
        return self.link.call(worker.cores)

    def ask(self, prompts: Prompts, number: int = 0, canary: int | None = None, salt: str = "") -> Result:
        """One request, with the service otherwise idle."""
        with self._process() as process:
            result = process.call(
                worker.ask_once, target=self.target, prompts=prompts, number=number, which_canary=canary, salt=salt
            )
        return {**result, "problem": masked(result["problem"], [self.target["key"]])}

    def run(self, prompts: Prompts, progress: Progress, workers: int, each_tick: Callable[[], None]) -> None:
        """Returns when all requests have ended. If `each_tick` raises, or on Ctrl-C, the workers are ended first."""
        running = [in_background(partial(self._work, prompts, progress, number, workers)) for number in range(workers)]
        try:
            while True:
                done, left = wait(running, TICK_SECONDS)
                for future in done:
                    future.result()
                if not left:
                    return
                each_tick()
        finally:
            progress.is_aborted = True
            wait(running, ABORT_SECONDS)

    def _work(self, prompts: Prompts, progress: Progress, number: int, workers: int) -> None:
        load = Load(worker=number, workers=workers, concurrency=progress.level.concurrency, rate=progress.level.rate)
        with self._process(partial(progress.hear, number)) as process:
            process.call(worker.run, target=self.target, prompts=prompts, load=load)

    @contextmanager
    def _process(self, on_report: Callable[[Report], object] = bool) -> Iterator[InnerLink]:
        script = "exec " + shlex.join([self.link.executable, "-I", *python_arguments()])
        with self.link.inside(Interpreter(Location(), script), on_note=on_report) as process:
            yield process
