"""The shapes of what helpers send. Only the controller imports this file at run time."""

from __future__ import annotations

from typing import TypedDict


class Output(TypedDict, total=False):
    """One item of a command's output. It has exactly one of these keys, and `rc` comes last."""

    out: bytes
    err: bytes
    rc: int


class Failure(TypedDict, total=False):
    """An exception on a host. It has the keys of exactly one of these three groups."""

    # A `Problem`, which is meant for the user.
    message: str
    fix: str
    refused: bool
    # A program that timed out.
    argv: list[str]
    seconds: float
    # Any other exception.
    type: str
    reason: str
    errno: int | None
