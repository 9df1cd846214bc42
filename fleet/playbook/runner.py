"""Runs plays as Ansible's linear strategy does: hosts side by side, steps in lock step."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fleet.errors import BadInput, Failed, suggest
from fleet.events import Event, Listener, ignore
from fleet.playbook import templating
from fleet.playbook.batch import Batch, title_of
from fleet.playbook.hosts import Hosts
from fleet.playbook.local import LocalLink, Sandbox
from fleet.playbook.lookups import NO_EFFECTS
from fleet.playbook.model import Play, Step, walk
from fleet.playbook.options import as_list
from fleet.playbook.recap import ChangedTask, PlaybookRun, Recap
from fleet.playbook.scope import changes_deployment, require_whole
from fleet.playbook.selection import batches, selected
from fleet.playbook.templating import Scope, render
from fleet.playbook.variables import Layer, merged, scope_of

if TYPE_CHECKING:
    from fleet.ssh import Caller, Pool

COUNTS = ("ok", "changed", "unreachable", "failed", "skipped", "rescued", "ignored")
_LANGUAGE = {"full": "2.19.0", "string": "2.19.0", "major": 2, "minor": 19, "revision": 0}  # whose meaning it has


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
    run = Run(hosts, pool, options, emit, context, deployment)
    run.check(plays)
    try:
        for play in plays:
            if not run.play(play) or (options.stop_at_failure and run.recap.errors):
                break
    finally:
        run.over = True
    return PlaybookRun(run.recap, run.changed)


class _HostVars(Mapping[str, Scope]):
    def __init__(self, run: Run) -> None:
        self._run = run

    def __getitem__(self, name: str) -> Scope:
        if name not in self._run.hosts.variables and name != "localhost":
            raise KeyError(name)
        return scope_of(self._run.layers(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._run.hosts.variables)

    def __len__(self) -> int:
        return len(self._run.hosts.variables)


@dataclass
class Run:
    """What lasts from the first play to the last."""

    hosts: Hosts
    pool: Pool
    options: RunOptions
    emit: Listener = ignore
    context: object = None
    deployment: Collection[str] = ()
    recap: Recap = field(default_factory=Recap)
    changed: list[ChangedTask] = field(default_factory=list)
    facts: dict[str, dict[str, Any]] = field(default_factory=dict)  # gathered
    variables: dict[Layer, dict[str, dict[str, Any]]] = field(  # that tasks have set, by layer and then by host
        default_factory=lambda: {"include_vars": {}, "set_fact and register": {}}
    )
    out: set[str] = field(default_factory=set)  # failed or unreachable
    unreachable: set[str] = field(default_factory=set)
    over: bool = False  # after Ctrl-C, tells the threads that are left to start nothing more

    @cached_property
    def shared(self) -> dict[str, Any]:
        shared = {
            "hostvars": _HostVars(self),
            "ansible_check_mode": self.options.check,
            "ansible_diff_mode": self.options.diff,
            "ansible_run_tags": list(self.options.tags) or ["all"],
            "ansible_skip_tags": list(self.options.skip_tags),
            "ansible_verbosity": 0,
            "ansible_version": _LANGUAGE,
            "ansible_playbook_python": sys.executable,
            "groups": self.hosts.groups,
        }
        if file := self.hosts.file:
            shared.update(
                inventory_file=str(file), inventory_dir=str(file.parent), ansible_inventory_sources=[str(file)]
            )
        if self.options.limit:
            shared["ansible_limit"] = self.options.limit
        if self.sandbox:
            shared[NO_EFFECTS] = True
        return shared

    @cached_property
    def allowed(self) -> set[str] | None:
        """By --limit."""
        return set(self.hosts.match(self.options.limit, strict=True)) if self.options.limit else None

    @cached_property
    def sandbox(self) -> Sandbox | None:
        return self.pool if isinstance(self.pool, Sandbox) else None

    def layers(self, host: str) -> dict[Layer, Mapping[str, Any]]:
        """The variables that a host has in any play."""
        return {
            "how it is reached": {"ansible_connection": "ssh" if host in self.hosts.ssh else "local"},
            "inventory": self.hosts.variables.get(host, {}),
            "facts": self.facts.get(host, {"ansible_facts": {}}),
            **{layer: by_host.get(host, {}) for layer, by_host in self.variables.items()},
            "extra vars": self.options.extra_vars,
            "about the run": self.shared,
            "about the host": self.hosts.identity(host),
        }

    def check(self, plays: Sequence[Play]) -> None:
        """Raises all that would refuse the run, before it begins."""
        templating.check([list(self.hosts.variables.values()), dict(self.options.extra_vars)])
        if self.allowed == set():
            raise BadInput(f"--limit {self.options.limit} leaves no hosts", fix="Widen the pattern.")
        self.check_tags(plays)
        self.check_scopes(plays)

    def check_tags(self, plays: Sequence[Play]) -> None:
        known = {tag for play in plays for step in walk(play.steps, into_includes=True) for tag in step.settings.tags}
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
        steps = [*filter(self.is_selected, walk(play.steps, into_includes=True)), *play.handlers]
        for step in filter(changes_deployment, steps):
            scope = self.play_scope(play)
            _, matched = self.hosts_of(play, scope)
            if matched:
                count = len(list(batches(matched, render(play.serial, scope), play.where)))
                require_whole(step, matched, count, self.deployment)

    def is_selected(self, step: Step) -> bool:
        return selected(step.settings.tags, set(self.options.tags), set(self.options.skip_tags))

    def play_scope(self, play: Play) -> Scope:
        files = merged(file for file in play.vars_files if not isinstance(file, list))
        return Scope(self.shared, self.options.extra_vars, files, play.vars)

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
        if play.settings.connection != "local":
            self.pool.refuse_samples(names)
        self._log_in_as(render(play.remote_user, scope), names)
        if not names:
            self.emit(Event("warning", text=f"{play.where}: no hosts match '{pattern}', so the play is skipped."))
        for batch in batches(names, render(play.serial, scope), play.where):
            self.emit(Event("play", title_of(play.name, scope)))
            state = Batch(self, play, batch, names, matched, list(play.handlers), list(play.public))
            self.out |= state.run_all()
            if state.fatal or self.out.issuperset(batch):
                return False
            if state.ends_play:
                break
        return True

    def link(self, play: Play, host: str, user: str | None, is_local: bool = False) -> Caller:
        """`user` is the one to become."""
        if host in self.hosts.ssh and not is_local:
            return self._users_pool.link(host, become=user is not None, user=user or "root")
        if is_local or host in (*self.hosts.variables, "localhost", "127.0.0.1"):
            return LocalLink(play.folder, user, self.sandbox.controller() if self.sandbox else None)
        raise Failed(f"cannot delegate to '{host}': it is not in the inventory", fix=suggest(host, self.hosts.ssh))

    def hang_up(self, host: str) -> None:
        self._users_pool.forget([host])

    @property
    def _users_pool(self) -> Pool:
        return self.sandbox.sandboxed() if self.sandbox else self.pool

    def _log_in_as(self, user: str | None, names: list[str]) -> None:
        """A play's `remote_user` counts where an Ansible inventory names none."""
        if self.hosts.inventory:
            return
        for name in names:
            if ssh := self.hosts.ssh.get(name):
                self.pool.add(name, ssh.model_copy(update={"user": ssh.user or (user and str(user))}))

    def count(self, host: str, word: str) -> None:
        self.recap.hosts.setdefault(host, dict.fromkeys(COUNTS, 0))[word] += 1
