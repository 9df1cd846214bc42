"""The rounds of a sweep. Each launches once, and measures a setting of prefill and one of decode."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fleet.measure.sweep.state import Split, State, Trial

# What each side reaches in a whole service, of what it reaches alone. The figures are AIConfigurator's.
PREFILL_SHARE, DECODE_SHARE = 0.9, 0.92
CONFIRMATIONS = 3  # if the predicted winner fails, so many are tried in all


@dataclass(frozen=True)
class Round:
    settings: list[str]
    trials: list[Trial]


def next_round(state: State) -> Round | None:
    """It may add the confirmation of the predicted winner to the trials."""
    if not any(trial.is_pending for trial in state.trials) and (winner := _to_confirm(state)):
        state.trials.append(winner)
    pending = [trial for trial in state.trials if trial.is_pending]
    if not pending:
        return None
    first = pending[0]
    if first.part == "service":
        return Round(first.settings, [first])
    others = [trial for trial in pending if _is_other_side(trial, first) and not trial.alone]
    if others and not first.alone:
        return Round([*first.settings, *others[0].own], [first, others[0]])
    if state.running and first.own and set(first.settings) <= set(state.running):  # the round was interrupted
        return Round(state.running, [first])
    proven = [trial for trial in state.trials if _is_other_side(trial, first) and trial.requests_per_s]
    partner = max(proven, key=lambda trial: trial.requests_per_s or 0, default=None)
    return Round([*first.settings, *(partner.own if partner else ())], [first])


def blame(trials: Sequence[Trial], failed_sides: Collection[str], problem: str) -> None:
    """After a round has failed. A setting is never skipped for what its partner did."""
    pending = [trial for trial in trials if trial.is_pending]
    culprits = [trial for trial in trials if trial.part in failed_sides]
    if len(culprits) != 1:
        culprits = pending
    if len(culprits) == 1:
        culprits[0].problem, culprits[0].requests_per_s = problem, None
    else:
        for trial in pending:
            trial.alone = True


def rounds_left(state: State) -> int:
    """If nothing fails."""
    imagined, count = copy.deepcopy(state), 0
    while round_ := next_round(imagined):
        count += 1
        for trial in round_.trials:
            trial.requests_per_s = 1
    return count


def _is_other_side(trial: Trial, of: Trial) -> bool:
    return trial.shared == of.shared and trial.part not in (of.part, "service")


def _to_confirm(state: State) -> Trial | None:
    tried = [trial for trial in state.trials if trial.part == "service"]
    if len(tried) >= CONFIRMATIONS or any(not trial.problem for trial in tried):
        return None
    measured = [trial for trial in state.trials if trial.requests_per_s and not trial.problem]
    options = []
    for prefill, decode in itertools.product(measured, repeat=2):
        if prefill.part == "prefill" and _is_other_side(decode, prefill):
            splits = [split for split in state.splits if split.shared == prefill.shared]
            for split in [Split(prefill.shared, [], 1, 1), *splits]:
                whole = Trial("service", prefill.shared, [*prefill.own, *decode.own, *split.own])
                options.append((_capacities(prefill, decode, split), whole))
    untried = [option for option in options if option[1].settings not in [trial.settings for trial in tried]]
    return max(untried, key=lambda option: option[0])[1] if untried else None


def _capacities(prefill: Trial, decode: Trial, split: Split) -> list[float]:
    """The slower side first, since it is the service's. Where two are equal in that, the other side decides."""
    of_prefill = PREFILL_SHARE * split.prefill * (prefill.requests_per_s or 0)
    of_decode = DECODE_SHARE * split.decode * (decode.requests_per_s or 0)
    return sorted([of_prefill, of_decode])
