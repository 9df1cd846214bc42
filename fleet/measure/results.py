"""What a benchmark found. These are stored, so a field may be added with a default, and never changed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Part = Literal["service", "prefill", "decode"]
# For each prompt, for each token of its answer: the likeliest tokens with their logprobs, the chosen one first.
Answers = list[list[dict[str, float]]]


@dataclass(frozen=True)
class Point:
    """The service under one load."""

    concurrency: int  # in an open loop, the mean number of requests in flight
    rate: float | None  # requests a second, as asked for
    requests: int
    failed: int
    seconds: float
    input_tokens: float  # the mean of a request, as the server counted
    output_tokens: float
    requests_per_s: float
    output_tokens_per_s: float
    ttft_ms: dict[str, float | None]  # p50, p90 and p99
    tpot_ms: dict[str, float | None]
    noise: dict[str, float]  # of the figures that `compare` shows: half the width of a 95% interval
    attainment: float | None = None  # the part of the requests that met the SLO
    attainment_at_least: float | None = None  # with 95% confidence
    meets_slo: bool | None = None  # only if that lower bound is high enough
    bottleneck: str | None = None  # a kind of role, or one rank
    evidence: str = ""  # what the engines' metrics showed
    open_loop: bool = False

    @property
    def load(self) -> str:
        return load_in_words(None if self.open_loop else self.concurrency, self.rate)


def load_in_words(concurrency: int | None, rate: float | None) -> str:
    clients = [f"concurrency {concurrency}"] if concurrency else []
    return ", ".join([*clients, f"{rate:g} requests/s"] if rate else clients)


@dataclass(frozen=True)
class Run:
    run: str
    name: str  # of the deployment
    time: float
    simulated: bool
    part: Part  # a sweep also measures prefill and decode apart
    workload: dict[str, object]
    problems: list[str]  # why it is not valid
    warnings: list[str]
    points: list[Point]
    best: Point | None  # the highest load that meets the SLO. Without one, the highest throughput
    revision: int | None
    images: list[str]
    commits: dict[str, str]
    settings: dict[str, str] = field(repr=False)
    answers: list[Answers] = field(repr=False)  # asked one at a time, and then all at once

    @property
    def valid(self) -> bool:
        return not self.problems
