"""Greedy answers to a fixed set of prompts, and how far two sets of them lie apart. Pure.

Equal text would be the wrong test, because batching changes the rounding.
"""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import Any

from fleet.measure.results import Answers
from fleet.remote.measure.prose import prose

# Stored runs are compared by these prompts, so they must never change. The longer ones span several KV blocks.
PROMPTS = [prose(words, f"answers {words}") for words in (12, 20, 32, 48, 64, 90, 120, 160, 200, 260, 330, 400)]
REQUEST = {"max_tokens": 16, "temperature": 0, "logprobs": 5, "ignore_eos": True}


@dataclass(frozen=True)
class Distance:
    prompts: int
    gap: float  # the mean difference of the chosen tokens' logprobs, up to where two answers part
    diverged: int  # answers that part at a token which is not among the other's likeliest


def answer_in(document: Any) -> list[dict[str, float]]:
    """Empty if the reply has no logprobs."""
    try:
        found = document["choices"][0]["logprobs"]
        steps = zip(found["tokens"], found["token_logprobs"], found["top_logprobs"], strict=True)
        return [{token: float(logprob), **{key: float(top[key]) for key in top}} for token, logprob, top in steps]
    except (LookupError, TypeError, ValueError):
        return []


def distance(one: Answers, other: Answers) -> Distance | None:
    """None if no prompt has an answer in both."""
    pairs = [(ours, theirs) for ours, theirs in zip(one, other, strict=True) if ours and theirs]
    gaps, diverged = [], 0
    for our_answer, their_answer in pairs:
        for ours, theirs in zip(our_answer, their_answer, strict=False):
            our_token, their_token = next(iter(ours)), next(iter(theirs))
            if our_token not in theirs or their_token not in ours:
                diverged += 1
                break
            gaps.append(abs(ours[our_token] - theirs[our_token]))
            if our_token != their_token:
                break
    return Distance(len(pairs), statistics.fmean(gaps) if gaps else 0, diverged) if pairs else None
