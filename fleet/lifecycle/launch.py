"""Walk the graph of instances: start each in its turn, wait for it, and retry it whole."""

from __future__ import annotations

import re
import threading
import time
import uuid
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from tenacity import (
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    stop_when_event_set,
    wait_exponential,
    wait_fixed,
)

from fleet.errors import Failed, FleetError, Refused
from fleet.events import Event
from fleet.lifecycle.chips import busy_chips
from fleet.lifecycle.log_sources import how_and_when, lines_in, source_of
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.watch import Died, watch
from fleet.plan.script import SCRIPT_REFUSED
from fleet.records import ProcessSpec
from fleet.remote.lifecycle import supervisor
from fleet.ssh.bootstrap import sources_for
from fleet.tasks.rollout import Rollout
from fleet.text import masked, ranges

if TYPE_CHECKING:
    from fleet.diagnose import Cause

TAIL_LINES, TAIL_WIDTH = 12, 300
CHIP_WAIT_SECONDS = 60


class _WorthRetrying(Failed):
    pass


class Launch:
    """One thread an instance. The first that fails for good ends the launch; the healthy ones keep running."""

    def __init__(self, rollout: Rollout, units: Sequence[InstanceSpec], starting: Collection[str]) -> None:
        self.rollout, self.units, self.starting = rollout, units, starting
        self.name = rollout.plan.name
        self.deadline = None if rollout.timeout is None else time.monotonic() + rollout.timeout
        self.ready: set[str] = set()
        self.failures: list[BaseException] = []
        self.over = threading.Event()
        self.tails_shown: set[str] = set()
        self.lock = threading.Lock()

    def run(self) -> None:
        threads = []
        for unit in self.units:
            had_its_turn = threading.Event()
            threads.append(threading.Thread(target=self._tend, args=(unit, had_its_turn), daemon=True))
            threads[-1].start()
            had_its_turn.wait()
        for thread in threads:
            thread.join()
        if self.failures:
            raise self.failures[0]

    def _tend(self, unit: InstanceSpec, had_its_turn: threading.Event) -> None:
        tries = unit.specs[0]["retries"] + 1
        retrying = Retrying(
            retry=retry_if_exception_type(_WorthRetrying),
            stop=stop_after_attempt(tries) | stop_when_event_set(self.over),
            wait=wait_exponential(max=30),
            sleep=self._pause,
            reraise=True,
        )
        try:
            for attempt in retrying:
                with attempt:
                    self._try(unit, attempt.retry_state.attempt_number, tries, had_its_turn)
        except BaseException as error:
            self.failures.append(error)
        finally:
            self.over.set()
            had_its_turn.set()

    def _pause(self, seconds: float) -> None:
        self.over.wait(seconds)

    def _try(self, unit: InstanceSpec, number: int, tries: int, had_its_turn: threading.Event) -> None:
        if any(spec["id"] in self.rollout.touched for spec in unit.specs):
            self._wait_for_chips(unit)
        if number > 1 or unit.id in self.starting:
            self._wait_for_needs(unit, had_its_turn)
            if self.over.is_set():
                return
            self._start(unit)
        had_its_turn.set()
        try:
            with self._note_processes(unit), closing(watch(self.rollout, unit, self.deadline)) as readiness:
                for ready in readiness:
                    if ready:
                        self.ready.add(unit.id)
                    if self.over.is_set() or len(self.ready) == len(self.units):
                        return
        except Died as died:
            self.ready.discard(unit.id)
            raise self._explain(unit, died, number, tries) from None

    def _wait_for_needs(self, unit: InstanceSpec, had_its_turn: threading.Event) -> None:
        needs = set(unit.after) & {other.id for other in self.units}
        if not needs <= self.ready:
            self._report(unit, "waiting", f"waiting for {', '.join(sorted({n.rpartition('.')[0] for n in needs}))}")
            had_its_turn.set()
        while not needs <= self.ready and not self.over.wait(0.02):
            pass

    def _wait_for_chips(self, unit: InstanceSpec) -> None:
        """The driver gives memory back some time after its user has died, and a colleague may be quicker."""

        def require_free() -> None:
            for host, chips in busy_chips(self.rollout.pool, unit.specs).items():
                if taken := {chip.id for chip in chips} - self.rollout.shared_chips.get(host, set()):
                    self._report(unit, "waiting", "waiting for its chips")
                    raise chips_taken(unit, host, taken)

        Retrying(
            retry=retry_if_exception_type(Refused),
            stop=stop_after_delay(CHIP_WAIT_SECONDS) | stop_when_event_set(self.over),
            wait=wait_fixed(2),
            sleep=self._pause,
            reraise=True,
        )(require_free)

    def _start(self, unit: InstanceSpec) -> None:
        specs = {spec["id"]: spec for spec in unit.specs}
        self.rollout.touched.update(specs)
        self._report(unit, "starting", "starting")
        start_id = uuid.uuid4().hex[:8]
        try:
            self.rollout.pool.all(specs, lambda process: self._start_rank(unit, specs[process], start_id))
        except FleetError:
            self._stop(unit)
            raise

    def _start_rank(self, unit: InstanceSpec, spec: ProcessSpec, start_id: str) -> None:
        started = self.rollout.pool.link(spec["host"]).call(
            "lifecycle.control.start",
            name=self.name,
            spec=spec,
            scripts=unit.scripts(spec),
            code=sources_for(supervisor.main),
            token=uuid.uuid4().hex,
            start_id=start_id,
            owner=self.rollout.owner,
            secret=self.rollout.api_key if spec["settings"]["api key"] else "",
        )
        if "in_the_way" in started and (refusal := in_the_way(spec, started["in_the_way"])):
            raise refusal

    def _stop(self, unit: InstanceSpec, blame: str = "") -> bool:
        """Whether every rank is known to be gone."""
        hosts, pool = {spec["id"]: spec["host"] for spec in unit.specs}, self.rollout.pool
        results = pool.each(
            hosts,
            lambda p: pool.link(hosts[p]).call("lifecycle.control.stop", name=self.name, process=p, blame=p == blame),
        )
        errors = [result for result in results.values() if isinstance(result, FleetError)]
        for error in errors:
            self.rollout.emit(Event("warning", unit.id, str(error)))
        return not errors

    def _note_processes(self, unit: InstanceSpec) -> ExitStack:
        """While this is open, the hosts note each rank's pids, by which the kernel names what it kills."""
        with ExitStack() as streams:
            for spec in unit.specs:
                if spec["id"] in self.rollout.touched:
                    link = self.rollout.pool.link(spec["host"])
                    streams.enter_context(
                        closing(link.stream("logs.oom.note_processes", name=self.name, process=spec["id"]))
                    )
            return streams.pop_all()

    def _explain(self, unit: InstanceSpec, died: Died, number: int, tries: int) -> Failed:
        """Say at once what died, stop the other ranks, then find the cause and decide whether to try again."""
        from fleet.lifecycle.causes import find_cause  # a launch that goes well never loads the signatures

        spec, ending, pool = died.spec, died.report.get("ending"), self.rollout.pool
        where, secrets = source_of(spec), self.rollout.secrets
        if not ending:
            self._stop(unit, blame=spec["id"])
            pool.link(spec["host"]).call(
                "logs.reader.remark", name=self.name, process=spec["id"], text=died.report["why"]
            )
            self._report(unit, "failed", "port taken")
            return Failed(f"{where}: {died.report['why']}", fix="`fleet check` names the holder. Or use another port.")
        what = how_and_when(ending)
        data = pool.link(spec["host"]).call("logs.reader.tail", name=self.name, process=spec["id"], lines=TAIL_LINES)
        tail = "\n".join(line[:TAIL_WIDTH] for line in lines_in(data, secrets))
        self._report(unit, "stopped", "stopped")
        self.rollout.emit(Event("process", spec["label"], what, spec["host"], "failed"))
        self.rollout.emit(Event("warning", spec["label"], f"{where} {what}. {self._once(tail)}", spec["host"]))
        stopped = self._stop(unit)
        specs = sorted(unit.specs, key=lambda other: other is not spec)
        cause = find_cause(pool, self.name, specs, {where: ending})[0].cause
        certain = ending["status"] == SCRIPT_REFUSED or (cause is not None and cause.transient is False)
        count = f"attempt {number} of {tries}"
        if certain and number < tries:
            count += ", not retried: it would fail the same way"
        fix = "\n".join(filter(None, [cause.advice if cause else None, f"Full log: fleet logs {spec['role']}"]))
        again = stopped and not certain and number < tries
        if again:
            self._report(unit, "waiting", f"attempt {number + 1} of {tries} is next")
        return (_WorthRetrying if again else Failed)(
            f"{where} {what} ({count})", evidence=masked(_evidence(cause, where, tail), secrets), fix=fix
        )

    def _once(self, tail: str) -> str:
        """Instances and attempts that fail alike show the end of their logs only once."""
        if not tail:
            return "Its log is empty."
        gist = re.sub(r"\d+", "", "\n".join(tail.split("\n")[-3:]))  # less pids and times
        with self.lock:
            is_new = gist not in self.tails_shown
            self.tails_shown.add(gist)
        return f"Its log ends:\n{tail}" if is_new else "Its log ends like the one above."

    def _report(self, unit: InstanceSpec, state: str, stage: str) -> None:
        for spec in unit.specs:
            self.rollout.emit(Event("process", spec["label"], stage, spec["host"], state))


def _evidence(cause: Cause | None, where: str, tail: str) -> str:
    if cause is None or (not cause.number and cause.kind != "host-oom"):
        return tail  # the headline has said how it ended
    frame = cause.where if cause.kind == "broken-code" else ""
    elsewhere = f"(in {cause.source})" if cause.source != where else ""
    return "\n".join(filter(None, [frame, cause.line, elsewhere]))


def chips_taken(unit: InstanceSpec, host: str, chips: set[int]) -> Refused:
    return Refused(
        f"{unit.id} is not started: chips {ranges(sorted(chips))} on {host} are in use",
        fix="`fleet ls` shows by what. Run `fleet up` once they are free.",
    )


def in_the_way(spec: ProcessSpec, claim: dict[str, Any]) -> Refused | None:
    chips, ports = set(claim["devices"]) & set(spec["devices"]), set(claim["ports"]) & set(spec["ports"])
    if not (chips or ports):
        return None
    what = f"chips {ranges(sorted(chips))}" if chips else f"port {min(ports)}"
    return Refused(
        f"{spec['label']} needs {what} on {spec['host']}, which {claim['name']} of {claim['owner']} holds",
        fix="`fleet ls` shows who holds what. Choose other chips or ports, or ask them to run `fleet down`.",
    )
