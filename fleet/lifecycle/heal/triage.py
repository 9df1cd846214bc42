"""Which broken instances the watcher may restart now, and why it leaves the others. Pure."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from fleet.lifecycle.differences import differences
from fleet.lifecycle.endings import how_long_ago
from fleet.lifecycle.heal.hangs import AllVitals, Hang
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState, ObservedProcess
from fleet.records import instance_of, role_of
from fleet.remote.types import DeploymentRecord, ProcessRef, ProcessSpec
from fleet.remote.watch.types import Memory, Restarts
from fleet.text import duration

MAX_RESTARTS = 3  # in an hour, and also of those that fail in a row
HOUR = 3600
BACK_OFF_SECONDS = (0, 30, 120)  # after no restart in the last hour, one, and two
ROUTES = "routing"  # the subject of a repair that restarts nothing broken
GAVE_UP = "gave up"
START_AGAIN = "Mend the cause, and run `fleet up`."


@dataclass(frozen=True)
class Problem:
    """It is announced once for each subject and kind."""

    subject: str
    kind: str
    text: str
    urgent: bool = True  # otherwise it is not worth an alert


@dataclass
class Triage:
    broken: dict[str, str] = field(default_factory=dict)  # the instances to restart, and what is wrong with each
    awaited: list[str] = field(default_factory=list)  # still starting, from a repair that was cut short
    leave: set[str] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)

    def hold(self, instance: str, problem: Problem | None) -> None:
        self.broken.pop(instance, None)
        self.leave.add(instance)
        self.problems += [problem] if problem else []


def instances_of(record: DeploymentRecord) -> dict[str, list[ProcessRef]]:
    instances: dict[str, list[ProcessRef]] = {}
    for process in record["processes"]:
        instances.setdefault(instance_of(process["id"]), []).append(process)
    return instances


def subject_of(ranks: Sequence[ProcessRef]) -> str:
    """What restarts are counted by. Behind a gateway, the proxy's instance number changes as it is replaced."""
    return role_of(ranks[0]["id"]) if ranks[0]["kind"] == "proxy" else instance_of(ranks[0]["id"])


def is_out_of_reach(state: DeploymentState, ranks: Sequence[ProcessRef]) -> bool:
    return any(state.connection_name(rank["host"]) not in state.surveys for rank in ranks)


def with_hangs(state: DeploymentState, hangs: Collection[Hang]) -> DeploymentState:
    """The state in which what certainly hangs has failed, so that `decide` restarts it."""
    whys = {hang.spec["id"]: f"hangs: {hang.why}" for hang in hangs if hang.certain}
    surveys = {host: survey.copy() for host, survey in state.surveys.items()}
    for survey in surveys.values():
        survey["processes"] = [
            {**report, "state": "failed", "why": whys[report["id"]]}
            if report["id"] in whys and report["alive"]
            else report
            for report in survey["processes"]
        ]
    return replace(state, surveys=surveys)


def stopped_on_purpose(state: DeploymentState, record: DeploymentRecord, vitals: AllVitals) -> list[str]:
    """What a `down` or a `restart` stopped before it was cut short. A launch also stops the peers of a dead rank."""
    stopped = []
    for instance, ranks in instances_of(record).items():
        if _is_for_decide(state, record, ranks):
            continue
        processes = list(filter(None, map(state.process, ranks)))
        told = [p for p in processes if (own := vitals.get((p.host, p.id))) and own["told_to_stop"]]
        if told and not any(process.ending and process not in told for process in processes):
            stopped.append(instance)
    return stopped


