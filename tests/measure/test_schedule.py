"""What a sweep tries, and in how many loads."""

import itertools
import random

import pytest

from fleet import BadInput
from fleet.lifecycle.revisions.choice import to_keep, ways_back
from fleet.measure.sweep.candidates import splits_of, trials_of
from fleet.measure.sweep.schedule import blame, next_round, rounds_left
from fleet.measure.sweep.state import State
from tests.measure.support import PD
from tests.sim.test_shapes import BASE

TEXT = BASE + PD
P, D = "roles.prefill.args.max-num-batched-tokens", "roles.decode.args.max-num-seqs"


def state_of(*tries, text=TEXT, splits=False):
    trials = trials_of(text, tries, splits)
    return State(text, list(tries), {}, None, trials, splits_of(text, []) if splits else [])


def played(state, speed, broken=(), tells_which=True):
    """Each round's settings. `speed` gives a side's capacity for its own setting."""
    rounds = []
    while round_ := next_round(state):
        rounds.append(round_.settings)
        if failed := [setting.split(".")[1] for setting in round_.settings if setting in broken]:
            blame(round_.trials, failed if tells_which else [], "it died")
            continue
        for trial in round_.trials:
            trial.run, trial.requests_per_s = "1", min(speed.get(setting, 1000) for setting in [*trial.own, ""])
    return rounds


@pytest.mark.parametrize("seed", range(10))
def test_m_by_n_takes_the_larger_and_a_confirmation_and_finds_the_best(seed):
    draw = random.Random(seed)
    sizes = {P: draw.randint(2, 5), D: draw.randint(2, 5)}
    speed = {f"{key}={n + 1}": draw.uniform(1, 10) for key, size in sizes.items() for n in range(size)}
    state = state_of(*(f"{key}={','.join(map(str, range(1, size + 1)))}" for key, size in sizes.items()))
    assert rounds_left(state) == len(played(state, speed)) == max(sizes.values()) + 1
    pairs = itertools.product(*([setting for setting in speed if setting.startswith(key)] for key in sizes))
    assert state.result(False).best.requests_per_s == max(min(speed[p], speed[d]) for p, d in pairs)


@pytest.mark.parametrize(("tells_which", "rounds"), [(True, 5), (False, 6)])
def test_a_failure_skips_only_the_setting_that_caused_it(tells_which, rounds):
    state = state_of(f"{P}=1,2,3", f"{D}=1,2,3")
    speed = {f"{P}=1": 9, f"{P}=2": 2, f"{P}=3": 3, f"{D}=2": 5, f"{D}=3": 4}
    assert len(played(state, speed, [f"{D}=1"], tells_which)) <= rounds
    assert [trial.own for trial in state.trials if trial.problem] == [[f"{D}=1"]]
    assert state.result(False).best.set == [f"{P}=1", f"{D}=2"]


def test_a_setting_that_dies_after_it_was_measured_loses_its_figure():
    prefill, decode = next_round(state_of(f"{P}=1,2", f"{D}=1,2")).trials
    prefill.requests_per_s = 9
    blame([prefill, decode], ["prefill"], "it died")
    assert (prefill.requests_per_s, prefill.problem, decode.is_pending) == (None, "it died", True)


@pytest.mark.parametrize(
    ("tries", "parts", "rounds"),
    [
        ([f"{D}=1,2,3"], {"service"}, 3),  # one side alone saves nothing
        (["roles.prefill.tp=4,8", f"{D}=1,2"], {"service"}, 4),  # tp restarts both
        (["args.dtype=a,b", f"{P}=1,2", f"{D}=1,2,3"], {"prefill", "decode"}, 7),
    ],
)
def test_only_a_setting_that_restarts_one_side_is_measured_apart(tries, parts, rounds):
    state = state_of(*tries)
    assert ({trial.part for trial in state.trials}, rounds_left(state)) == (parts, rounds)


def test_values_may_hold_commas_and_the_one_that_runs_comes_first():
    state = state_of("roles.decode.args.x={a: 1, b: [2, 3]},'p,q', null")
    assert [trial.settings[0].partition("=")[2] for trial in state.trials] == ["null", "{a: 1, b: [2, 3]}", "'p,q'"]


@pytest.mark.parametrize(
    ("tries", "message"),
    [
        ([], "nothing to try"),
        (["roles.decode.tpp=1,2"], "--try: roles.decode.tpp: unknown key"),
        (["roles.decode.tp=1,two"], "must be a whole number"),
        (["roles.decode.tp"], "a value is missing"),
        (["roles.decode.tp=1,"], "a value is missing"),
        ([f"{D}=1", f"{D}=2"], "given twice"),
        (["name=a,b"], "one deployment"),
        ([f"env.V{n}=1,2" for n in range(11)], "past the limit"),
    ],
)
def test_a_bad_try(tries, message):
    with pytest.raises(BadInput, match=message):
        state_of(*tries)


def test_splits_cost_no_load_of_their_own_and_take_no_more_than_there_is():
    hosts = "hosts: {" + ", ".join(f"h{n}: {{address: 10.0.0.{n}}}" for n in range(4)) + "}\n"
    start = "hardware: ascend-a3\nmodel: /weights/m\n" + hosts
    text = start + "roles: {prefill: {hosts: [h0, h1], tp: 16}, decode: {hosts: [h2, h3], tp: 16}}"
    state = state_of(text=text, splits=True)
    assert [(split.prefill, split.decode) for split in state.splits] == [(0.5, 1.5), (1.5, 0.5)]
    assert rounds_left(state) == 2
    state.trials[0].requests_per_s, state.trials[1].requests_per_s = 12, 4
    assert next_round(state).settings == ['roles.prefill.hosts=["h0"]', 'roles.decode.hosts=["h1","h2","h3"]']

    text = start + "roles: {prefill: {hosts: [h0], tp: 4}, decode: {hosts: [h0], tp: 2, instances: 4}}"
    assert [split.own for split in splits_of(text, [])] == [["roles.prefill.instances=2", "roles.decode.instances=2"]]


def test_trials_neither_push_the_users_revisions_out_nor_are_a_way_back():
    summaries = {number: {"outcome": "verified", "restores": None, "trial": number > 5} for number in range(1, 30)}
    assert to_keep(summaries, dict.fromkeys(summaries, 1), in_use={29}) == {1, 2, 3, 4, 5, 25, 26, 27, 28, 29}
    assert ways_back(summaries, 29, needs_proof=True) == [5, 4, 3, 2, 1]
