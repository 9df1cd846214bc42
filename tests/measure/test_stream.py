"""A request counts only if it ended properly, with the tokens that were asked for."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.remote.measure.prompts import CANARY_EVERY, request_for
from fleet.remote.measure.prose import prose
from fleet.remote.measure.stream import Stream

DONE = "[DONE]"


def token(text="a", finish=None):
    return {"choices": [{"text": text, "finish_reason": finish}]}


def delta(finish=None, **content):
    return {"choices": [{"delta": content, "finish_reason": finish}]}


def usage(tokens):
    return {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": tokens}}


def encoded(events):
    return "".join(f"data: {event if event == DONE else json.dumps(event)}\r\n\r\n" for event in events).encode()


def read(*events):
    stream = Stream()
    for second, event in enumerate(events, 1):
        stream.feed(encoded([event]), second)
    stream.end(99)
    return stream


WHOLE = [token(), token(), token(finish="length"), usage(3), DONE]


@pytest.mark.parametrize(
    ("events", "marks"),
    [
        (WHOLE, [[1, 1], [2, 2], [3, 3]]),
        ([token(""), token(""), token("中", "length"), usage(3), DONE], [[1, 1], [2, 2], [3, 3]]),
        ([token("abc", "length"), usage(3), DONE], [[1, 1]]),  # speculation
        (
            [
                delta(role="assistant", content=""),
                delta(reasoning="a"),
                delta(content="bc"),
                delta("length"),
                usage(3),
                DONE,
            ],
            [[2, 1], [3, 2]],
        ),
    ],
)
def test_a_whole_answer_counts_and_is_timed_by_its_tokens_alone(events, marks):
    assert (read(*events).problem(3), read(*events).marks) == ("", marks)


@pytest.mark.parametrize(
    ("events", "problem"),
    [
        ([], "was empty"),
        ([delta(role="assistant"), usage(3), DONE], "was empty"),
        (WHOLE[:2], "was cut after 2"),
        (WHOLE[:4], "was cut"),
        ([*WHOLE[:2], *WHOLE], "was replayed"),
        ([token(), *WHOLE], "was replayed"),
        ([{**token(), "id": "a"}, {**token(finish="length"), "id": "b"}, usage(2), DONE], "to prefill again"),
        ([{**token(), "id": "a"}, *({**event, "id": "b"} for event in WHOLE[:4]), DONE], "was replayed"),
        ([*WHOLE[:3], DONE], "no `usage`"),
        ([token(), token(finish="stop"), usage(2), DONE], "got 2 tokens, and 3"),
        ([token(), token(), token(finish="abort"), usage(3), DONE], "'abort'"),
        ([token(), {"error": {"message": "EngineDeadError"}}, DONE], "EngineDeadError"),
        ([*WHOLE[:3], [1], *WHOLE[3:]], "something else"),
    ],
)
def test_what_the_proxies_send_after_a_failure_does_not_count(events, problem):
    assert problem in read(*events).problem(3)


@settings(derandomize=True, max_examples=100, database=None)
@given(st.integers(0, len(encoded(WHOLE))), st.binary(max_size=40))
def test_no_split_changes_the_verdict_and_no_bytes_raise(cut, junk):
    stream = Stream()
    stream.feed(encoded(WHOLE)[:cut], 1)
    stream.feed(encoded(WHOLE)[cut:], 2)
    stream.end(3)
    assert stream.problem(3) == ""
    broken = Stream()
    broken.feed(b"data: " + junk, 1)
    broken.end(2)
    assert broken.problem(3)


PROMPTS = {"seed": "s", "words": 100, "shared_words": 60, "samples": [], "repeats": False, "canaries": [0]}
PROMPTS["output_len"] = 20


def test_prompts_share_their_prefix_and_nothing_else():
    texts = [request_for(PROMPTS, number, 0).sample["prompt"] for number in range(200)]
    assert {text.partition("\n")[0] for text in texts} == {prose(60, "s")}
    assert len({text.split("\n")[1] for text in texts}) == 200
    assert request_for({**PROMPTS, "seed": "t"}, 0, 0).sample["prompt"].split()[:8] != texts[0].split()[:8]
    assert sum(bool(request_for(PROMPTS, number, 0).code) for number in range(200)) == 200 // CANARY_EVERY


def test_a_data_set_keeps_what_it_shares_and_no_pass_repeats_another():
    samples = [{"prompt": "same start, one"}, {"messages": [{"role": "user", "content": "x"}], "output_len": 3}]
    prompts = {**PROMPTS, "samples": samples, "canaries": []}
    first, second, again = (request_for(prompts, number, 0) for number in range(3))
    tag = first.sample["prompt"].removesuffix("same start, one")
    assert (second.sample["messages"][0]["content"], second.tokens) == (tag + "x", 3)
    assert again.sample["prompt"].endswith("one") and not again.sample["prompt"].startswith(tag)
