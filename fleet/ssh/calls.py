"""A call of a function of fleet/remote, as every kind of link sends it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ParamSpec

from fleet.errors import FleetError
from fleet.remote.channel import frames
from fleet.ssh.bootstrap import sources_for, wire_name
from fleet.ssh.errors import RemoteError, RemoteProblem, ToolTimedOut

if TYPE_CHECKING:
    from fleet.remote.channel.types import Failure

P = ParamSpec("P")


@dataclass(frozen=True)
class Call:
    function: Callable[..., object]
    arguments: Mapping[str, object]

    @classmethod
    def of(cls, function: Callable[P, object], /, *positional: P.args, **named: P.kwargs) -> Call:
        """On the wire every argument has a name."""
        if not positional:
            return cls(function, named)
        names = list(inspect.signature(function).parameters)[: len(positional)]
        return cls(function, dict(**dict(zip(names, positional, strict=True)), **named))

    def encode(self, kind: int, request: int) -> bytes:
        return frames.encode(kind, request, [wire_name(self.function), self.arguments], pack=True)

    def sources(self, sent: set[str]) -> bytes:
        """What has to go before the request: the modules that the helper still lacks. Those are added to `sent`."""
        sources = sources_for(self.function, sent)
        sent.update(sources)
        return _encoded(tuple(sorted(sources.items()))) if sources else b""


@functools.lru_cache(maxsize=64)
def _encoded(sources: tuple[tuple[str, str], ...]) -> bytes:
    """Every host gets the same modules, so they are compressed once."""
    return frames.encode(frames.SOURCES, 0, dict(sources), pack=True)


def error_from(host: str, failure: Failure) -> FleetError:
    if "message" in failure:
        return RemoteProblem(host, failure["message"], failure["fix"], failure["refused"])
    if "argv" in failure:
        return ToolTimedOut(host, failure["argv"], failure["seconds"])
    return RemoteError(host, failure["type"], failure["reason"], failure["errno"])
