"""One play on the hosts that `serial` lets run together: hosts side by side, steps in lock step."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from fleet.errors import Failed, FleetError
from fleet.events import Event
from fleet.playbook.execute import Execution, Outcome
from fleet.playbook.loader import first_vars_file
from fleet.playbook.model import Block, Included, Play, Role, Step, Steps, walk
from fleet.playbook.options import boolean, number
from fleet.playbook.recap import ChangedTask
from fleet.playbook.scope import changes_deployment, host_to_run_on, require_whole
from fleet.playbook.task import Call
from fleet.playbook.templating import Scope, holds, render
from fleet.playbook.variables import Layer, merged, read_variables, scope_of, with_facts

if TYPE_CHECKING:
    from fleet.playbook.runner import Run

MAX_INCLUDE_DEPTH = 50


@dataclass
class Batch:
    """Each method that runs something returns the hosts that failed."""

    run: Run
    play: Play
    names: list[str]
    play_hosts: list[str]
    matched: list[str]
    handlers: list[Step]
    public: list[Role]
    notified: dict[int, set[str]] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)  # and not rescued
    ended: set[str] = field(default_factory=set)  # by `meta`
    left_role: set[str] = field(default_factory=set)
    tasks_run: Counter[str] = field(default_factory=Counter)
    roles_run: dict[str, set[str]] = field(default_factory=dict)
    loop_vars: list[Mapping[str, Any]] = field(default_factory=list)  # of the includes that it is inside of
    fatal: bool = False
    ends_play: bool = False

    def __post_init__(self) -> None:
        self._read_variables = lru_cache(maxsize=None)(read_variables)

    def run_all(self) -> set[str]:
        failed = self.steps(self.play.steps, self.names, rescuing=False)
        if self.play.force_handlers:
            self.flush([name for name in self.names if name in failed - self.run.unreachable], rescuing=False)
        return failed

    def steps(self, steps: Steps, names: list[str], rescuing: bool) -> set[str]:
        failed: set[str] = set()
        for step in steps:
            gone = failed | self.ended | self.left_role
            if not (active := [name for name in names if name not in gone]):
                break
            if isinstance(step, Block):
                failed |= self.role(step, active, rescuing) if step.is_role else self.block(step, active, rescuing)
            elif self.run.is_selected(step):
                failed |= self.step(step, active, rescuing)
        return failed

    def block(self, block: Block, names: list[str], rescuing: bool) -> set[str]:
        failed = self.steps(block.block, names, rescuing or bool(block.rescue))
        lost = self.run.unreachable
        if block.rescue:
            failed = self.steps(block.rescue, [name for name in names if name in failed - lost], rescuing)
        failed |= self.steps(block.always, [name for name in names if name not in lost], rescuing)
        return failed | lost.intersection(names)

    def role(self, role: Block, names: list[str], rescuing: bool) -> set[str]:
        """A role has run on a host only if one of its tasks was not skipped there."""
        done = self.roles_run.setdefault(role.once, set()) if role.once else set()
        names, before = [name for name in names if name not in done], self.tasks_run.copy()
        failed = self.steps(role.block, names, rescuing)
        done.update(name for name in names if self.tasks_run[name] > before[name])
        self.left_role -= set(names)
        return failed

    def meta(self, step: Step, names: list[str], rescuing: bool) -> set[str]:
        def is_meant(name: str) -> bool:
            return all(holds(condition, self.scope(name, step)) for condition in step.settings.when)

        if step.action in ("end_play", "end_batch"):  # the first host decides for all
            if is_meant(names[0]):
                self.ended.update(self.names)
                self.ends_play = step.action == "end_play"
            return set()
        names = list(filter(is_meant, names)) if step.settings.when else names
        if step.action == "flush_handlers":
            return self.flush(names, rescuing)
        if step.action == "end_host":
            self.ended.update(names)
        elif step.action == "end_role":
            self.left_role.update(names)
        for name in names:
            if step.action == "clear_facts":
                self.run.facts.pop(name, None)
            elif step.action == "reset_connection":
                self.run.hang_up(name)
        return set()

    def flush(self, names: list[str], rescuing: bool) -> set[str]:
        failed: set[str] = set()
        for index, handler in enumerate(self.handlers):
            waiting = self.notified.get(index, set())
            if due := [name for name in names if name in waiting and name not in failed | self.ended]:
                waiting.difference_update(due)
                failed |= self.step(handler, due, rescuing)
            if self.fatal:
                return failed | set(names)
        return failed

    def layers(self, step: Step) -> dict[Layer, Mapping[str, Any]]:
        """What is the same for all hosts."""
        settings, gone = step.settings, self.failed | self.ended | self.run.out | self.run.unreachable
        batch = [name for name in self.names if name not in gone]
        folders = [*(role.path for role in reversed(settings.roles)), step.folder, self.play.folder]
        about = {
            "playbook_dir": str(self.play.folder),
            "ansible_search_path": list(dict.fromkeys(map(str, folders))),
            "ansible_play_name": self.play.name,
            "ansible_play_hosts_all": self.matched,
            "ansible_play_hosts": [name for name in self.play_hosts if name not in gone],
            "ansible_play_batch": batch,
            "play_hosts": batch,
        }
        if step.role:
            about.update(role_name=step.role.path.name, ansible_role_name=step.role.name, role_path=str(step.role.path))
        return {
            "defaults of the play's roles": merged(role.defaults for role in self.public),
            "defaults of its own roles": merged(role.defaults for role in settings.roles),
            "play vars": self.play.vars,
            "vars of the play's roles": merged(role.vars for role in self.public),
            "vars of its own roles": merged(role.vars for role in settings.roles),
            "block and task vars": settings.vars,
            "role and include parameters": merged([settings.params, *self.loop_vars]),
            "about the task": about,
        }

    def scope(self, name: str, step: Step, shared: Mapping[Layer, Mapping[str, Any]] | None = None) -> Scope:
        from_files: dict[str, Any] = {}
        layers = {**self.run.layers(name), **(shared or self.layers(step)), "vars_files": from_files}
        scope = scope_of(layers)
        for file in self.play.vars_files:
            from_files.update(self._vars_file(file, scope) if isinstance(file, list) else file)
        return scope

    def _vars_file(self, names: list[str], scope: Scope) -> Mapping[str, Any]:
        try:
            rendered = list(map(str, render(names, scope)))
        except Failed:  # its name depends on a fact that has not been gathered yet
            return {}
        return self._read_variables(first_vars_file(self.play.folder, rendered, self.play.where))

    def step(self, step: Step, names: list[str], rescuing: bool) -> set[str]:
        if step.task is None:
            return self.meta(step, names, rescuing)
        run, layers = self.run, self.layers(step)
        first = self.scope(names[0], step, layers)
        title = f"{step.role.name} : {title_of(step.name, first)}" if step.role else title_of(step.name, first)
        once = step.task.runs_once or boolean(render(step.settings.run_once, first), step.where)
        running = names[:1] if once else names
        if not once and step.task.scope == "deployment":
            once = True
            running = [host_to_run_on(step, {name: self.scope(name, step, layers) for name in names})]
        run.emit(Event("task", title))
        at_once = threading.Semaphore(int(number(render(step.settings.throttle, first), step.where)) or len(names))

        def work(name: str) -> Outcome:
            with at_once:
                return self._execute(step, title, name, layers)

        outcomes = run.pool.all(running, work)
        turns = [turn for outcome in outcomes.values() for turn in outcome.turns]
        run.changed += [ChangedTask(self.play, title, turn.text) for turn in turns if turn.state == "changed"]
        # Results are recorded only now, so that no host sees through hostvars what another did in this same step.
        failed = {one for one in outcomes if self.record(step, one, outcomes[one], names if once else [one], rescuing)}
        if failed and (once or boolean(render(step.settings.any_errors_fatal, first), step.where)):
            failed = set(names)
            self.fatal |= not rescuing
        if not rescuing:
            failed = self._counting_failures(failed, names, first)
        return failed | self._go_through_includes(outcomes, failed, rescuing)

    def _execute(self, step: Step, title: str, name: str, layers: Mapping[Layer, Mapping[str, Any]]) -> Outcome:
        run, options = self.run, self.run.options
        facts: dict[str, Any] = {}
        base = Call(name, {}, {}, partial(run.link, self.play, name, None), run.emit, step.folder)
        base = replace(base, check=options.check, diff=options.diff, context=run.context)
        execution = Execution(step, base, run, self.play, facts)
        outcome = execution.run(self.scope(name, step, {**layers, "earlier turns of its loop": facts}))
        if not run.over:
            for turn in outcome.turns:
                run.emit(Event("result", title, turn.text, name, turn.state))
        return outcome

    def _counting_failures(self, failed: set[str], names: list[str], scope: Scope) -> set[str]:
        self.failed |= failed
        limit = self.play.max_fail_percentage
        if failed and limit is not None:
            self.fatal |= 100 * len(self.failed) / len(self.names) > number(render(limit, scope), self.play.where)
        if self.fatal:
            self.ended.update(set(self.names) - set(names))
            self.failed.update(names)
        return set(names) if self.fatal and failed else failed

    def _go_through_includes(self, outcomes: Mapping[str, Outcome], failed: set[str], rescuing: bool) -> set[str]:
        """Hosts that include the same, with the same item, do so together."""
        groups: dict[tuple[int, Included, str], tuple[Mapping[str, Any], list[str]]] = {}
        for name, outcome in outcomes.items():
            for position, turn in enumerate(outcome.turns):
                if turn.included:
                    key = (position, turn.included, repr(turn.loop_vars))
                    groups.setdefault(key, (turn.loop_vars, []))[1].append(name)
        failed = set(failed)
        for (_, included, _), (loop_vars, names) in sorted(groups.items(), key=lambda group: group[0][0]):
            if len(self.loop_vars) >= MAX_INCLUDE_DEPTH:
                raise Failed(f"{included.name} is included {MAX_INCLUDE_DEPTH} levels deep", fix="Remove the loop.")
            for step in filter(changes_deployment, walk(included.steps)):
                require_whole(step, names, 1, self.run.deployment)
            known = {handler.where for handler in self.handlers}
            self.handlers += [handler for handler in included.handlers if handler.where not in known]
            self.public += included.public
            self.loop_vars.append(loop_vars)
            failed |= self.steps(included.steps, [name for name in names if name not in failed], rescuing)
            self.loop_vars.pop()
        return failed

    def record(self, step: Step, name: str, outcome: Outcome, sharing: list[str], rescuing: bool) -> bool:
        run, state = self.run, outcome.state
        self._learn(step, outcome, sharing, is_rescued=state == "failed" and rescuing)
        if state == "failed" and rescuing:
            run.count(name, "rescued")
        elif state in ("failed", "unreachable", "skipped"):
            run.count(name, state)
            run.recap.errors += [outcome.error] if outcome.error else []
        else:
            for _ in [turn for turn in outcome.turns if turn.included] or [outcome]:
                run.count(name, "ok")
            if outcome.result["changed"]:
                run.count(name, "changed")
            if state == "ignored":
                run.count(name, "ignored")
        if state != "skipped":
            self.tasks_run.update(sharing)
        if state == "unreachable":
            run.unreachable.add(name)
        if state == "changed":
            self.notify(step, name, outcome.notify)
        return state in ("failed", "unreachable")

    def _learn(self, step: Step, outcome: Outcome, sharing: list[str], is_rescued: bool) -> None:
        run, kind = self.run, step.task.learns if step.task else "facts"
        for turn in outcome.turns:
            for host in [turn.facts_for] if turn.facts_for else sharing:
                if kind != "facts":
                    run.variables[kind].setdefault(host, {}).update(turn.facts)
                elif turn.facts:
                    run.facts[host] = with_facts(run.facts.get(host, {}), turn.facts)
        assigned = {step.register: outcome.result} if step.register else {}
        if is_rescued:
            assigned.update(ansible_failed_task={"name": str(step.name)}, ansible_failed_result=outcome.result)
        for host in sharing:
            run.variables["set_fact and register"].setdefault(host, {}).update(assigned)
            if step.register:
                run.recap.registered.setdefault(host, {})[step.register] = outcome.result

    def notify(self, step: Step, host: str, names: list[str]) -> None:
        handlers = [
            (index, handler, self._names_of(handler, host)) for index, handler in enumerate(self.handlers) if names
        ]
        for name in names:
            named = [index for index, _, own in handlers if name in own][-1:]
            found = named + [index for index, handler, _ in handlers if name in handler.listen]
            if not found:
                raise Failed(f"{step.where}: there is no handler '{name}'", fix="Add it under 'handlers'.")
            for index in found:
                self.notified.setdefault(index, set()).add(host)

    def _names_of(self, handler: Step, host: str) -> list[str]:
        name = title_of(handler.name, self.scope(host, handler)) if "{" in handler.name else handler.name
        return [name, f"{handler.role.name} : {name}"] if handler.role else [name]


def title_of(name: str, scope: Scope) -> str:
    try:
        return str(render(name, scope))
    except FleetError:
        return str(name)
