"""Calling a function of fleet/remote, whether on a host or on the controller itself."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Items(Protocol[R_co]):
    """What a generator yields. `close` stops it early."""

    def __iter__(self) -> Iterator[R_co]: ...

    def __next__(self) -> R_co: ...

    def close(self) -> None: ...


class Caller(Protocol):
    """The part of a Link that needs no connection. Arguments go by keyword."""

    def call(self, function: Callable[P, R], /, *_: P.args, **arguments: P.kwargs) -> R: ...

    def stream(self, function: Callable[P, Iterator[R | None]], /, *_: P.args, **arguments: P.kwargs) -> Items[R]: ...


class InProcess:
    """A Caller that runs the function in this process."""

    def call(self, function: Callable[P, R], /, *_: P.args, **arguments: P.kwargs) -> R:
        return function(*_, **arguments)

    def stream(self, function: Callable[P, Iterator[R | None]], /, *_: P.args, **arguments: P.kwargs) -> Items[R]:
        return _without_idling(function(*_, **arguments))


def _without_idling(items: Iterator[R | None]) -> Generator[R, None, None]:
    """A host's generator yields None while it is idle, which a link does not pass on."""
    try:
        yield from (item for item in items if item is not None)
    finally:
        if isinstance(items, Generator):
            items.close()
