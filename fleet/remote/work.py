"""Marks a function that the controller calls with what it does, for when the user has to wait for it.

Only the controller reads the marks. See fleet/ssh/work.py.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Literal, TypeVar

    Function = TypeVar("Function", bound=Callable[..., object])
    Limit = Literal["quick", "slow", None]
    Hung = Literal["disk", "file", "docker", "disk or docker"]

MARKS: dict[Callable[..., object], tuple[str, Limit, Hung, str, bool]] = {}


def work(
    doing: str, limit: Limit = "quick", hung: Hung = "disk", shows: str = "", expects_output: bool = False
) -> Callable[[Function], Function]:
    """`doing` completes "HOST: still ..." and "HOST: gave up ...".

    `limit` is how long it may be quiet. "slow" is for a function that runs tools with timeouts of their own.
    `hung` is what the user should suspect when fleet gives up.
    `shows` names the one argument that follows `doing`. It must never hold a secret, a script or a task's argument.
    With `expects_output`, a stream counts as quiet even while it says that it is idle.
    """

    def mark(function: Function) -> Function:
        MARKS[function] = (doing, limit, hung, shows, expects_output)
        return function

    return mark
