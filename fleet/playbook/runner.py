"""Runs plays as Ansible's linear strategy does: hosts side by side, steps in lock step."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet.errors import BadInput, Failed, FleetError, suggest
from fleet.events import Event, Listener, ignore
from fleet.playbook import templating
from fleet.playbook.execute import Execution, Outcome
from fleet.playbook.hosts import Hosts
from fleet.playbook.local import LocalLink, Sandbox
from fleet.playbook.model import Block, Play, Step, Steps, walk
from fleet.playbook.options import as_list, boolean
from fleet.playbook.recap import ChangedTask, PlaybookRun, Recap
from fleet.playbook.scope import changes_deployment, host_to_run_on, require_whole
from fleet.playbook.selection import batches, selected
from fleet.playbook.task import Call
from fleet.playbook.templating import Scope, holds, render

if TYPE_CHECKING:
    from fleet.ssh import Caller, Pool

COUNTS = ("ok", "changed", "unreachable", "failed", "skipped", "rescued", "ignored")


@dataclass(frozen=True)
class RunOptions:
    extra_vars: Mapping[str, Any] = field(default_factory=dict)
    check: bool = False
    diff: bool = False
    limit: str | None = None
    tags: Sequence[str] = ()
    skip_tags: Sequence[str] = ()
    stop_at_failure: bool = False  # no play starts after one in which any host failed


def run_plays(
    plays: Sequence[Play],
    hosts: Hosts,
    pool: Pool,
    options: RunOptions,
    emit: Listener = ignore,
    context: object = None,
    deployment: Collection[str] = (),
) -> PlaybookRun:
    """Tasks get `context` with each call. `deployment` names the hosts that a task of that scope acts on."""
    templating.check([list(hosts.variables.values()), dict(options.extra_vars)])
    allowed = set(hosts.match(options.limit, strict=True)) if options.limit else None
    if allowed == set():
        raise BadInput(f"--limit {options.limit} leaves no hosts", fix="Widen the pattern.")
    run = _Run(hosts, pool, options, emit, context, allowed, deployment)
    run.check_tags(plays)
    run.check_scopes(plays)
    try:
        for play in plays:
            if not run.play(play) or (options.stop_at_failure and run.recap.errors):
                break
    finally:
        run.over = True
    return PlaybookRun(run.recap, run.changed)


class _HostVars(Mapping[str, Scope]):
    def __init__(self, run: _Run) -> None:
        self._run = run

    def __getitem__(self, name: str) -> Scope:
        if name not in self._run.hosts.variables and name != "localhost":
            raise KeyError(name)
        return self._run.scope(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._run.hosts.variables)

    def __len__(self) -> int:
        return len(self._run.hosts.variables)


@dataclass
class _Run:
    """What lasts from the first play to the last."""

    hosts: Hosts
    pool: Pool
    options: RunOptions
    emit: Listener
    context: object
    allowed: set[str] | None  # by --limit
    deployment: Collection[str]
    recap: Recap = field(default_factory=Recap)
    changed: list[ChangedTask] = field(default_factory=list)
    facts: dict[str, dict[str, Any]] = field(default_factory=dict)  # gathered
    assigned: dict[str, dict[str, Any]] = field(default_factory=dict)  # by set_fact and register
    out: set[str] = field(default_factory=set)  # failed or unreachable
    unreachable: set[str] = field(default_factory=set)
    over: bool = False  # after Ctrl-C, tells the threads that are left to start nothing more

    @cached_property
    def shared(self) -> dict[str, Any]:
        return {
            "hostvars": _HostVars(self),
            "ansible_check_mode": self.options.check,
            "ansible_diff_mode": self.options.diff,
        }

    @cached_property
    def sandbox(self) -> Sandbox | None:
        return self.pool if isinstance(self.pool, Sandbox) else None

    def scope(self, host: str, variables: Any = None, top: Any = None) -> Scope:
        """Ansible's order of precedence."""
        names = {"groups": self.hosts.groups, **self.hosts.identity(host)}
        own = [top, self.assigned.get(host), variables, self.facts.get(host), self.hosts.variables.get(host)]
        layers = [names, self.shared, self.options.extra_vars, *own]
        return Scope(*(layer for layer in layers if layer is not None))

    def check_tags(self, plays: Sequence[Play]) -> None:
        known = {tag for play in plays for step in walk(play.steps) for tag in step.settings.tags}
        for tag in sorted(
            {*self.options.tags, *self.options.skip_tags} - known - {"all", "tagged", "untagged", "never"}
        ):
            self.emit(Event("warning", text=f"No task has the tag '{tag}'. {suggest(tag, known)}"))

    def check_scopes(self, plays: Sequence[Play]) -> None:
        """This comes before the first play, so that a refused playbook has changed nothing."""
        for play in plays:
            with suppress(Failed):  # its hosts come from an earlier play's facts, so it is checked when it starts
                self.check_scope(play)

    def check_scope(self, play: Play) -> None:
        steps = [*filter(self.is_selected, walk(play.steps)), *play.handlers]
        for step in filter(changes_deployment, steps):
            scope = self.play_scope(play)
            _, matched = self.hosts_of(play, scope)
            if matched:
                count = len(list(batches(matched, render(play.serial, scope), play.where)))
                require_whole(step, matched, count, self.deployment)

    def is_selected(self, step: Step) -> bool:
        return selected(step.settings.tags, set(self.options.tags), set(self.options.skip_tags))

    def play_scope(self, play: Play) -> Scope:
        return Scope({"groups": self.hosts.groups}, self.shared, self.options.extra_vars, play.settings.vars)

    def hosts_of(self, play: Play, scope: Scope) -> tuple[str, list[str]]:
        """The play's pattern, and the hosts that it matches within --limit."""
        pattern = ",".join(map(str, as_list(render(play.hosts, scope))))
        return pattern, [name for name in self.hosts.match(pattern) if self.allowed is None or name in self.allowed]

    def play(self, play: Play) -> bool:
        """Whether the run goes on."""
        self.check_scope(play)
        scope = self.play_scope(play)
        pattern, matched = self.hosts_of(play, scope)
        names = [name for name in matched if name not in self.out]
        self.pool.refuse_samples(names)
        if not names:
            self.emit(Event("warning", text=f"{play.where}: no hosts match '{pattern}', so the play is skipped."))
        for batch in batches(names, render(play.serial, scope), play.where):
            self.emit(Event("play", _title(play.name, scope)))
            state = _Batch(self, play, batch, names, matched)
            self.out |= state.steps(play.steps, batch, rescuing=False)
            if state.fatal or self.out.issuperset(batch):
                return False
        return True

    def link(self, folder: Path, host: str, become: bool | None) -> Caller:
        variables = self.scope(host)
        become = boolean(variables.get("ansible_become", become or False), "ansible_become")
        if host in self.hosts.ssh:
            pool = self.sandbox.sandboxed() if self.sandbox else self.pool
            return pool.link(host, become=become)
        if host in (*self.hosts.variables, "localhost", "127.0.0.1"):
            return LocalLink(folder, become, self.sandbox.controller() if self.sandbox else None)
        raise Failed(f"cannot delegate to '{host}': it is not in the inventory", fix=suggest(host, self.hosts.ssh))

    def count(self, host: str, word: str) -> None:
        self.recap.hosts.setdefault(host, dict.fromkeys(COUNTS, 0))[word] += 1


