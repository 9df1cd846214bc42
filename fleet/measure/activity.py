"""What the ranks did between readings, which rank lags, and which role is the bottleneck. Pure."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fleet.lifecycle.readings import Reading, Readings

SLOWER = 1.5  # a rank lags if a token takes it this many times as long as it takes its peers
LONGER_QUEUE = 4  # or if this many more than twice their requests wait for it
QUEUE = 0.1  # a role has a queue if this part of its requests is waiting
FULL_KV = 0.95
ALWAYS = 0.9


@dataclass(frozen=True)
class Activity:
    label: str
    role: str
    kind: str
    running: float
    waiting: float
    busy: float  # the part of the readings in which it had a request
    kv: float | None
    preemptions: float
    tokens_per_s: float | None  # those of prompts on prefill, and of answers elsewhere
    ttft: float | None
    tpot: float | None


def activities(history: Sequence[Readings]) -> list[Activity]:
    """Of the ranks in the first and the last readings. The first gives only the counters' start."""
    labels = [label for label in history[-1] if label in history[0]] if len(history) > 1 else []
    return [_activity([readings[label] for readings in history if label in readings]) for label in labels]


def _activity(readings: list[Reading]) -> Activity:
    first, last, gauges = readings[0], readings[-1], [reading.values for reading in readings[1:]]
    tokens = last.growth(first, "prompt_tokens" if last.spec["kind"] == "prefill" else "output_tokens")
    return Activity(
        label=last.label,
        role=last.spec["role"],
        kind=last.spec["kind"],
        running=statistics.fmean(values.get("running", 0) for values in gauges),
        waiting=statistics.fmean(values.get("waiting", 0) for values in gauges),
        busy=statistics.fmean(bool(values.get("running") or values.get("waiting")) for values in gauges),
        kv=max((values["kv"] for values in gauges if "kv" in values), default=None),
        preemptions=last.growth(first, "preemptions") or 0,
        tokens_per_s=None if tokens is None else tokens / (last.time - first.time),
        ttft=last.mean_since(first, "ttft"),
        tpot=last.mean_since(first, "tpot"),
    )


def lagging(ranks: Sequence[Activity]) -> dict[str, str]:
    """Why, by label. A rank is compared with the others of its role."""
    found = {}
    for rank in ranks:
        peers = [other for other in ranks if other.role == rank.role and other is not rank]
        if peers and (why := _why_it_lags(rank, peers)):
            found[rank.label] = why
    return found


def _why_it_lags(rank: Activity, peers: list[Activity]) -> str:
    tpots = [peer.tpot for peer in peers if peer.tpot]
    if rank.tpot and tpots and rank.tpot > SLOWER * (usual := statistics.median(tpots)):
        return f"a token takes it {rank.tpot * 1000:.0f} ms, and its peers {usual * 1000:.0f} ms"
    if rank.waiting > 2 * (usual := statistics.median(peer.waiting for peer in peers)) + LONGER_QUEUE:
        return f"{rank.waiting:.0f} requests wait for it, and {usual:.0f} for its peers"
    # Prefill counts a prompt only when it is done, and a long one takes many readings.
    is_stuck = rank.kind != "prefill" and rank.running and rank.tokens_per_s == 0
    if is_stuck and statistics.median(peer.tokens_per_s or 0 for peer in peers):
        return "it has requests and makes no tokens, while its peers do"
    return ""


def bottleneck(ranks: Sequence[Activity]) -> tuple[str | None, str]:
    """A rank's label, a kind of role or None, and the evidence."""
    if not ranks:
        return None, "the engines report no metrics"
    if slow := lagging(ranks):
        return next(iter(slow.items()))
    kinds = {rank.kind: [other for other in ranks if other.kind == rank.kind] for rank in ranks}
    for kind, own in kinds.items():
        if preempted := sum(rank.preemptions for rank in own):
            return kind, f"its KV cache is full, and it preempted {preempted:.0f} requests"
    kind, own = max(kinds.items(), key=lambda pair: sum(rank.waiting for rank in pair[1]))
    waiting, running = sum(rank.waiting for rank in own), sum(rank.running for rank in own)
    if waiting >= max(0.5, QUEUE * (waiting + running)):
        full = ", and its KV cache is full" if any((rank.kv or 0) >= FULL_KV for rank in own) else ""
        return kind, f"on average {waiting:.1f} requests wait there while {running:.1f} run{full}"
    if "prefill" in kinds and (busy := statistics.fmean(rank.busy for rank in kinds["prefill"])) >= ALWAYS:
        return "prefill", f"it was busy in {busy:.0%} of the readings"
    if "decode" in kinds and (running := sum(rank.running for rank in kinds["decode"])):
        return (
            "decode",
            f"nothing queues and prefill has time to spare, so the pace of {running:.1f} requests there counts",
        )
    return None, "nothing queues"


def growth_of(before: Readings, after: Readings, counter: str, kinds: Sequence[str]) -> float | None:
    """Summed over the ranks of these kinds. None unless all of them count it."""
    ranks = [reading for reading in after.values() if reading.spec["kind"] in kinds and reading.label in before]
    counted = [growth for rank in ranks if (growth := rank.growth(before[rank.label], counter)) is not None]
    return sum(counted) if ranks and len(counted) == len(ranks) else None