def triage(
    wanted: Sequence[InstanceSpec],
    state: DeploymentState,
    record: DeploymentRecord,
    vitals: AllVitals,
    memory: Memory,
    now: float,
    has_worked: bool,
) -> Triage:
    """`has_worked` says whether the record's revision has ever been ready as a whole."""
    result = Triage()
    for instance, ranks in instances_of(record).items():
        subject, processes = subject_of(ranks), [state.process(rank) for rank in ranks]
        restarts = memory["restarts"].get(subject)
        if is_out_of_reach(state, ranks):
            result.hold(instance, None)  # the host is the problem
            continue
        if all(process and process.state == "ready" for process in processes) or _is_for_decide(state, record, ranks):
            continue
        is_ours = bool(restarts and restarts["failures"])
        specs = next((one.specs for one in wanted if subject_of(one.specs) == subject), [])
        worked = bool(specs) and (has_worked or _was_ready_as(specs, processes, vitals))
        what = _what_is_wrong(instance, ranks, processes)
        overdue = _overdue(instance, processes)
        if not (what or overdue) and is_ours:
            result.awaited.append(instance)
        elif not what and not is_ours:
            text = overdue or f"{instance} is still starting"
            result.hold(instance, Problem(subject, "slow" if overdue else "starting", text, urgent=bool(overdue)))
        elif not (worked or (is_ours and specs)):
            text = f"{what}. It has never worked with these settings, so it is not restarted. {START_AGAIN}"
            result.hold(instance, Problem(subject, "never worked", text))
        elif problem := too_soon(subject, what or overdue, restarts, now):
            result.hold(instance, problem)
        else:
            result.broken[instance] = what or overdue
    if _has_gateway(record) and is_out_of_reach(state, record["processes"]):
        # A new proxy would leave out the silent host's instances, which may well be serving.
        for instance in [*result.broken, *result.awaited]:
            what = result.broken.get(instance, f"{instance} is still starting")
            text = f"{what}. Behind a gateway, nothing is mended until every host answers."
            result.hold(instance, Problem(subject_of(instances_of(record)[instance]), "out of reach", text))
        result.awaited = []
    return result


def _was_ready_as(specs: Sequence[ProcessSpec], processes: Sequence[ObservedProcess | None], vitals: AllVitals) -> bool:
    """An `up` may have recorded other settings, and failed before it started them."""
    if len(specs) != len(processes):
        return False
    for spec, process in zip(specs, processes, strict=True):
        own = vitals.get((process.host, process.id)) if process else None
        if not (process and process.spec and own and own["has_worked"]) or any(differences(process.spec, spec)):
            return False
    return True


def _has_gateway(record: DeploymentRecord) -> bool:
    return any(process["kind"] == "gateway" for process in record["processes"])


def too_soon(subject: str, what: str, restarts: Restarts | None, now: float) -> Problem | None:
    """Why there is no restart now, if there is none."""
    if restarts is None:
        return None
    recent = [time for time in restarts["times"] if now - time < HOUR]
    if restarts["gave_up"]:
        return Problem(subject, GAVE_UP, restarts["gave_up"])
    if restarts["failures"] >= MAX_RESTARTS:
        why = f"{MAX_RESTARTS} restarts in a row have failed"
    elif len(recent) >= MAX_RESTARTS:
        why = f"it was restarted {MAX_RESTARTS} times within an hour"
    elif recent and (wait := recent[-1] + BACK_OFF_SECONDS[len(recent)] - now) > 0:
        return Problem(subject, "waiting", f"{what}. The next restart is in {duration(wait)}", urgent=False)
    else:
        return None
    return giving_up(subject, what, why)


def giving_up(subject: str, what: str, why: str) -> Problem:
    return Problem(subject, GAVE_UP, f"{what}. The watcher has given up: {why}. {START_AGAIN}")


def _is_for_decide(state: DeploymentState, record: DeploymentRecord, ranks: Sequence[ProcessRef]) -> bool:
    """While too few engines run, a gateway has no route and its proxy is stopped. Neither of them is broken."""
    if ranks[0]["kind"] == "gateway":
        return (gateway := state.process(ranks[0])) is not None and gateway.state == "starting"
    return ranks[0]["kind"] == "proxy" and _has_gateway(record) and state.routed_proxy is None


def _what_is_wrong(instance: str, ranks: Sequence[ProcessRef], processes: Sequence[ObservedProcess | None]) -> str:
    """Empty if every rank is ready or starting. A rank that failed says more than one that was then stopped."""
    pairs = sorted(zip(ranks, processes, strict=True), key=lambda pair: not (pair[1] and pair[1].state == "failed"))
    for rank, process in pairs:
        where = f"{instance} on {rank['host']}"
        if process is None:
            return f"{where} has not been started"
        if process.state in ("failed", "stopped"):
            why = process.why or how_long_ago(process.ending)
            return f"{where} {why}" if why.startswith(("hangs", "exited", "was ")) else f"{where} is down: {why}"
    return ""


def _overdue(instance: str, processes: Sequence[ObservedProcess | None]) -> str:
    for process in filter(None, processes):
        if process.state == "starting" and process.spec and (process.age or 0) > process.spec["gate"]["timeout"]:
            return f"{instance} on {process.host} is not ready after {duration(process.age or 0)}"
    return ""