@dataclass
class _Batch:
    """One play on the hosts that `serial` lets run together. Each method returns those that failed."""

    run: _Run
    play: Play
    names: list[str]
    play_hosts: list[str]
    matched: list[str]
    notified: dict[int, set[str]] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)  # and not rescued
    fatal: bool = False

    def steps(self, steps: Steps, names: list[str], rescuing: bool) -> set[str]:
        failed: set[str] = set()
        for step in steps:
            if not (active := [name for name in names if name not in failed]):
                break
            if isinstance(step, Block):
                failed |= self.block(step, active, rescuing)
            elif self.run.is_selected(step):
                failed |= self.step(step, active, rescuing) if step.task else self.flush(step, active, rescuing)
        return failed

    def block(self, block: Block, names: list[str], rescuing: bool) -> set[str]:
        failed = self.steps(block.block, names, rescuing or bool(block.rescue))
        lost = self.run.unreachable
        if block.rescue:
            failed = self.steps(block.rescue, [name for name in names if name in failed - lost], rescuing)
        failed |= self.steps(block.always, [name for name in names if name not in lost], rescuing)
        return failed | lost.intersection(names)

    def flush(self, step: Step, names: list[str], rescuing: bool) -> set[str]:
        if step.settings.when:
            scopes = {name: self.run.scope(name, {**self.magic(), **step.settings.vars}) for name in names}
            names = [name for name in names if all(holds(one, scopes[name]) for one in step.settings.when)]
        failed: set[str] = set()
        for index, handler in enumerate(self.play.handlers):
            waiting = self.notified.get(index, set())
            if due := [name for name in names if name in waiting and name not in failed]:
                waiting.difference_update(due)
                failed |= self.step(handler, due, rescuing)
            if self.fatal:
                return failed | set(names)
        return failed

    def magic(self) -> dict[str, Any]:
        gone = self.failed | self.run.out | self.run.unreachable
        return {
            "playbook_dir": str(self.play.folder),
            "ansible_play_name": self.play.name,
            "ansible_play_hosts_all": self.matched,
            "ansible_play_hosts": [name for name in self.play_hosts if name not in gone],
            "ansible_play_batch": [name for name in self.names if name not in gone],
        }

    def step(self, step: Step, names: list[str], rescuing: bool) -> set[str]:
        run, variables = self.run, {**step.settings.vars, **self.magic()}
        first = run.scope(names[0], variables)
        title = _title(step.name, first)
        once = boolean(render(step.settings.run_once, first), step.where)
        running = names[:1] if once else names
        if not once and step.task and step.task.scope == "deployment":
            once = True
            running = [host_to_run_on(step, {name: run.scope(name, variables) for name in names})]
        run.emit(Event("task", title))
        link = partial(run.link, self.play.folder)

        def work(name: str) -> Outcome:
            facts: dict[str, Any] = {}
            connect = partial(link, name, None)
            base = Call(
                name,
                {},
                {},
                connect,
                run.emit,
                step.folder,
                {},
                run.options.check,
                run.options.diff,
                run.context,
                run.hosts.address_of(name),
            )
            execution = Execution(step, base, link, facts, lambda: run.over, run.sandbox)
            outcome = execution.run(run.scope(name, variables, top=facts))
            if not run.over:
                for turn in outcome.turns:
                    run.emit(Event("result", title, turn.text, name, turn.state))
            return outcome

        outcomes = run.pool.all(running, work)
        turns = [turn for outcome in outcomes.values() for turn in outcome.turns]
        run.changed += [ChangedTask(self.play, title, turn.text) for turn in turns if turn.state == "changed"]
        # Results are recorded only now, so that no host sees through hostvars what another did in this same step.
        failed = {one for one in outcomes if self.record(step, one, outcomes[one], names if once else [one], rescuing)}
        if failed and (once or boolean(render(step.settings.any_errors_fatal, first), step.where)):
            failed = set(names)
            self.fatal |= not rescuing
        if not rescuing:
            self.failed |= failed
        return failed

    def record(self, step: Step, name: str, outcome: Outcome, sharing: list[str], rescuing: bool) -> bool:
        run, state, result = self.run, outcome.state, outcome.result
        assigned = {step.register: result} if step.register else {}
        if state == "failed" and rescuing:
            assigned.update(ansible_failed_task={"name": str(step.name)}, ansible_failed_result=result)
        for host in sharing:
            # set_fact wins over a play's variables, and gathered facts do not.
            learned = run.assigned if step.task and step.task.any_option else run.facts
            learned.setdefault(host, {}).update({k: v for k, v in outcome.facts.items() if k != step.register})
            run.assigned.setdefault(host, {}).update(assigned)
            if step.register:
                run.recap.registered.setdefault(host, {})[step.register] = result
        if state == "failed" and rescuing:
            run.count(name, "rescued")
        elif state in ("failed", "unreachable", "skipped"):
            run.count(name, state)
            run.recap.errors += [outcome.error] if outcome.error else []
        else:
            run.count(name, "ok")
            if result["changed"]:
                run.count(name, "changed")
            if state == "ignored":
                run.count(name, "ignored")
        if state == "unreachable":
            run.unreachable.add(name)
        if state == "changed":
            self.notify(step, name, outcome.notify)
        return state in ("failed", "unreachable")

    def notify(self, step: Step, host: str, names: list[str]) -> None:
        handlers = list(enumerate(self.play.handlers))
        for name in names:
            named = [index for index, handler in handlers if handler.name == name][-1:]
            found = named + [index for index, handler in handlers if name in handler.listen]
            if not found:
                raise Failed(f"{step.where}: there is no handler '{name}'", fix="Add it under 'handlers'.")
            for index in found:
                self.notified.setdefault(index, set()).add(host)


def _title(name: str, scope: Scope) -> str:
    try:
        return str(render(name, scope))
    except FleetError:
        return str(name)
