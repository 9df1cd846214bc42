"""Launch one wave: start each instance in its turn, wait for it, and retry it whole."""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing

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
from fleet.events import Event, Listener
from fleet.lifecycle.changes import Wave
from fleet.lifecycle.chips import busy_chips
from fleet.lifecycle.conflicts import chips_taken, refuse_claim
from fleet.lifecycle.failures import Explainer, WorthRetrying
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.log_sources import source_of
from fleet.lifecycle.options import Options
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.startup import Died, PortTaken, follow_startup
from fleet.remote.gateway import server
from fleet.remote.lifecycle import control, supervisor
from fleet.remote.logs import oom, reader
from fleet.remote.types import ProcessSpec, Program
from fleet.ssh.bootstrap import sources_for
from fleet.ssh.link import Stream

CHIP_WAIT_SECONDS = 60


class Launcher:
    """Each instance has a thread. The first that fails for good ends the launch, and the healthy ones keep running."""

    def __init__(
        self,
        hosts: DeploymentHosts,
        wave: Wave,
        options: Options,
        emit: Listener,
        touched: Collection[str],
        shared_chips: Mapping[str, set[int]],
    ) -> None:
        self.pool, self.name, self.wave, self.options, self.emit = hosts.pool, hosts.name, wave, options, emit
        self.touched = set(touched)  # the processes that we have stopped or started
        self.to_start = set(wave.start)
        self.shared_chips = shared_chips
        self.deadline = None if options.timeout is None else time.monotonic() + options.timeout
        self.explainer = Explainer(hosts.pool, hosts.name, options.api_key, emit)
        self.ready: set[str] = set()
        self.failures: list[BaseException] = []
        self.over = threading.Event()

    def run(self) -> None:
        threads = []
        for instance in self.wave.instances:
            next_may_begin = threading.Event()
            threads.append(threading.Thread(target=self._launch, args=(instance, next_may_begin), daemon=True))
            threads[-1].start()
            next_may_begin.wait()
        for thread in threads:
            thread.join()
        if self.failures:
            raise self.failures[0]

    def _launch(self, instance: InstanceSpec, next_may_begin: threading.Event) -> None:
        tries = instance.specs[0]["retries"] + 1
        retrying = Retrying(
            retry=retry_if_exception_type(WorthRetrying),
            stop=stop_after_attempt(tries) | stop_when_event_set(self.over),
            wait=wait_exponential(max=30),
            sleep=self._pause,
            reraise=True,
        )
        try:
            for attempt in retrying:
                with attempt:
                    self._attempt(instance, attempt.retry_state.attempt_number, tries, next_may_begin)
        except BaseException as error:
            self.failures.append(error)
        finally:
            self.over.set()
            next_may_begin.set()

    def _attempt(self, instance: InstanceSpec, number: int, tries: int, next_may_begin: threading.Event) -> None:
        starts = number > 1 or instance.id in self.to_start
        if starts:
            if self.wave.unchecked or any(spec["id"] in self.touched for spec in instance.specs):
                self._wait_for_chips(instance)
            self._wait_for_dependencies(instance, next_may_begin)
            if self.over.is_set():
                return
            self._start(instance)
        next_may_begin.set()
        try:
            self._watch_until_all_are_ready(instance)
        except PortTaken as taken:
            self.ready.discard(instance.id)
            raise self._give_up_port(instance, taken) from None
        except Died as died:
            self.ready.discard(instance.id)
            self._report(instance, "stopped", "stopped")
            tail = self.explainer.announce(died)
            all_gone = self._stop(instance)
            if died.before_watch and all_gone and not starts:
                # It died while the hosts were being prepared. That was not an attempt of ours, so start it now.
                self.touched.update(spec["id"] for spec in instance.specs)
                self.to_start.add(instance.id)
                self._attempt(instance, number, tries, next_may_begin)
                return
            error = self.explainer.explain(instance, died, tail, number, tries, may_retry=all_gone)
            if isinstance(error, WorthRetrying):
                self._report(instance, "waiting", f"attempt {number + 1} of {tries} is next")
            raise error from None

    def _wait_for_dependencies(self, instance: InstanceSpec, next_may_begin: threading.Event) -> None:
        needed = set(instance.after) & {other.id for other in self.wave.instances}
        if not needed <= self.ready:
            roles = sorted({other.rpartition(".")[0] for other in needed})
            self._report(instance, "waiting", f"waiting for {', '.join(roles)}")
            next_may_begin.set()
        while not needed <= self.ready and not self.over.is_set():
            self._pause(0.02)

    def _wait_for_chips(self, instance: InstanceSpec) -> None:
        """The driver frees memory some time after its process has died, and a colleague may take the chips first."""

        def require_free() -> None:
            for host, chips in busy_chips(self.pool, instance.specs).items():
                if taken := {chip.id for chip in chips} - self.shared_chips.get(host, set()):
                    self._report(instance, "waiting", "waiting for its chips")
                    raise chips_taken(instance.id, host, taken)

        Retrying(
            retry=retry_if_exception_type(Refused),
            stop=stop_after_delay(CHIP_WAIT_SECONDS) | stop_when_event_set(self.over),
            wait=wait_fixed(2),
            sleep=self._pause,
            reraise=True,
        )(require_free)

    def _start(self, instance: InstanceSpec) -> None:
        specs = {spec["id"]: spec for spec in instance.specs}
        self.touched.update(specs)
        self._report(instance, "starting", "starting")
        start_id = uuid.uuid4().hex[:8]
        try:
            self.pool.all(specs, lambda process: self._start_rank(instance, specs[process], start_id))
        except FleetError:
            self._stop(instance)
            raise

    def _start_rank(self, instance: InstanceSpec, spec: ProcessSpec, start_id: str) -> None:
        started = self.pool.link(spec["host"]).call(
            control.start,
            name=self.name,
            spec=spec,
            scripts=instance.scripts(spec["id"]),
            programs=_programs_for(spec),
            token=uuid.uuid4().hex,
            start_id=start_id,
            owner=self.options.owner,
            secret=self.options.api_key if spec["settings"]["api key"] else "",
        )
        if "in_the_way" in started:
            refuse_claim(spec, started["in_the_way"])

    def _watch_until_all_are_ready(self, instance: InstanceSpec) -> None:
        """A ready instance is still watched, as it may die while the others load."""
        with ExitStack() as streams:
            for spec in instance.specs:
                if spec["id"] in self.touched:  # the kernel names what it kills by pid, so the host notes the pids
                    notes: Stream[None] = self.pool.link(spec["host"]).stream(
                        oom.note_processes, name=self.name, process=spec["id"]
                    )
                    streams.enter_context(notes)
            readiness = follow_startup(self.pool, self.name, instance, self.deadline, self.emit)
            for ready in streams.enter_context(closing(readiness)):
                if ready:
                    self.ready.add(instance.id)
                if self.over.is_set() or len(self.ready) == len(self.wave.instances):
                    return

    def _give_up_port(self, instance: InstanceSpec, taken: PortTaken) -> Failed:
        spec = taken.spec
        self._stop(instance, blame=spec["id"])
        self.pool.link(spec["host"]).call(reader.remark, name=self.name, process=spec["id"], text=taken.why)
        self._report(instance, "failed", "port taken")
        return Failed(f"{source_of(spec)}: {taken.why}", fix="`fleet check` names the holder. Or use another port.")

    def _stop(self, instance: InstanceSpec, blame: str = "") -> bool:
        """Whether every rank is known to be gone. The process to `blame` stays on record as failed."""
        hosts = {spec["id"]: spec["host"] for spec in instance.specs}

        def stop(process: str) -> None:
            self.pool.link(hosts[process]).call(control.stop, name=self.name, process=process, blame=process == blame)

        errors = [result for result in self.pool.each(hosts, stop).values() if isinstance(result, FleetError)]
        for error in errors:
            self.emit(Event("warning", instance.id, str(error)))
        return not errors

    def _pause(self, seconds: float) -> None:
        self.over.wait(seconds)

    def _report(self, instance: InstanceSpec, state: str, stage: str) -> None:
        for spec in instance.specs:
            self.emit(Event("process", spec["label"], stage, spec["host"], state))


def _programs_for(spec: ProcessSpec) -> dict[str, Program]:
    mains = {"supervisor": supervisor.main, **({"gateway": server.main} if spec["kind"] == "gateway" else {})}
    return {name: Program(main=main.__module__, modules=sources_for(main)) for name, main in mains.items()}
