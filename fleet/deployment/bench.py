"""fleet bench: put load on the service from its own host, and store what came of it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fleet.deployment.session import Launched, Session
from fleet.errors import Failed, raise_worst
from fleet.events import Event, Listener
from fleet.inventory import Workload, parse_inventory
from fleet.lifecycle.client import COMPLETIONS, Client, parsed
from fleet.lifecycle.log_sources import source_of
from fleet.lifecycle.readings import servers_of, take_readings
from fleet.lifecycle.revisions.launch import commits_of
from fleet.lifecycle.verify import first_not_ready
from fleet.measure import answers, runs, sides
from fleet.measure.calibration import Calibration, calibrate
from fleet.measure.load import LoadClient
from fleet.measure.meter import Meter
from fleet.measure.results import Answers, Part, Point, Run
from fleet.measure.search import FIRST_CONCURRENCY, Search, best_of, given_levels, points_of
from fleet.measure.settings import settings_of
from fleet.measure.validity import cache_share
from fleet.measure.window import Level
from fleet.measure.workload import choose, samples_of
from fleet.remote.lifecycle import readiness
from fleet.remote.measure.types import Target
from fleet.text import masked

ANSWER_SECONDS = 600


def bench(session: Session, name: str | None, flags: Mapping[str, object], emit: Listener) -> Run:
    written = session.written
    if name and written is None:
        written = parse_inventory(session.launched().record["inventory"], session.name)
    return bench_workload(session, choose(written.workloads if written else {}, name, flags), emit)


def bench_workload(session: Session, workload: Workload, emit: Listener, finds_capacity: bool = False) -> Run:
    """With `finds_capacity`, a workload that names no load and no SLO gets more clients until it gains no more."""
    subject = Subject.ready_for(session, workload, emit)
    prefix = None if workload.dataset else workload.prefix
    meter = Meter(subject.client, subject.calibration, workload.seconds, workload.slo, prefix, emit)
    if not subject.calibration.prompts["canaries"]:
        meter.warnings.append("No canary prompt was mixed in: the answers are too short, or the model passes none.")
    idle_answers = _answers(subject.client, emit)

    levels = given_levels(workload) or ([] if workload.slo or finds_capacity else [Level(FIRST_CONCURRENCY)])
    for level in levels:
        if not meter.problems:
            meter.measure(level)
    if not levels:
        meter.search(Search(workload.slo))
    best = best_of(points_of(meter.measured), workload.slo)
    return subject.store(meter, best, "service", idle_answers)


def bench_side(session: Session, workload: Workload, side: Part, prefill_caches: bool, emit: Listener) -> Run:
    """The most requests a second that prefill or decode takes within its part of the SLO."""
    subject, search = Subject.ready_for(session, workload, emit), sides.search_for(side, workload)
    if side == "prefill":
        calibration, prefix = sides.for_prefill(subject.calibration), None if workload.dataset else workload.prefix
    else:
        calibration, prefix = sides.for_decode(subject.calibration, prefill_caches), None
    meter = Meter(subject.client, calibration, workload.seconds, search.slo, prefix, emit, title=f"{side} alone, ")
    meter.search(search)
    best = sides.capacity_of(search, meter.measured)
    if side == "decode" and not prefill_caches:
        meter.warnings.append(
            "Decode was measured with short prompts, as prefill has no prefix cache. That flatters it."
        )
    if side == "decode" and best and best.bottleneck == "prefill":
        meter.warnings.append("Prefill held decode back, so decode can do more than was measured.")
    return subject.store(meter, best, side, [])


def prefill_caches(session: Session, workload: Workload, emit: Listener) -> bool:
    """Whether a prompt that is sent again comes from prefill's cache. Each rank has a cache of its own."""
    subject = Subject.ready_for(session, workload, emit)
    client, prompts = subject.client, sides.for_prefill(subject.calibration).fresh_prompts()
    before = take_readings(client, servers_of(client))
    for _ in range(1 + sum(rank.spec["kind"] == "prefill" for rank in before.values())):
        subject.calibration.client.ask({**prompts, "shared_words": 0})
    return bool(cache_share(before, take_readings(client, servers_of(client))))


@dataclass(frozen=True)
class Subject:
    """A service that is ready to be measured."""

    session: Session
    client: Client
    workload: Workload
    calibration: Calibration

    @classmethod
    def ready_for(cls, session: Session, workload: Workload, emit: Listener) -> Subject:
        samples = samples_of(workload)
        runs.require_writable()
        client = ready_client(session.launched())
        front, link = client.front, client.link_to(client.front)
        address = link.call(readiness.address_of, name=session.name, process=front["id"])
        if not (address and front["port"]):
            raise Failed(f"{source_of(front)} is not listening", fix="See `fleet status`.")
        target = Target(address=address, port=front["port"], key=client.key, model=client.record["model"], chat=False)
        emit(Event("task", "trying single requests"))
        return cls(session, client, workload, calibrate(LoadClient(link, target), workload, samples))

    def store(self, meter: Meter, best: Point | None, part: Part, idle_answers: list[Answers]) -> Run:
        specs = self.client.ready_specs()
        problems = [masked(problem, [self.client.key]) for problem in [*meter.problems, *self._changes()]]
        run = Run(
            run="",
            name=self.session.name,
            time=time.time(),
            simulated=self.session.is_simulated,
            part=part,
            workload=self.workload.model_dump(mode="json", exclude={"input_len"} if self.workload.dataset else None),
            problems=problems,
            warnings=list(dict.fromkeys(meter.warnings)),
            points=points_of(meter.measured),
            best=best,
            revision=self.client.record.get("revision"),
            images=sorted({image for spec in specs if (image := spec["place"]["image"])}),
            commits={fork: commit for spec in specs for fork, commit in commits_of(spec).items()},
            settings=settings_of(specs),
            answers=idle_answers,
        )
        if problems:
            run = replace(run, best=None, points=[replace(point, meets_slo=None) for point in run.points])
        return runs.save(run)

    def _changes(self) -> list[str]:
        """A proxy can hide a server that died, and a colleague may have changed the deployment meanwhile."""
        before, after = self.client.state, self.session.launched().state
        changes = [error.message for error in after.errors.values()]
        for wanted in [] if changes else self.client.record["processes"]:
            old, new = before.process(wanted), after.process(wanted)
            if not (old and new and new.state == "ready" and new.attempt == old.attempt):
                changes.append(f"{source_of(wanted)} ended or restarted during the run")
        return changes


def ready_client(launched: Launched) -> Client:
    """Figures of a service that is partly down would pass for those of the whole."""
    raise_worst(launched.state.errors.values())
    client = launched.client()
    if failure := first_not_ready(launched.state, launched.record):
        raise failure
    return client


def _answers(client: Client, emit: Listener) -> list[Answers]:
    """One at a time, and then all at once. The difference is how much the service differs from itself."""
    emit(Event("task", "recording answers to compare with other runs"))

    def ask(prompt: str) -> list[dict[str, float]]:
        body = client.with_model({"prompt": prompt, **answers.REQUEST})
        return answers.answer_in(parsed(client.fetch(client.front, COMPLETIONS, body, ANSWER_SECONDS)["body"]))

    alone = [ask(prompt) for prompt in answers.PROMPTS]
    return [alone, list(client.pool.all(answers.PROMPTS, ask).values())] if any(alone) else []
