"""One round of the watcher on a deployment that is up: examine, mend, prove."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fleet.errors import FleetError
from fleet.events import Listener
from fleet.inventory import Inventory
from fleet.lifecycle.apply import Applier
from fleet.lifecycle.changes import ChangeSet
from fleet.lifecycle.compare import outdated
from fleet.lifecycle.decide import decide_stored
from fleet.lifecycle.heal import repair, triage
from fleet.lifecycle.heal.alerts import UNREACHABLE, Announcer
from fleet.lifecycle.heal.examination import Examination
from fleet.lifecycle.heal.memory import Busy, MemoryStore, lock_name, recent_commands
from fleet.lifecycle.heal.triage import ROUTES, Problem, Triage, instances_of, subject_of
from fleet.lifecycle.heal.unrouted import left_out
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.options import Options
from fleet.lifecycle.replan import stored_instances
from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import DeploymentState
from fleet.lifecycle.verify import first_not_ready, prove_launch, wants_proof
from fleet.remote.watch.types import Restarts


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
        self._failed: dict[str, str] = {}  # this round's repairs that did not work, by subject
        self._doubts_all = False
        self.seen = Examination(hosts, state, options.api_key)
        self.mended: list[str] = []
        self.proof = ""  # in words

    def run(self, inventory: Inventory, wanted: Sequence[InstanceSpec], always_probe: bool) -> list[Problem]:
        """Returns what is wrong at the end. Raises Busy if a person turns out to be at work."""
        if unfinished := self._unfinished_command(wanted):
            self._require_no_new_command()
            self._doubts_all = True
            return [*self._silent_hosts(), unfinished]

        self.seen.look_for_hangs(self._memory, self._store.now(), always_probe)
        found, changes = self._decide(wanted)
        self._require_no_new_command()
        if changes:
            self.seen.lock(lock_name(self._options.owner))
            found, changes = self._decide(repair.in_images(self._pool, wanted, found.leave))
        if changes:
            self._mend(inventory, changes, found)
            found, _ = self._decide(wanted)
        unproved = self._prove()
        return [*self._silent_hosts(), *self._still_wrong(found), *unproved]

    @property
    def unseen(self) -> set[str]:
        """The subjects of which this round cannot say that they are well."""
        subjects = {
            subject_of(ranks)
            for ranks in instances_of(self.seen.record).values()
            if self._doubts_all or triage.is_out_of_reach(self.seen.state, ranks)
        }
        if subjects:
            return {*subjects, ROUTES, self._name}
        return {self._name} if self._memory["unproved"] else set()

    def _unfinished_command(self, wanted: Sequence[InstanceSpec]) -> Problem | None:
        """Only the person knows whether they want to finish it or to go back."""
        stopped = triage.stopped_on_purpose(self.seen.state, self.seen.record, self.seen.vitals)
        if differing := outdated(wanted, self.seen.state):
            what = f"{differing[0].subject} does not run as recorded ({differing[0].reasons[0]})"
            fix = "`fleet up` or `fleet rollback`"
        elif stopped and not self._memory["mending"]:  # otherwise a repair stopped them
            what, fix = f"A command has stopped {', '.join(stopped)}, and did not finish", "`fleet up` or `fleet down`"
        else:
            return None
        return Problem(self._name, "unfinished", f"{what}. Nothing is mended until someone runs {fix}.")

    def _require_no_new_command(self) -> None:
        """What was seen while a person's command ran means nothing."""
        if recent_commands(self._hosts, self.seen.state.surveys) - set(self._memory["commands"]):
            raise Busy(f"someone has just changed {self._name}, so this round is skipped")

    def _decide(self, wanted: Sequence[InstanceSpec]) -> tuple[Triage, ChangeSet | None]:
        """There is no change set if there is nothing to do now."""
        state, found = self.seen.state_with_hangs, self._triage(wanted)
        if triage.is_out_of_reach(state, self.seen.record["processes"]) and not (found.broken or found.awaited):
            return found, None
        stored = stored_instances(self._pool, state)
        changes = decide_stored(wanted, stored, state, restart=list(found.broken), leave=found.leave)
        if found.broken or found.awaited:
            return found, changes
        if not changes.changes:
            self._memory["restarts"].pop(ROUTES, None)
            return found, None
        # No process is to be restarted for its own sake, but the gateway sends requests to the wrong ones.
        what = f"{changes.changes[0].subject}: {'; '.join(changes.changes[0].reasons)}"
        if problem := triage.too_soon(ROUTES, what, self._memory["restarts"].get(ROUTES), self._store.now()):
            found.problems.append(problem)
            return found, None
        found.broken[ROUTES] = what
        return found, changes

    def _triage(self, wanted: Sequence[InstanceSpec]) -> Triage:
        seen, state = self.seen, self.seen.state_with_hangs
        for instance in filter(seen.is_healthy, instances_of(seen.record)):
            if restarts := self._memory["restarts"].get(seen.subject(instance)):
                restarts.update({"failures": 0, "gave_up": ""})
        has_worked = bool(first_not_ready(state, seen.record)) and seen.revision_has_worked()
        found = triage.triage(wanted, state, seen.record, seen.vitals, self._memory, self._store.now(), has_worked)
        for one in (one for one in wanted if one.id in found.broken):
            try:
                repair.require_room(self._pool, state, one, seen.vitals)
            except FleetError as error:
                text = f"{found.broken[one.id]}, and has to wait: {error.message}."
                found.hold(one.id, Problem(seen.subject(one.id), "taken", text))
        return found

    def _mend(self, inventory: Inventory, changes: ChangeSet, found: Triage) -> None:
        subjects = [self.seen.subject(instance) for instance in [*found.broken, *found.awaited]]
        self._memory.update({"mending": True, "unproved": True, "problems": [one.text for one in found.problems]})
        for instance, what in found.broken.items():
            evidence = repair.save_evidence(self._pool, self._name, self.seen.ranks(instance), what)
            self._announcer.say_mending(self.seen.subject(instance), f"{what}. Mending it. {evidence}".strip())
            self._count_restart(self.seen.subject(instance))
        self._store.save()  # if this watcher is killed, the next one knows these processes as its own
        self._announcer.deliver()
        self._store.save()

        failure = None
        try:
            hosts = {spec["host"] for instance in changes.starting for spec in instance.specs}
            repair.tune_again(self._pool, self._name, inventory, sorted(hosts), self._emit)
            Applier(self._hosts, changes, self._options, self._emit).apply()
        except FleetError as error:
            failure = error

        self.seen.look_again()
        # A server may have been silent only because it waited for a peer that hung, so its five minutes begin again.
        hung, silences = {hang.spec["id"] for hang in self.seen.hangs if hang.certain}, self._memory["silences"]
        self._memory["silences"] = {key: silences[key] for key in silences if key.partition("/")[0] in hung}
        self.seen.hangs = [hang for hang in self.seen.hangs if hang.kind != "suspect"]
        for subject in subjects:
            self._note_outcome(subject, changes.state, failure)

    def _count_restart(self, subject: str) -> None:
        """It counts as failed until the instance is seen healthy."""
        now = self._store.now()
        restarts = self._memory["restarts"].setdefault(subject, Restarts(times=[], failures=0, gave_up=""))
        restarts["times"] = [*(time for time in restarts["times"] if now - time < triage.HOUR), now]
        restarts["failures"] += 1

    def _note_outcome(self, subject: str, before: DeploymentState, failure: FleetError | None) -> None:
        instance = next((one for one in instances_of(self.seen.record) if self.seen.subject(one) == subject), subject)
        restarts, ranks = self._memory["restarts"][subject], self.seen.ranks(instance)
        restarts["times"][-1] = self._store.now()
        if self.seen.is_healthy(instance) and instance not in left_out(self.seen.state):
            self.mended.append(instance)
        elif failure and not any(rank.state == "starting" for rank in ranks):  # otherwise the next round waits for it
            self._failed[subject] = f"{subject} was not mended: {failure}"
            earlier = {(process.id, process.attempt) for process in before.processes}
            started = [rank for rank in ranks if (rank.id, rank.attempt) not in earlier]
            if repair.will_fail_again(self._pool, self._name, started):
                what = f"{instance} does not start: {failure.message}\n{failure.evidence}".strip()
                restarts["gave_up"] = triage.giving_up(subject, what, "it would fail the same way").text

    def _prove(self) -> list[Problem]:
        """After a repair, and then in every round until it passes. It has to wait for all processes."""
        hangs = any(hang.kind != "failing" for hang in self.seen.hangs)
        if not self._memory["unproved"] or first_not_ready(self.seen.state, self.seen.record) or hangs:
            return []
        try:
            self.proof = prove_launch(self.seen.client, self._emit) if wants_proof(self.seen.record) else ""
        except FleetError as error:
            self._hosts.unlock()
            self.seen.look_again()
            self._require_no_new_command()
            self._doubts_all = True
            return [Problem(self._name, "unproved", f"The proof after the repair failed: {error}")]
        self._memory.update({"mending": False, "unproved": False})
        return []

    def _silent_hosts(self) -> list[Problem]:
        return [
            Problem(host, UNREACHABLE, f"{error.message}. What runs there is left as it is.")
            for host, error in self.seen.state.errors.items()
        ]

    def _still_wrong(self, found: Triage) -> list[Problem]:
        passing = {
            **{instance: f"{instance} takes no requests yet" for instance in left_out(self.seen.state)},
            **{instance: f"{instance} is still starting" for instance in found.awaited},
            **found.broken,
        }
        problems = [
            *found.problems,
            *(Problem(self.seen.subject(one), "passing", text, urgent=False) for one, text in passing.items()),
        ]
        for number, problem in enumerate(problems):
            failure = self._failed.pop(problem.subject, "")
            if problem.kind == triage.GAVE_UP:
                self._memory["restarts"][problem.subject]["gave_up"] = problem.text
            elif failure:
                problems[number] = replace(problem, kind="not mended", text=failure, urgent=True)
        problems += [Problem(subject, "not mended", failure) for subject, failure in self._failed.items()]
        for hang in self.seen.hangs:
            if not hang.certain:
                problems.append(Problem(self.seen.subject(hang.instance), hang.kind, str(hang), hang.kind != "suspect"))
        return problems
