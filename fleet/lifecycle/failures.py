"""Tell the user why a starting process died, and whether another attempt can help."""

from __future__ import annotations

import re
import threading
from typing import TYPE_CHECKING

from fleet.errors import Failed
from fleet.events import Event, Listener
from fleet.lifecycle.endings import after_how_long
from fleet.lifecycle.log_sources import lines_in, source_of
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.startup import Died
from fleet.plan.script import SCRIPT_REFUSED
from fleet.remote.logs import reader
from fleet.ssh import Pool
from fleet.text import masked

if TYPE_CHECKING:
    from fleet.diagnose import Cause

TAIL_LINES, TAIL_WIDTH = 12, 300


class WorthRetrying(Failed):
    pass


class Explainer:
    def __init__(self, pool: Pool, name: str, api_key: str, emit: Listener) -> None:
        self._pool, self._name, self._api_key, self._emit = pool, name, api_key, emit
        self._tails_shown: set[str] = set()
        self._lock = threading.Lock()

    def announce(self, died: Died) -> str:
        """Say at once what died, since stopping the other ranks takes time. Returns the end of its log."""
        spec, what = died.spec, after_how_long(died.ending)
        data = self._pool.link(spec["host"]).call(reader.tail, name=self._name, process=spec["id"], lines=TAIL_LINES)
        tail = "\n".join(line[:TAIL_WIDTH] for line in lines_in(data, self._secrets))
        self._emit(Event("process", spec["label"], what, spec["host"], "failed"))
        self._emit(Event("warning", spec["label"], f"{source_of(spec)} {what}. {self._once(tail)}", spec["host"]))
        return tail

    def explain(
        self, instance: InstanceSpec, died: Died, tail: str, number: int, tries: int, may_retry: bool
    ) -> Failed:
        """The error for attempt `number`, with the first cause in the logs of all ranks."""
        from fleet.lifecycle.causes import find_cause  # a launch that goes well never loads the signatures

        spec, where = died.spec, source_of(died.spec)
        dead_first = sorted(instance.specs, key=lambda other: other is not spec)
        diagnosis, _ = find_cause(self._pool, self._name, dead_first, {where: died.ending})
        cause = diagnosis.cause
        will_recur = died.ending["status"] == SCRIPT_REFUSED or (cause is not None and cause.transient is False)
        count = f"attempt {number} of {tries}"
        if will_recur and number < tries:
            count += ", not retried: it would fail the same way"
        error = WorthRetrying if may_retry and not will_recur and number < tries else Failed
        return error(
            f"{where} {after_how_long(died.ending)} ({count})",
            evidence=masked(_evidence(cause, where, tail), self._secrets),
            fix="\n".join(filter(None, [cause.advice if cause else None, f"Full log: fleet logs {spec['role']}"])),
        )

    @property
    def _secrets(self) -> list[str]:
        return [self._api_key, *self._pool.secrets]

    def _once(self, tail: str) -> str:
        """Instances and attempts that fail alike show the end of their logs only once."""
        if not tail:
            return "Its log is empty."
        without_numbers = re.sub(r"\d+", "", "\n".join(tail.split("\n")[-3:]))  # pids and times always differ
        with self._lock:
            is_new = without_numbers not in self._tails_shown
            self._tails_shown.add(without_numbers)
        return f"Its log ends:\n{tail}" if is_new else "Its log ends like the one above."


def _evidence(cause: Cause | None, where: str, tail: str) -> str:
    if cause is None or (not cause.number and cause.kind != "host-oom"):
        return tail  # the headline has said how it ended
    frame = cause.where if cause.kind == "broken-code" else ""
    elsewhere = f"(in {cause.source})" if cause.source != where else ""
    return "\n".join(filter(None, [frame, cause.line, elsewhere]))
