"""What each rank of a running engine is doing, from its /metrics page, in the same words for vLLM and SGLang."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet.errors import FleetError
from fleet.lifecycle.client import Client
from fleet.lifecycle.metrics import samples, totals_by
from fleet.plan.model import BACK_ENDS
from fleet.remote.types import ProcessSpec

READ_SECONDS = 5

_LATENCIES = {
    "time_to_first_token_seconds_sum": "ttft_sum",
    "time_to_first_token_seconds_count": "ttft_count",
    "inter_token_latency_seconds_sum": "tpot_sum",
    "inter_token_latency_seconds_count": "tpot_count",
}
_VLLM = {
    **_LATENCIES,
    "num_requests_running": "running",
    "num_requests_waiting": "waiting",
    "kv_cache_usage_perc": "kv",
    "prompt_tokens": "prompt_tokens",
    "generation_tokens": "output_tokens",
    "num_preemptions": "preemptions",
    "prefix_cache_queries": "cache_queries",
    "prefix_cache_hits": "cache_hits",
}
_SGLANG = {
    **_LATENCIES,
    "num_running_reqs": "running",
    "num_queue_reqs": "waiting",
    "num_decode_prealloc_queue_reqs": "waiting",
    "token_usage": "kv",
    "realtime_tokens": "",  # by its mode. The other token counters move only when a request ends
    "num_retracted_requests": "preemptions",
    "prompt_tokens": "cache_queries",
    "cached_tokens": "cache_hits",
}
_SGLANG_MODES = {"decode": "output_tokens", "prefill_compute": "prompt_tokens", "prefill_cache": "prompt_tokens"}


@dataclass(frozen=True)
class Reading:
    """One data-parallel rank at one moment. SGLang times requests for a whole server, so there it is the server."""

    label: str
    spec: ProcessSpec  # of the process that reports it
    position: int  # among the ranks of that process
    time: float
    values: Mapping[str, float]  # by the keys above. What the engine does not report is left out

    def growth(self, before: Reading, counter: str) -> float | None:
        """None if it is not counted, or if the engine has restarted in between."""
        if counter not in self.values or self.values[counter] < before.values.get(counter, 0):
            return None
        return self.values[counter] - before.values.get(counter, 0)

    def mean_since(self, before: Reading, histogram: str) -> float | None:
        """The engines' buckets are too coarse for percentiles."""
        total, count = self.growth(before, f"{histogram}_sum"), self.growth(before, f"{histogram}_count")
        return total / count if total is not None and count else None


Readings = dict[str, Reading]  # by label


def servers_of(client: Client) -> list[ProcessSpec]:
    return [spec for spec in client.ready_specs() if spec["kind"] in BACK_ENDS and spec["port"]]


def take_readings(client: Client, servers: Sequence[ProcessSpec]) -> Readings:
    """A server that does not answer, or that has no metrics, is left out."""
    by_id = {spec["id"]: spec for spec in servers}

    def read(process: str) -> list[Reading]:
        reply = client.fetch(by_id[process], "/metrics", None, READ_SECONDS)
        return [] if reply["error"] else readings_in(reply["body"], by_id[process], time.monotonic())

    found = [readings for readings in client.pool.each(by_id, read).values() if not isinstance(readings, FleetError)]
    return {reading.label: reading for readings in found for reading in readings}


def readings_in(page: bytes, spec: ProcessSpec, now: float) -> list[Reading]:
    if of_sglang := _sglang_values(page):
        return [Reading(spec["label"], spec, 0, now, of_sglang)]
    ranks = totals_by("engine", page, [f"vllm:{name}" for name in _VLLM])
    readings = []
    for position, rank in enumerate(sorted(ranks, key=lambda label: (len(label), label))):
        values = {_VLLM[name.removeprefix("vllm:")]: total for name, total in ranks[rank].items()}
        if "output_tokens" in values and "ttft_count" in values:
            # vLLM's own count is of steps, and with speculation a step makes several tokens.
            values["tpot_count"] = values["output_tokens"] - values["ttft_count"]
        label = f"{spec['label']}/{rank}" if len(ranks) > 1 else spec["label"]
        readings.append(Reading(label, spec, position, now, values))
    return readings


def _sglang_values(page: bytes) -> dict[str, float]:
    """The workers of one data-parallel rank may all report the same requests, which must count once."""
    counted: dict[tuple[str, ...], float] = {}
    for name, labels, value in samples(page, [f"sglang:{name}" for name in _SGLANG]):
        key = _SGLANG[name.removeprefix("sglang:")] or _SGLANG_MODES.get(labels.get("mode", ""))
        source = [labels.get("dp_rank", ""), labels.get("mode", "")] if "tp_rank" in labels else labels.values()
        if key:
            counted[(key, name, *source)] = max(value, counted.get((key, name, *source), 0))
    values: dict[str, list[float]] = {}
    for (key, *_), value in counted.items():
        values.setdefault(key, []).append(value)
    return {key: statistics.fmean(own) if key == "kv" else sum(own) for key, own in values.items()}
