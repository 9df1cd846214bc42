"""The requests of a load. Pure."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, NamedTuple

from fleet.remote.measure.prose import prose

if TYPE_CHECKING:
    from fleet.remote.measure.types import Prompts, Sample

CANARY_EVERY = 20
CANARY_TOKENS = 12  # enough for its code
CUE = "The secret code is"
_CANARY_OVERHEAD = 22  # its code and cues take as many tokens as this many words


class Request(NamedTuple):
    number: int
    sample: Sample
    tokens: int
    code: str = ""  # what a canary's answer must hold
    salt: str = ""  # keeps it from hitting the prefix cache


def request_for(prompts: Prompts, number: int, client: int) -> Request:
    """`number` counts the requests of all workers."""
    which = canary_at(prompts, number)
    if which is not None:
        return canary(prompts, which, number)
    if prompts["repeats"]:
        number = client
    if prompts["samples"]:
        return _from_data_set(prompts, number)
    own_words = prompts["words"] - prompts["shared_words"]
    text = _start(prompts, number) + prose(own_words, f"{prompts['seed']} {number}")
    return Request(number, {"prompt": text}, prompts["output_len"])


def canary_at(prompts: Prompts, number: int) -> int | None:
    """Which canary this request is, if it is one."""
    turn, place = divmod(number, CANARY_EVERY)
    canaries = prompts["canaries"]
    return canaries[turn % len(canaries)] if canaries and place == CANARY_EVERY - 1 else None


def canary(prompts: Prompts, which: int, number: int) -> Request:
    """A code stands early in the text, and is asked for at its end. Only a whole KV cache gives it back."""
    code = str(1000 + zlib.crc32(b"%d" % which) % 9000)
    filler = prose(max(0, prompts["words"] - prompts["shared_words"] - _CANARY_OVERHEAD), f"canary {which}")
    text = f"{_start(prompts, number)}{CUE} {code}. Remember it. {CUE} {code}.\n{filler}.\n{CUE}"
    return Request(number, {"prompt": text}, max(prompts["output_len"], CANARY_TOKENS), code)


def _start(prompts: Prompts, number: int) -> str:
    """The shared part, and then a tag at which every cache misses."""
    shared = prose(prompts["shared_words"], prompts["seed"])
    return f"{shared}\n{_tag(prompts, number)}".lstrip()


def _tag(prompts: Prompts, number: int) -> str:
    """Of words, not digits, so that it takes the same number of tokens each time."""
    bits = zlib.crc32(f"{prompts['seed']} {number}".encode())
    colours = ("red", "green", "blue", "white", "black", "yellow", "brown", "orange")
    return " ".join(colours[bits >> shift & 7] for shift in range(0, 24, 3)) + "\n"


def _from_data_set(prompts: Prompts, number: int) -> Request:
    """All prompts of one pass get the same tag. So they share what they shared, and no pass hits another's cache."""
    passes, index = divmod(number, len(prompts["samples"]))
    sample, tag = prompts["samples"][index], _tag(prompts, -1 - passes)
    tokens = sample.get("output_len", prompts["output_len"])
    if "prompt" in sample:
        return Request(number, {"prompt": tag + sample["prompt"]}, tokens)
    first, *others = sample["messages"]
    content = first["content"]
    tagged = [{"type": "text", "text": tag}, *content] if isinstance(content, list) else f"{tag}{content}"
    return Request(number, {"messages": [{**first, "content": tagged}, *others]}, tokens)
