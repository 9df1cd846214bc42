"""What the controller and a load client exchange. Host code imports this file only under TYPE_CHECKING.

Times are in seconds on the host's monotonic clock, which all its processes share.
"""

from __future__ import annotations

from typing import Literal, TypedDict

Purpose = Literal["warm-up", "load", "canary"]


class Target(TypedDict):
    address: str
    port: int
    key: str
    model: str | None
    chat: bool  # it takes only chat requests


class Sample(TypedDict, total=False):
    """One line of a data set. It has a prompt or messages."""

    prompt: str
    messages: list[dict[str, object]]
    output_len: int


class Prompts(TypedDict):
    seed: str  # new for each load, so that no cache has seen its prompts
    words: int
    shared_words: int  # those at the start that all prompts have in common
    samples: list[Sample]  # if there are any, they take the place of generated prompts
    repeats: bool  # each client sends one prompt again and again, so that prefill has it in its cache
    canaries: list[int]  # those that the model passes when it is idle
    output_len: int


class Load(TypedDict):
    """One process's share of the load."""

    worker: int
    workers: int
    concurrency: int | None  # of all workers together. None makes an open loop
    rate: float | None  # requests a second, of all workers together


class Result(TypedDict):
    """One request that has ended."""

    purpose: Purpose
    number: int  # from which its prompt can be made again
    sent: float  # in an open loop, when it was due
    ended: float
    marks: list[list[float]]  # pairs of a time and the chunks so far: the first chunk, the last, and some between
    prompt_tokens: int
    tokens: int
    problem: str  # why it does not count. Empty if it does
    shed: bool  # it failed only because the service is overloaded
    wrong_answer: str | None  # what a canary got in place of its code


class Report(TypedDict):
    """What happened since a worker's last report."""

    now: float
    results: list[Result]
    warming_up: bool
    oldest: float | None  # when the oldest request in flight was sent
    busy: float  # the part of a core that the worker used
    lag: float  # how late its timer fired, which is also how late it sees a token
