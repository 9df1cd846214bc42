"""One step on one host: its conditions, loop, retries and verdict."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import tenacity

from fleet.errors import Failed, FleetError, Unreachable
from fleet.events import Event
from fleet.playbook.filters import flatten
from fleet.playbook.local import redirected
from fleet.playbook.model import Included, Play, Step
from fleet.playbook.options import boolean, check_rendered_options, number
from fleet.playbook.task import Call, Result
from fleet.playbook.templating import Scope, holds, look_up, render
from fleet.playbook.variables import scope_of

if TYPE_CHECKING:
    from fleet.playbook.runner import Run
    from fleet.ssh import Caller

HIDDEN = "(hidden by no_log)"


@dataclass
class Outcome:
    result: Result
    error: FleetError | None = None
    ignored: bool = False
    notify: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    facts_for: str | None = None  # with delegate_facts: the host that they are about
    included: Included | None = None
    loop_vars: dict[str, Any] = field(default_factory=dict)
    label: str = ""
    items: list[Outcome] = field(default_factory=list)
    hidden: bool = False
    shown: str | None = None  # what the task would have the user see in place of `msg`

    @property
    def turns(self) -> list[Outcome]:
        """One for each turn of a loop, or else this one."""
        return self.items or [self]

    @property
    def state(self) -> str:
        if self.result.get("unreachable"):
            return "unreachable"
        if self.result.get("failed"):
            return "ignored" if self.ignored else "failed"
        if self.result.get("skipped"):
            return "skipped"
        return "changed" if self.result.get("changed") else "ok"

    @property
    def text(self) -> str:
        if self.hidden:
            return HIDDEN
        message = self.result.get("msg") if self.shown is None else self.shown
        parts = (self.label, self.error or message, self.result.get("diff"))
        return "\n".join(str(part) for part in parts if part is not None and part != "")


@dataclass
class Execution:
    """`base` is the call as the run sees it; the step's own keywords are laid over it."""

    step: Step
    base: Call
    runner: Run
    play: Play
    facts: dict[str, Any]  # a layer of the scope, so that each turn of a loop sees what the last one set
    dialled: bool = False

    def run(self, scope: Scope) -> Outcome:
        return self._guarded(self._once if self.step.loop is None else self._loop, scope)

    def _guarded(self, work: Callable[[Scope], Outcome], scope: Scope) -> Outcome:
        settings, hidden, ignored = self.step.settings, bool(self.step.settings.no_log), False
        try:
            hidden = self._switch(settings.no_log, scope)
            outcome = work(scope)
        except FleetError as error:
            outcome = self._failure(error)
        if outcome.result.get("failed"):
            try:
                ignored = self._switch(settings.ignore_errors, scope)
            except FleetError as error:
                outcome = self._failure(error)
            outcome.error = outcome.error or _error_of(outcome.result)
        if hidden and outcome.error:
            outcome.error = (Unreachable if outcome.result.get("unreachable") else Failed)(HIDDEN)
        outcome.hidden, outcome.ignored = hidden, ignored
        return outcome

    def _failure(self, error: FleetError) -> Outcome:
        state = "unreachable" if isinstance(error, Unreachable) and self.dialled else "failed"
        return Outcome({"changed": False, state: True, "msg": str(error)}, error)

    def _switch(self, value: Any, scope: Scope) -> bool:
        return value if isinstance(value, bool) else boolean(render(value, scope), self.step.where)

    def _loop(self, scope: Scope) -> Outcome:
        step, control = self.step, self.step.loop_control
        try:
            items = look_up(step.lookup, step.loop, scope, step.where) if step.lookup else render(step.loop, scope)
        except Failed:
            # `when: things is defined` guards `loop: "{{ things }}"`.
            if not all(holds(condition, scope) for condition in step.settings.when):
                return _skipped()
            raise
        if not isinstance(items, list):
            raise Failed(f"{step.where}: loop needs a list, not a {type(items).__name__}", fix="Try `| dict2items`.")
        name, turns = control.get("loop_var", "item"), []
        for index, item in enumerate(items):
            own = {name: item, "ansible_loop_var": name}
            if "index_var" in control:
                own.update({control["index_var"]: index, "ansible_index_var": control["index_var"]})
            if self._switch(control.get("extended", False), scope):
                own["ansible_loop"] = _position(items, index)
            if index and "pause" in control:
                time.sleep(number(render(control["pause"], scope), step.where))
            turn = self._guarded(self._once, scope.under(own))
            turn.result, turn.loop_vars = {**turn.result, **own}, own
            turn.label = f"(item={render(control['label'], scope.under(own)) if 'label' in control else item})"
            turns.append(turn)
            if turn.state == "unreachable" or self.runner.over:
                return turn
        return _summary(turns)

    def _once(self, scope: Scope) -> Outcome:
        step = self.step
        if not all(holds(condition, scope) for condition in step.settings.when):
            return _skipped()
        call = self._call(scope)
        outcome = self._retried(call, scope) if step.until or step.retries else self._attempt(call, scope)
        if outcome.state == "changed":
            outcome.notify = flatten(render(step.settings.notify, scope))
        return outcome

    def _call(self, scope: Scope) -> Call:
        step, settings, base = self.step, self.step.settings, self.base
        assert step.task
        unevaluated = {key: step.args[key] for key in step.task.expressions if key in step.args}
        args = render({key: value for key, value in step.args.items() if key not in unevaluated}, scope)
        target = self._target(scope)
        # What says how to reach a host is that host's, when the task is delegated.
        theirs = scope if target == base.host else scope_of(self.runner.layers(target))
        user, is_local = self._become(scope, theirs), settings.connection == "local"
        check = base.check if settings.check_mode is None else self._switch(settings.check_mode, scope)
        environment: dict[str, str] = {}
        for part in render(settings.environment, scope):
            if not isinstance(part, dict):
                raise Failed(f"{step.where}: environment must be a map, not a {type(part).__name__}")
            environment.update({str(key): str(value) for key, value in part.items()})

        def connect() -> Caller:
            self.dialled = True
            return self.runner.link(self.play, target, user, is_local)

        options = check_rendered_options(step.task, {**args, **unevaluated}, step.where)
        if self.runner.sandbox and step.action == "fetch":  # the one task that writes on the controller
            options["dest"] = redirected(str(options["dest"]), scope["playbook_dir"], self.runner.sandbox)
        return replace(
            base,
            args=options,
            variables=scope,
            python=lambda: render(theirs.get("ansible_python_interpreter"), scope),
            address=self.runner.hosts.address_of(target),
            hang_up=lambda: self.runner.hang_up(target),
            no_log=self._switch(settings.no_log, scope),
            async_seconds=0 if check else number(render(step.async_seconds, scope), step.where),
            poll=number(render(step.poll, scope), step.where),
            connect=connect,
            environment=environment,
            check=check,
            diff=base.diff if settings.diff is None else self._switch(settings.diff, scope),
        )

    def _target(self, scope: Scope) -> str:
        return str(render(self.step.settings.delegate_to, scope) or self.base.host)

    def _become(self, scope: Scope, theirs: Scope) -> str | None:
        """The user, if there is one to become. As in Ansible, a variable wins over a keyword."""
        settings = self.step.settings
        if not self._switch(theirs.get("ansible_become", settings.become or False), scope):
            return None
        return str(render(theirs.get("ansible_become_user", settings.become_user), scope) or "root")

    def _attempt(self, call: Call, scope: Scope, attempts: int = 0) -> Outcome:
        step = self.step
        assert step.task
        try:
            outcome = Outcome({"changed": False, "failed": False, **step.task.run(call)})
        except FleetError as error:
            outcome = self._failure(error)
        result = outcome.result
        outcome.shown, outcome.included = result.pop("_shown", None), result.pop("_included", None)
        if attempts:
            result["attempts"] = attempts
        if not result.get("failed") and isinstance(result.get("ansible_facts"), dict):
            outcome.facts = result["ansible_facts"]
            if self._switch(step.settings.delegate_facts, scope):
                outcome.facts_for = self._target(scope)
            else:
                self.facts.update(outcome.facts)
        if step.register:
            self.facts[step.register] = result
        if outcome.state not in ("skipped", "unreachable"):
            if step.changed_when:
                result["changed"] = all(holds(condition, scope) for condition in step.changed_when)
            if step.failed_when:
                result["failed"] = result["failed_when_result"] = all(holds(one, scope) for one in step.failed_when)
                outcome.error = outcome.error if result["failed"] else None
        return outcome

    def _retried(self, call: Call, scope: Scope) -> Outcome:
        step = self.step
        try:
            retries = 3 if step.retries is None else int(render(step.retries, scope))
            delay = max(float(render(step.delay, scope)), 0)
        except (TypeError, ValueError):
            raise Failed(f"{step.where}: retries and delay must be numbers") from None
        if retries < 1:
            return self._attempt(call, scope)
        attempts = iter(range(1, retries + 2))

        def unfinished(outcome: Outcome) -> bool:
            if outcome.state == "unreachable":
                return False
            return not all(holds(one, scope) for one in step.until) if step.until else outcome.state == "failed"

        def announce(state: tenacity.RetryCallState) -> None:
            text = f"not yet; retry {state.attempt_number} of {retries}"
            call.emit(Event("progress", str(step.name), text, call.host))

        def give_up(state: tenacity.RetryCallState) -> Outcome:
            assert state.outcome
            outcome: Outcome = state.outcome.result()
            outcome.result.update(failed=True, attempts=retries)
            outcome.error = outcome.error or _error_of(outcome.result, f"still not done after {retries} retries")
            return outcome

        return tenacity.Retrying(
            retry=tenacity.retry_if_result(unfinished),
            stop=lambda state: state.attempt_number > retries or self.runner.over,
            wait=tenacity.wait_fixed(delay),
            sleep=time.sleep,
            before_sleep=announce,
            retry_error_callback=give_up,
        )(lambda: self._attempt(call, scope, next(attempts)))


