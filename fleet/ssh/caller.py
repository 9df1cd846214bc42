"""Calling a function of fleet/remote, whether on a host or on the controller itself."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Generic, ParamSpec, Protocol, TypeVar

from fleet.remote.channel.calls import described
from fleet.ssh.calls import error_from
from fleet.ssh.work import Work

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


class Controller:
    """The controller as one more host. Unlike InProcess, it reports a function's exception as a link does."""

    host = "the controller"
    executable = sys.executable

    def call(self, function: Callable[P, R], /, *_: P.args, **arguments: P.kwargs) -> R:
        with _as_on_a_host():
            return function(*_, **arguments)

    def stream(
        self, function: Callable[P, Iterator[R | None]], /, *_: P.args, **arguments: P.kwargs
    ) -> ControllerStream[R]:
        return ControllerStream(_without_idling(function(*_, **arguments)))


class ControllerStream(Generic[R]):
    def __init__(self, items: Generator[R, None, None]) -> None:
        self._items = items

    def __iter__(self) -> ControllerStream[R]:
        return self

    def __next__(self) -> R:
        with _as_on_a_host():
            for item in self._items:
                return item
        raise StopIteration

    def wait_for(self, work: Work) -> None:
        """The user can see for themselves whether their own machine hangs."""

    def close(self) -> None:
        self._items.close()


@contextlib.contextmanager
def _as_on_a_host() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise error_from(Controller.host, described(error)) from None


def _without_idling(items: Iterator[R | None]) -> Generator[R, None, None]:
    """A host's generator yields None while it is idle, which a link does not pass on."""
    try:
        yield from (item for item in items if item is not None)
    finally:
        if isinstance(items, Generator):
            items.close()
