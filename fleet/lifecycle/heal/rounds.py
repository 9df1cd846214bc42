"""One round of the watcher on a deployment that is up: examine, mend, prove."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fleet.errors import FleetError, Refused
from fleet.events import Listener
from fleet.inventory import Inventory
from fleet.lifecycle.apply import Applier
from fleet.lifecycle.changes import ChangeSet
from fleet.lifecycle.client import Client
from fleet.lifecycle.compare import outdated
from fleet.lifecycle.decide import decide_stored
from fleet.lifecycle.heal import repair
from fleet.lifecycle.heal.alerts import UNREACHABLE, Announcer
from fleet.lifecycle.heal.hangs import Hang, find_frozen, find_hangs, read_vitals
from fleet.lifecycle.heal.memory import Busy, MemoryStore, lock_name, recent_commands
from fleet.lifecycle.heal.triage import (
    GAVE_UP,
    HOUR,
    ROUTES,
    Problem,
    Triage,
    giving_up,
    instances_of,
    is_out_of_reach,
    stopped_by_a_person,
    subject_of,
    too_soon,
    triage,
    with_hangs,
)
from fleet.lifecycle.heal.unrouted import left_out
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.options import Options
from fleet.lifecycle.replan import stored_instances
from fleet.lifecycle.revisions.history import History
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState, ObservedProcess
from fleet.lifecycle.verify import first_not_ready, prove_launch, wants_proof
from fleet.remote.types import DeploymentRecord
from fleet.remote.watch.types import Restarts

PROBE_SECONDS = 30
PROBE_EVERY_SECONDS = 60  # each probe is a request in the engine's log and metrics


class Round:
    def __init__(
        self,
        hosts: DeploymentHosts,
        state: DeploymentState,
        store: MemoryStore,
        announcer: Announcer,
        options: Options,
        emit: Listener,
    ) -> None:
        self._hosts, self._store, self._announcer, self._options, self._emit = hosts, store, announcer, options, emit
        self._pool, self._name, self._memory = hosts.pool, hosts.name, store.memory
        self._hangs: list[Hang] = []
        self._failed: dict[str, str] = {}  # this round's repairs that did not work, by subject
        self._state, self._vitals = state, read_vitals(hosts.pool, state)
        self._has_doubts = False  # about every instance
        self.mended: list[str] = []
        self.proof = ""  # in words

    def run(self, inventory: Inventory, wanted: Sequence[InstanceSpec], always_probe: bool) -> list[Problem]:
        """Returns what is wrong at the end. Raises Busy if a person turns out to be at work."""
        if unfinished := self._unfinished_command(wanted):
            self._require_no_new_command()
            self._has_doubts = True
            return [*self._silent_hosts(), unfinished]
        self._look_for_hangs(always_probe)
        self._require_no_new_command()
        found = self._triage(wanted)
        if self._decide(wanted, found):
            self._lock_and_look_again()
            found = self._triage(wanted)
            if changes := self._decide(repair.in_images(self._pool, wanted, found.leave), found):
                self._mend(inventory, changes, found)
                found = self._triage(wanted)
                self._decide(wanted, found)
        unproved = self._prove()
        doubts = [Problem(hang.instance, hang.kind, str(hang), hang.kind == "unclear") for hang in self._doubtful()]
        return [*self._silent_hosts(), *self._still_broken(found), *doubts, *unproved]

    @property
    def unreachable(self) -> list[str]:
        return list(self._state.errors)

    @property
    def unseen(self) -> set[str]:
        """The subjects of which this round cannot say that they are well."""
        instances = instances_of(self._record).values()
        subjects = {subject_of(ranks) for ranks in instances if self._has_doubts or is_out_of_reach(self._state, ranks)}
        if subjects:
            subjects.add(ROUTES)
        return subjects | {self._name} if subjects or self._memory["unproved"] else subjects

    @property
    def _record(self) -> DeploymentRecord:
        assert self._state.record
        return self._state.record

    def _client(self) -> Client:
        return Client(self._pool, self._state, self._record, self._options.api_key)

    def _ranks(self, instance: str) -> list[ObservedProcess]:
        return list(filter(None, map(self._state.process, instances_of(self._record).get(instance, []))))

    def _silent_hosts(self) -> list[Problem]:
        return [
            Problem(host, UNREACHABLE, f"{error.message}. What runs there is left as it is.")
            for host, error in self._state.errors.items()
        ]

    def _unfinished_command(self, wanted: Sequence[InstanceSpec]) -> Problem | None:
        """Only the person knows whether they want to finish it or to go back."""
        if differing := outdated(wanted, self._state):
            what = f"{differing[0].subject} does not run as recorded ({differing[0].reasons[0]})"
            fix = "`fleet up` or `fleet rollback`"
        elif not self._memory["unproved"] and (stopped := stopped_by_a_person(self._state, self._record, self._vitals)):
            what, fix = f"A command has stopped {', '.join(stopped)}, and did not finish", "`fleet up` or `fleet down`"
        else:
            return None
        return Problem(self._name, "unfinished", f"{what}. Nothing is mended until someone runs {fix}.")

    def _look_for_hangs(self, always_probe: bool) -> None:
        memory, now = self._memory, self._store.now()
        is_due = memory["probed"] is None or now - memory["probed"] >= PROBE_EVERY_SECONDS
        if always_probe or is_due or memory["problems"]:
            earlier, memory["probed"] = memory["silences"], now
            self._hangs, memory["silences"] = find_hangs(self._client(), self._vitals, PROBE_SECONDS, earlier, now)
        else:
            self._hangs = find_frozen(self._client(), self._vitals)

    def _doubtful(self) -> list[Hang]:
        return [hang for hang in self._hangs if not hang.certain]

    def _require_no_new_command(self) -> None:
        """What was seen while a person's command ran means nothing."""
        if recent_commands(self._hosts, self._state.surveys) - set(self._memory["commands"]):
            raise Busy(f"someone has just changed {self._name}, so this round is skipped")

    def _lock_and_look_again(self) -> None:
        before, vitals_before = self._state, self._vitals
        self._require_no_new_command()
        try:
            self._look(lock_for=lock_name(self._options.owner))
        except Refused as error:
            raise Busy(error.message, evidence=error.evidence) from None
        if _version(self._state) != _version(before):
            raise Busy(f"{self._name} has just changed, so this round is skipped")
        thawed = {
            key[1] for key, own in self._vitals.items() if own["stopped"] != vitals_before.get(key, own)["stopped"]
        }
        self._hangs = [hang for hang in self._hangs if not (hang.kind == "frozen" and hang.spec["id"] in thawed)]

    def _look(self, lock_for: str | None = None) -> None:
        self._state = self._hosts.survey(lock_for=lock_for)
        self._vitals = read_vitals(self._pool, self._state)

    def _triage(self, wanted: Sequence[InstanceSpec]) -> Triage:
        self._forgive_the_healthy()
        state, instances = with_hangs(self._state, self._hangs), instances_of(self._record)
        verified = bool(first_not_ready(state, self._record)) and self._has_worked()
        found = triage(state, self._record, self._vitals, self._memory, self._store.now(), verified)
        for instance in (instance for instance in wanted if instance.id in found.broken):
            try:
                repair.require_room(self._pool, state, instance, self._vitals)
            except FleetError as error:
                text = f"{found.broken[instance.id]}, and has to wait: {error.message}."
                found.hold(instance.id, Problem(subject_of(instances[instance.id]), "taken", text))
        return found

    def _has_worked(self) -> bool:
        history = History(self._pool, self._state)
        summary = history.summaries.get(history.current_number or 0)
        return summary is not None and summary["outcome"] in ("ready", "verified")

    def _forgive_the_healthy(self) -> None:
        hanging = {hang.instance for hang in self._hangs}
        for instance, ranks in instances_of(self._record).items():
            restarts = self._memory["restarts"].get(subject_of(ranks))
            if restarts and instance not in hanging and self._is_ready(instance):
                restarts.update({"failures": 0, "gave_up": ""})

    def _is_ready(self, instance: str) -> bool:
        ranks = [self._state.process(rank) for rank in instances_of(self._record).get(instance, [])]
        return bool(ranks) and all(rank and rank.state == "ready" for rank in ranks)

    def _decide(self, wanted: Sequence[InstanceSpec], found: Triage) -> ChangeSet | None:
        """None if there is nothing to do now. A change that only concerns the gateway's route joins `found`."""
        if self._state.errors and not found.broken:  # a host that does not answer SSH may still serve
            return None
        state = with_hangs(self._state, self._hangs)
        changes = decide_stored(wanted, stored_instances(self._pool, state), state, leave=found.leave)
        if found.broken or found.awaited:
            return changes
        if not changes.changes:
            self._memory["restarts"].pop(ROUTES, None)
            return None
        first = changes.changes[0]
        what = f"{first.subject} needs a {first.action}: {'; '.join(first.reasons)}"
        if problem := too_soon(ROUTES, what, self._memory["restarts"].get(ROUTES), self._store.now()):
            found.problems.append(problem)
            return None
        found.broken[ROUTES] = what
        return changes

    def _subject(self, instance: str) -> str:
        ranks = instances_of(self._record).get(instance)
        return subject_of(ranks) if ranks else instance

    def _mend(self, inventory: Inventory, changes: ChangeSet, found: Triage) -> None:
        subjects = {instance: self._subject(instance) for instance in [*found.broken, *found.awaited]}
        self._memory.update({"unproved": True, "problems": [problem.text for problem in found.problems]})
        for instance, what in found.broken.items():
            evidence = repair.save_evidence(self._pool, self._name, self._ranks(instance), what)
            self._announcer.say_mending(subjects[instance], f"{what}. Mending it. {evidence}".strip())
            self._count_restart(subjects[instance])
        self._announcer.deliver()
        self._store.save()  # so that a watcher that is killed now knows these processes as its own

        failure = None
        try:
            hosts = {spec["host"] for instance in changes.starting for spec in instance.specs}
            repair.tune_again(self._pool, self._name, inventory, sorted(hosts), self._emit)
            Applier(self._hosts, changes, self._options, self._emit).apply()
        except FleetError as error:
            failure = error
        self._look()
        self._forget_hangs(changes)
        now_called = {subject_of(ranks): instance for instance, ranks in instances_of(self._record).items()}
        for instance, subject in subjects.items():
            self._note_outcome(now_called.get(subject, instance), subject, failure)

    def _count_restart(self, subject: str) -> None:
        """It counts as failed until the instance is seen ready."""
        now = self._store.now()
        restarts = self._memory["restarts"].setdefault(subject, Restarts(times=[], failures=0, gave_up=""))
        restarts["times"] = [*(time for time in restarts["times"] if now - time < HOUR), now]
        restarts["failures"] += 1

    def _forget_hangs(self, changes: ChangeSet) -> None:
        """A server may have been silent only because it waited for a peer that hung."""
        attempts = {(process.host, process.id, process.attempt) for process in self._state.processes if process.alive}
        same = {p.id for p in changes.state.processes if (p.host, p.id, p.attempt) in attempts}
        self._hangs = [hang for hang in self._hangs if hang.spec["id"] in same]
        hung = {hang.spec["id"] for hang in self._hangs if hang.certain}
        silences = self._memory["silences"]
        self._memory["silences"] = {key: silences[key] for key in silences if key.partition("/")[0] in hung}

    def _note_outcome(self, instance: str, subject: str, failure: FleetError | None) -> None:
        restarts = self._memory["restarts"][subject]
        restarts["times"][-1] = self._store.now()
        still_hangs = any(hang.certain and hang.instance == instance for hang in self._hangs)
        if failure is None or (self._is_ready(instance) and not still_hangs and instance not in left_out(self._state)):
            self.mended += [instance] if subject != ROUTES else []
            return
        self._failed[subject] = f"{subject} was not mended: {failure}"
        if repair.will_fail_again(self._pool, self._name, self._ranks(instance)):
            what = f"{instance} does not start: {failure.message}\n{failure.evidence}".strip()
            restarts["gave_up"] = giving_up(subject, what, "it would fail the same way").text

    def _still_broken(self, found: Triage) -> list[Problem]:
        problems = list(found.problems)
        for instance, what in found.broken.items():
            problems.append(Problem(self._subject(instance), "broken", what, urgent=False))
        for instance in found.awaited:
            problems.append(Problem(self._subject(instance), "starting", f"{instance} is still starting", urgent=False))
        for instance in left_out(self._state):
            problems.append(Problem(instance, "left out", f"{instance} takes no requests yet", urgent=False))
        for number, problem in enumerate(problems):
            if problem.kind == GAVE_UP:
                self._memory["restarts"][problem.subject]["gave_up"] = problem.text
            elif text := self._failed.pop(problem.subject, ""):
                problems[number] = replace(problem, kind="not mended", text=text, urgent=True)
        listed = {problem.subject for problem in problems}
        return problems + [Problem(who, "not mended", text) for who, text in self._failed.items() if who not in listed]

    def _prove(self) -> list[Problem]:
        """After a repair, and then in every round until it passes. It has to wait for all processes."""
        record = self._record
        if not self._memory["unproved"] or first_not_ready(self._state, record) or self._hangs:
            return []
        try:
            if wants_proof(record):
                self.proof = prove_launch(self._client(), self._emit)
        except FleetError as error:
            self._require_nobody_interfered()
            self._has_doubts = True
            return [Problem(self._name, "unproved", f"The proof after the repair failed: {error}")]
        self._memory["unproved"] = False
        return []

    def _require_nobody_interfered(self) -> None:
        self._hosts.unlock()
        self._require_no_new_command()


def _version(state: DeploymentState) -> object:
    """What any command that changes the deployment changes."""
    record = state.record and (state.record["serial"], state.record["down"], state.record["owner"])
    return record, {(process.host, process.id, process.attempt) for process in state.processes}
