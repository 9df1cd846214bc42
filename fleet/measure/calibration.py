"""A few requests to the idle service: which route it takes, how many words make the tokens, which canaries it knows."""

from __future__ import annotations

import statistics
import uuid
from dataclasses import dataclass, replace

from fleet.errors import Failed
from fleet.inventory import Workload
from fleet.measure.load import LoadClient
from fleet.measure.window import tpot
from fleet.remote.measure.prompts import CANARY_TOKENS
from fleet.remote.measure.types import Prompts, Result, Sample

CANARIES = 2
_FEW_WORDS, _MANY_WORDS = 8, 2000
_WORDS_FOR_A_TOKEN = 0.6  # so few that the first long request fits wherever the workload does


@dataclass(frozen=True)
class Calibration:
    client: LoadClient
    prompts: Prompts
    seconds_a_token: float  # of one request alone

    def fresh_prompts(self) -> Prompts:
        return _fresh(self.prompts)

    def without_canary(self, which: int) -> Calibration:
        others = [other for other in self.prompts["canaries"] if other != which]
        return replace(self, prompts={**self.prompts, "canaries": others})

    def is_models_own_mistake(self, prompts: Prompts, number: int, which: int) -> bool:
        """Whether the idle service misses that very prompt too, and still passes the canary under another tag."""
        prompts = {**prompts, "output_len": CANARY_TOKENS}
        # The cache may hold that prompt's spoiled blocks.
        again = self.client.ask(prompts, number, which, salt=uuid.uuid4().hex)
        other = self.client.ask(_fresh(prompts), canary=which)
        return again["wrong_answer"] is not None and other["wrong_answer"] is None and not other["problem"]


def calibrate(client: LoadClient, workload: Workload, samples: list[Sample]) -> Calibration:
    """Raises Failed if the service does not answer such requests properly."""
    trial = Prompts(
        seed="", words=_FEW_WORDS, shared_words=0, samples=[], repeats=False, canaries=[], output_len=CANARY_TOKENS
    )
    short = client.ask(_fresh(trial))
    if short["problem"].startswith(("HTTP 404", "HTTP 405")):
        client = replace(client, target={**client.target, "chat": True})
        short = client.ask(_fresh(trial))
    _require_answer(short)

    if samples:
        words = round(statistics.median(len(str(sample).split()) for sample in samples))
    else:
        more = min(_MANY_WORDS, round(_WORDS_FOR_A_TOKEN * workload.input_len)) + _FEW_WORDS
        long = _require_answer(client.ask(_fresh({**trial, "words": more, "output_len": 1})))
        words = _words_for(workload.input_len, (_FEW_WORDS, short["prompt_tokens"]), (more, long["prompt_tokens"]))
    trial = {**trial, "words": words, "shared_words": round(words * workload.prefix)}

    canaries = _known_canaries(client, trial) if workload.output_len >= CANARY_TOKENS else []
    prompts: Prompts = {**trial, "samples": samples, "canaries": canaries, "output_len": workload.output_len}
    return Calibration(client, prompts, tpot(short) or 0)


def _words_for(tokens: int, few: tuple[int, int], many: tuple[int, int]) -> int:
    """From two pairs of words and tokens. The tag and a chat template add tokens that are not in the words."""
    if many[1] <= few[1]:
        raise Failed("the server's `usage` does not count the prompt's tokens", fix="Give the prompts with --dataset.")
    words_a_token = (many[0] - few[0]) / (many[1] - few[1])
    return max(1, round(many[0] + (tokens - many[1]) * words_a_token))


def _known_canaries(client: LoadClient, prompts: Prompts) -> list[int]:
    """Each is asked twice, so that a lucky guess does not later pass for a fault."""

    def is_known(which: int) -> bool:
        answers = (_require_answer(client.ask(_fresh(prompts), canary=which)) for _ in range(2))
        return all(answer["wrong_answer"] is None for answer in answers)

    return list(filter(is_known, range(CANARIES)))


def _require_answer(result: Result) -> Result:
    if result["problem"]:
        raise Failed(
            "a request failed before any load was sent",
            evidence=result["problem"],
            fix="The model's context must hold the input and the output. `fleet status --probe` tries the service.",
        )
    return result


def _fresh(prompts: Prompts) -> Prompts:
    return {**prompts, "seed": uuid.uuid4().hex}
