"""fleet sweep: check the candidates, launch and measure them round by round, and put the service back."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from fleet import records
from fleet.deployment.bench import bench_side, bench_workload, prefill_caches
from fleet.deployment.check import check
from fleet.deployment.down import down
from fleet.deployment.history import history
from fleet.deployment.rollback import rollback
from fleet.deployment.session import Session
from fleet.deployment.up import up
from fleet.errors import BadInput, Failed, FleetError, NothingUp, Refused, Unreachable
from fleet.events import Event, Listener
from fleet.inventory import Workload, to_data, to_yaml
from fleet.lifecycle.hosts import Locked
from fleet.lifecycle.options import Options
from fleet.lifecycle.state import NotOurs, ObservedProcess
from fleet.measure import runs
from fleet.measure.comparison import LEAST_NOISE
from fleet.measure.results import Run
from fleet.measure.sweep.candidates import inventory_with, splits_of, trials_of
from fleet.measure.sweep.schedule import Round, blame, next_round, rounds_left
from fleet.measure.sweep.state import State, Sweep, Trial
from fleet.measure.workload import choose, samples_of
from fleet.plan.model import BACK_ENDS
from fleet.text import counted

_NOT_THE_CANDIDATES_FAULT = (Unreachable, Locked, NotOurs)


@dataclass(frozen=True)
class Asked:
    tries: Sequence[str]
    splits: bool
    workload: str | None
    flags: Mapping[str, object]
    dry_run: bool
    resume: bool


def sweep(session: Session, asked: Asked, emit: Listener) -> Sweep:
    path = runs.folder() / f"sweep-{session.local_key}.json"
    state = _resumed(session, asked, path) if asked.resume else _begun(session, asked, path, emit)
    emit(Event("note", "layout", _announcement(state)))
    if asked.dry_run:
        return replace(state.result(session.is_simulated), loads=state.loads + rounds_left(state))

    try:
        runs.write(path, asdict(state))
        while round_ := next_round(state):
            _run_round(session, state, round_, path, emit)
            runs.write(path, asdict(state))
        _put_back(session, state, emit)
    except FleetError as error:
        error.fix = f"{error.fix}\nThe same command with --resume goes on from here, and puts the service back.".strip()
        raise
    path.unlink()
    done = state.result(session.is_simulated)
    _warn_of_a_tie(done, emit)
    return done


def _begun(session: Session, asked: Asked, path: Path, emit: Listener) -> State:
    if path.exists() and not asked.dry_run:
        raise Refused(
            f"a sweep of {session.name} has not finished, and the service may still have its settings",
            fix=f"Add --resume. To give it up, delete {path} and run `fleet rollback` or `fleet down`.",
        )
    written = session.written or session.inventory(emit)
    workload, text = choose(written.workloads, asked.workload, asked.flags), to_yaml(to_data(written))
    samples_of(workload)
    if workload.rate and not workload.slo:
        raise BadInput(
            "at a fixed rate, all candidates that keep up are equal", fix="Add --slo, or leave out the rate."
        )
    trials = trials_of(text, asked.tries, asked.splits)
    found = _running_revision(session)

    groups = {tuple(trial.shared): trial.shared for trial in trials if asked.splits}.values()
    splits = [split for shared in groups for split in splits_of(text, shared)]
    if asked.splits and not splits:
        emit(Event("warning", text="No other split of prefill and decode fits these hosts."))
    _check_trials(session, text, trials, emit)
    usable = [split for split in splits if not _objection(session, text, [*split.shared, *split.own], emit)]
    launched = session.launched().record["inventory"] if found else ""
    return State(text, list(asked.tries), to_data(workload), found, trials, usable, found_inventory=launched)


def _resumed(session: Session, asked: Asked, path: Path) -> State:
    state = runs.read(path, State)
    if state is None:
        problem = f"{path} is damaged" if path.exists() else f"{session.name} has no sweep to resume"
        raise BadInput(problem, fix="Delete it." if path.exists() else "Leave out --resume.")
    named = inventory_with(state.inventory, []).workloads
    has_workload = asked.workload or any(value is not None for value in asked.flags.values())
    same_workload = not has_workload or choose(named, asked.workload, asked.flags) == _workload(state)
    if list(asked.tries) not in ([], state.tries) or not same_workload:
        raise BadInput(
            "--resume: the sweep that has not finished has other candidates or another workload",
            evidence=" ".join(f"--try {shlex.quote(given)}" for given in state.tries),
            fix="Give --resume without them.",
        )
    return state


def _workload(state: State) -> Workload:
    return Workload.model_validate(state.workload)


def _running_revision(session: Session) -> int | None:
    try:
        state = session.launched().state
    except NothingUp:
        return None
    state.require_owner(records.whoami())
    current = next((revision.revision for revision in history(session) if revision.current), None)
    if current is None and any(process.alive for process in state.processes):
        raise Refused(
            f"{session.name} is up, but the hosts have no whole record of how, so a sweep could not put it back",
            fix="Run `fleet up` or `fleet down` first.",
        )
    return current


def _check_trials(session: Session, text: str, trials: list[Trial], emit: Listener) -> None:
    """A candidate that cannot start is skipped. If that leaves a part with none, the mistake is in the command."""
    for part in dict.fromkeys(trial.part for trial in trials):
        own = [trial for trial in trials if trial.part == part]
        objections = [_objection(session, text, trial.settings, emit) for trial in own]
        if objections[0] and all(objections):
            raise objections[0]
        for trial, objection in zip(own, objections, strict=True):
            if objection:
                trial.problem = str(objection)
                emit(Event("warning", text=f"Skipped: {objection}"))


def _objection(session: Session, text: str, settings: list[str], emit: Listener) -> FleetError | None:
    emit(Event("task", f"checking {_shown(settings)}"))
    try:
        with session.using(inventory_with(text, settings)):
            findings = check(session, Options(records.whoami()), _without_notes(emit))
    except BadInput as error:
        return BadInput(f"{_shown(settings)}: {error.message}", evidence=error.evidence, fix=error.fix)
    error_found = next((finding for finding in findings if finding.level == "error"), None)
    if error_found is None:
        return None
    return Refused(f"{_shown(settings)}: {error_found.message}", evidence=error_found.evidence, fix=error_found.fix)


def _announcement(state: State) -> str:
    pending = counted(sum(trial.is_pending for trial in state.trials), "candidate")
    splits = f" and {counted(len(state.splits), 'other split')}" if state.splits else ""
    loads = counted(rounds_left(state), "load")
    after = f"Then it goes back to revision {state.found}, with one more." if state.found else "Then it stops it all."
    return f"{pending}{splits} to measure, in at most {loads} of the weights if none fails. {after}"


def _run_round(session: Session, state: State, round_: Round, path: Path, emit: Listener) -> None:
    emit(Event("note", "layout", f"\nTrying {_shown(round_.settings)}"))
    measuring: list[str] = []
    try:
        _launch(session, state, round_.settings, path, emit)
        for trial in round_.trials:
            runs.write(path, asdict(state))
            measuring = [trial.part]
            _measure(session, state, trial, emit)
    except _NOT_THE_CANDIDATES_FAULT:
        raise
    except (Failed, Refused) as error:
        state.running = None
        failed_kinds = [process.kind for process in _processes(session) if process.state == "failed"]
        blame(round_.trials, failed_kinds or measuring, str(error))
        emit(Event("warning", text=f"{_shown(round_.settings)}: {error}"))


def _launch(session: Session, state: State, settings: list[str], path: Path, emit: Listener) -> None:
    """A load that fails or is interrupted has taken its time too, so it is counted first."""
    before = _engine_attempts(session)
    state.running, state.loads = None, state.loads + 1
    runs.write(path, asdict(state))

    def uncount_if_no_engine_started() -> None:
        if _engine_attempts(session) <= before:
            state.loads -= 1

    try:
        with session.using(inventory_with(state.inventory, settings)):
            options = Options(records.whoami(), inventory_path=session.path, trial=True)
            up(session, options, down_on_failure=False, emit=_without_notes(emit))
    except (Failed, Refused):
        uncount_if_no_engine_started()
        raise
    uncount_if_no_engine_started()
    state.running = settings


def _engine_attempts(session: Session) -> set[tuple[str, str, int]]:
    return {(one.host, one.id, one.attempt) for one in _processes(session) if one.kind in BACK_ENDS}


def _processes(session: Session) -> list[ObservedProcess]:
    try:
        return session.launched().state.processes
    except NothingUp:
        return []


def _measure(session: Session, state: State, trial: Trial, emit: Listener) -> None:
    run: Run
    if trial.part == "service":
        run = bench_workload(session, _workload(state), emit, finds_capacity=True)
    else:
        if state.prefill_caches is None:
            state.prefill_caches = prefill_caches(session, _workload(state), emit)
        run = bench_side(session, _workload(state), trial.part, state.prefill_caches, emit)
    trial.run = run.run
    if not run.valid:
        raise Failed(f"run {run.run} is not valid", evidence="\n".join(run.problems))
    for warning in run.warnings:
        emit(Event("warning", text=warning))
    if run.best:
        trial.requests_per_s = run.best.requests_per_s
    else:
        trial.problem = "no load meets the SLO"


def _put_back(session: Session, state: State, emit: Listener) -> None:
    emit(Event("note", "layout", "\nPutting the service back as it was"))
    options, quietly = Options(records.whoami(), inventory_path=session.path), _without_notes(emit)
    if state.found is None:
        with suppress(NothingUp):  # no launch came as far as a record
            down(session, options, forget=False, emit=quietly)
        return
    try:
        rollback(session, state.found, options, quietly)
    except _NOT_THE_CANDIDATES_FAULT:
        raise
    except Refused as refusal:  # a rollback installs nothing, and a candidate may have replaced a fork
        emit(Event("warning", text=f"{refusal.message}, so its inventory is launched again."))
        with session.using(inventory_with(state.found_inventory, [])):
            up(session, options, down_on_failure=False, emit=quietly)


def _warn_of_a_tie(done: Sweep, emit: Listener) -> None:
    point = runs.load(done.best.run).best if done.best and done.best.run else None
    if point is None:
        return
    noise = max(LEAST_NOISE, point.noise.get("output_tokens_per_s", 0) / point.output_tokens_per_s)
    for other in done.candidates:
        is_rival = other.part == "service" and other != done.best
        if is_rival and (other.requests_per_s or 0) >= (1 - noise) * point.requests_per_s:
            emit(Event("warning", text=f"{_shown(other.set)} is as fast as the winner, within the noise."))


def _without_notes(emit: Listener) -> Listener:
    """Each launch would say the same of its layout and its steps."""
    return lambda event: None if event.kind in ("note", "result") and event.state != "waiting" else emit(event)


def _shown(settings: Sequence[str]) -> str:
    return " ".join(settings) or "the inventory as written"