def _position(items: list[Any], index: int) -> dict[str, Any]:
    left = len(items) - index
    counts = {"index": index + 1, "index0": index, "revindex": left, "revindex0": left - 1, "length": len(items)}
    around = {
        name: items[at] for name, at in (("previtem", index - 1), ("nextitem", index + 1)) if 0 <= at < len(items)
    }
    return {**counts, **around, "first": index == 0, "last": left == 1, "allitems": items}


def _skipped() -> Outcome:
    return Outcome({"changed": False, "skipped": True, "skip_reason": "Conditional result was False"})


def _summary(turns: list[Outcome]) -> Outcome:
    result: Result = {
        "changed": any(turn.result.get("changed") for turn in turns),
        "skipped": all(turn.state == "skipped" for turn in turns),
        "results": [turn.result for turn in turns],
    }
    errors = [turn.error for turn in turns if turn.result.get("failed")]
    if errors:
        result.update(failed=True, msg="One or more items failed")
    notify = [name for turn in turns for name in turn.notify]
    return Outcome(result, errors[0] if errors else None, notify=notify, items=turns)


def _error_of(result: Result, headline: str = "") -> Failed:
    message = headline or str(result.get("msg") or ("failed_when held" if "failed_when_result" in result else "failed"))
    if "assertion" in result:
        return Failed(message, evidence=f"not true: {result['assertion']}")
    if result.get("rc"):
        message += f" (rc {result['rc']})"
    output = [line for key in ("stdout", "stderr") for line in str(result.get(key, "")).splitlines()[-20:]]
    return Failed(message, evidence="\n".join(output))
