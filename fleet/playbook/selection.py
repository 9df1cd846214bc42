"""Which hosts run together, and which tasks run at all. Pure."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from fleet.playbook.options import batch_sizes


def batches(names: list[str], serial: object, where: str) -> Iterator[list[str]]:
    """The last size repeats until no host is left."""
    sizes = batch_sizes(serial, len(names), where)
    for count in itertools.chain(sizes, itertools.repeat(sizes[-1])):
        if not names:
            return
        yield names[:count]
        names = names[count:]


def selected(own: Sequence[str], tags: set[str], skip_tags: set[str]) -> bool:
    """Whether a task with its `own` tags runs, by Ansible's rules for --tags and --skip-tags."""
    answers_to = set(own) or {"untagged"}
    if "never" not in own:
        answers_to |= {"all", "tagged"} if own else {"all"}
    if "always" in own:  # it runs unless it is skipped by a tag other than `all`
        return not skip_tags & (answers_to - {"all"} | set(own))
    return bool((tags or {"all"}) & answers_to) and not skip_tags & answers_to
