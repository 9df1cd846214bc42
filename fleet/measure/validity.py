"""Why the figures of a load cannot be trusted, and what else the user should know. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fleet.lifecycle.readings import Readings
from fleet.measure.activity import growth_of
from fleet.remote.measure.types import Result

CACHE_MARGIN = 0.1  # of a prompt: a chat template is shared too, and a hit ends at a block's edge
CHANCE_TOKENS = 10  # two tags can begin alike, and SGLang's cache hits single tokens
OTHERS_MARGIN = 1.1


def request_problems(results: Sequence[Result]) -> list[str]:
    """A request that an overloaded service turned away or began again misses the SLO, and says nothing false."""
    counts = Counter(result["problem"] for result in results if result["problem"] and not result["shed"])
    problems = []
    if counts:
        first = next(iter(counts))
        others = f" {counts.total() - counts[first]} failed in other ways." if len(counts) > 1 else ""
        problems.append(f"{counts[first]} of {len(results)} requests failed: {first}.{others}")
    canaries = [result["wrong_answer"] for result in results if result["purpose"] == "canary"]
    if wrong := [answer for answer in canaries if answer is not None]:
        problems.append(
            f"{len(wrong)} of {len(canaries)} canary prompts, which the model answers when it is idle, "
            f"got a wrong answer under load: {wrong[0][:60]!r}"
        )
    return problems


def cache_share(before: Readings, after: Readings) -> float | None:
    """The part of the prompts that came from a prefix cache. None if the engines do not say."""
    hits, queries = (growth_of(before, after, name, ("prefill", "serve")) for name in ("cache_hits", "cache_queries"))
    if queries is None:
        return None
    return (hits or 0) / queries if queries else 0  # SGLang has no count of hits before the first


def cache_problems(share: float | None, prefix: float, prompt_tokens: float) -> list[str]:
    if share is None or share <= prefix + max(CACHE_MARGIN, CHANCE_TOKENS / prompt_tokens):
        return []
    return [f"{share:.0%} of the prompts' tokens came from the prefix cache, and the workload shares {prefix:.0%}"]


def cache_warnings(share: float | None, prefix: float) -> list[str]:
    if share is None:
        return ["The engines report no metrics, so cache hits were not checked. SGLang needs `enable-metrics: true`."]
    if share < prefix / 2:
        return [f"The workload shares {prefix:.0%} of each prompt, but the prefix cache gave less than half of that."]
    return []


def other_client_warnings(before: Readings, after: Readings, results: Sequence[Result]) -> list[str]:
    generated = growth_of(before, after, "output_tokens", ("decode", "serve"))
    if generated and generated > OTHERS_MARGIN * sum(result["tokens"] for result in results):
        return ["Other clients used the service meanwhile, so it can do more than these figures say."]
    return []
