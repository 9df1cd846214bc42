"""What each rank of a running engine is doing, from its /metrics page, in the same words for vLLM and SGLang."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet.errors import FleetError
from fleet.lifecycle.client import Client
from fleet.lifecycle.metrics import totals_by
from fleet.plan.model import BACK_ENDS
from fleet.remote.types import ProcessSpec

READ_SECONDS = 5

_VLLM = {
    "running": ["num_requests_running"],
    "waiting": ["num_requests_waiting"],
    "kv": ["kv_cache_usage_perc"],
    "prompt_tokens": ["prompt_tokens"],
    "output_tokens": ["generation_tokens"],
    "preemptions": ["num_preemptions"],
    "cache_queries": ["prefix_cache_queries"],
    "cache_hits": ["prefix_cache_hits"],
    "ttft_sum": ["time_to_first_token_seconds_sum"],
    "ttft_count": ["time_to_first_token_seconds_count"],
    "tpot_sum": ["inter_token_latency_seconds_sum"],
    "tpot_count": ["inter_token_latency_seconds_count"],
}
_SGLANG = {
    **_VLLM,
    "running": ["num_running_reqs"],
    "waiting": ["num_queue_reqs", "num_decode_prealloc_queue_reqs"],
    "kv": ["token_usage"],
    "preemptions": ["num_retracted_requests"],
    "cache_queries": ["prompt_tokens"],
    "cache_hits": ["cached_tokens"],
}


@dataclass(frozen=True)
class Reading:
    """One data-parallel rank at one moment. SGLang counts tokens for a whole server, so there it is the server."""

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
    prefix, metrics = ("sglang:", _SGLANG) if b"\nsglang:" in b"\n" + page else ("vllm:", _VLLM)
    wanted = {prefix + name for names in metrics.values() for name in names}
    ranks = totals_by("engine", page, wanted)
    if prefix == "sglang:" and (usages := totals_by("dp_rank", page, ["sglang:token_usage"])):
        ranks[""]["sglang:token_usage"] /= len(usages)  # a part of the whole, which must not be summed
    readings = []
    for position, rank in enumerate(sorted(ranks, key=lambda label: (len(label), label))):
        totals = {name.removeprefix(prefix): total for name, total in ranks[rank].items()}
        values = {
            key: sum(totals.get(name, 0) for name in names) for key, names in metrics.items() if names[0] in totals
        }
        label = f"{spec['label']}/{rank}" if len(ranks) > 1 else spec["label"]
        readings.append(Reading(label, spec, position, now, values))
    return readings
