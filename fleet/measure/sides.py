"""How a sweep measures prefill and decode apart. Both go through the proxy, so they work with any connector."""

from __future__ import annotations

from dataclasses import replace

from fleet.inventory import Slo, Workload
from fleet.inventory.schema import MAX_CONCURRENCY
from fleet.measure.calibration import Calibration
from fleet.measure.results import Point
from fleet.measure.search import Measured, Search
from fleet.remote.measure.prose import prose
from fleet.remote.measure.types import Prompts, Sample

SHORT_ANSWER = 2  # the fewest tokens for which decode must have received the KV cache and made a step
SHORT_PROMPT = 8


def for_prefill(calibration: Calibration) -> Calibration:
    """The real prompts, with answers so short that decode has next to nothing to do."""
    samples: list[Sample] = [{**sample, "output_len": SHORT_ANSWER} for sample in calibration.prompts["samples"]]
    prompts: Prompts = {**calibration.prompts, "samples": samples, "canaries": [], "output_len": SHORT_ANSWER}
    return replace(calibration, prompts=prompts)


def for_decode(calibration: Calibration, prefill_caches: bool) -> Calibration:
    """The real answers, to prompts that cost prefill next to nothing: those in its cache, or else short ones."""
    prompts: Prompts = {**calibration.prompts, "canaries": [], "repeats": prefill_caches}
    if not prefill_caches:
        samples = [
            Sample(prompt=prose(SHORT_PROMPT, str(number)), output_len=sample.get("output_len", prompts["output_len"]))
            for number, sample in enumerate(prompts["samples"])
        ]
        prompts = {**prompts, "samples": samples, "words": SHORT_PROMPT, "shared_words": 0}
    return replace(calibration, prompts=prompts)


def search_for(side: str, workload: Workload) -> Search:
    """Prefill answers for TTFT, and decode for TPOT."""
    slo: Slo | None = workload.slo
    if slo:
        slo = slo.model_copy(update={"tpot" if side == "prefill" else "ttft": None})
    most = max(workload.concurrency, default=MAX_CONCURRENCY)
    return Search(slo if slo and (slo.ttft or slo.tpot) else None, most=most, for_capacity=True)


def capacity_of(search: Search, measured: Measured) -> Point | None:
    passed = [point for level, point in measured if search.passes(level, point)]
    return max(passed, key=lambda point: point.requests_per_s, default=None)
