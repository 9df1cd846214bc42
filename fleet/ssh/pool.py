"""The links to a set of hosts, made when first needed and closed together."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from fleet.errors import BadInput, FleetError, Unreachable, suggest
from fleet.remote.channel.workers import Workers
from fleet.remote.shell import GRACE_SECONDS
from fleet.ssh.bootstrap import Bootstrap
from fleet.ssh.errors import LoginFailed, lost
from fleet.ssh.link import Link
from fleet.ssh.once import Once
from fleet.ssh.prompts import PASSWORD, Prompts
from fleet.ssh.route import Route, Router, sample_address
from fleet.ssh.threads import side_by_side
from fleet.ssh.waiting import Patience, Wait
from fleet.ssh.work import Work

if TYPE_CHECKING:
    from fleet.inventory import Ssh
    from fleet.ssh.connection import Connection, Dialer

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_DIALLING = Work("connecting and logging in", None)  # each of its steps has a limit of its own


@dataclass
class _Host:
    connection: Once[Connection] = field(default_factory=Once)
    link: Once[Link] = field(default_factory=Once)
    under_sudo: dict[str, Once[Link]] = field(default_factory=dict)  # by user

    @property
    def links(self) -> list[Link]:
        return [once.value for once in (self.link, *self.under_sudo.copy().values()) if once.value]

    @property
    def worth_redialling(self) -> bool:
        if isinstance(self.connection.error, LoginFailed):  # to repeat a wrong password locks the account
            return False
        lost_sudo = any(isinstance(once.error, Unreachable) for once in self.under_sudo.copy().values())
        broken = self.connection.error or self.link.error or lost_sudo
        return bool(broken) or any(link.stuck or not link.alive for link in self.links)


class Pool:
    def __init__(self, targets: Mapping[str, Ssh], become_password: str | None = None) -> None:
        self.targets = dict(targets)
        #: Entered around every prompt, so that a live display can step aside.
        self.pause: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
        self.patience = Patience()
        self._become_password = become_password
        self._prompts = Prompts(lambda: self.pause())
        self._router = Router()
        self._workers = Workers()
        self._hosts: dict[str, _Host] = {}
        self._dialling: dict[str, Wait] = {}
        self._dialer: Once[Dialer] = Once()
        self._closed = threading.Event()

    @property
    def secrets(self) -> set[str]:
        given = [os.environ.get(ssh.password_env or "") for ssh in self.targets.values()]
        return {secret for secret in (*given, self._become_password, *self._prompts.secrets) if secret}

    def refuse_samples(self, hosts: Iterable[str]) -> None:
        """Raise if any of these hosts still has an address from a sample inventory."""
        for host in hosts:
            if host in self.targets and host not in self._hosts and (address := sample_address(self.targets[host])):
                raise BadInput(
                    f"{host}: {address} is a sample address (RFC 5737), which fleet never dials",
                    fix="Edit the hosts in the inventory, or add --sim to try it on simulated ones.\n"
                    "If your lab really uses this address, give a host name or an ssh alias as ssh.host.",
                )

    def link(self, host: str, become: bool = False, user: str = "root") -> Link:
        """The link to a host. After a failure it stays failed until `reconnect`, as locks die with the helper."""
        if self._closed.is_set():
            raise lost(host, "the connection was closed")
        if host not in self.targets:
            raise BadInput(f"there is no host named '{host}'", fix=suggest(host, self.targets))
        self.refuse_samples([host])
        state = self._hosts.get(host) or self._hosts.setdefault(host, _Host())
        connection = state.connection.get(lambda: self._connect(host))
        python = self.targets[host].python
        link = state.link.get(lambda: Link(host, connection, self.patience, python))
        if become and not (link.is_root if user == "root" else user == self._route(host).user):
            once, sudo = state.under_sudo.setdefault(user, Once()), partial(self._become, user)
            return once.get(lambda: Link(host, connection, self.patience, python, sudo))
        return link

    def is_behind_bastion(self, host: str) -> bool:
        route = self._route(host) if host in self.targets else None
        return bool(route and (route.via or route.proxy_command))

    def reconnect(self, host: str) -> Link:
        self.forget([host])
        return self.link(host)

    def revive(self) -> None:
        """Let hosts that failed be dialled again when they are next needed, unless they rejected the login."""
        self.forget([host for host, state in self._hosts.copy().items() if state.worth_redialling])

    def end_stuck_helpers(self) -> None:
        """End the calls that were given up, so that none goes on after a lock is free. `revive` dials again."""
        states = [state for state in self._hosts.copy().values() if any(link.stuck for link in state.links)]
        self._hang_up([link for state in states for link in state.links])

    def add(self, host: str, ssh: Ssh) -> None:
        """Add a host, or change how one is reached."""
        if self.targets.get(host) != ssh:
            self.forget([host])
            self.targets[host] = ssh

    def each(self, keys: Iterable[K], function: Callable[[K], T]) -> dict[K, T | FleetError]:
        """Call a function for all keys at once. They are usually hosts. A key's FleetError is its result."""
        ordered = list(dict.fromkeys(keys))
        self.refuse_samples(key for key in ordered if isinstance(key, str))
        return side_by_side(ordered, function, self._workers)

    def all(self, keys: Iterable[K], function: Callable[[K], T]) -> dict[K, T]:
        """Like `each`, but when all have finished, raise the first key's error."""
        results: dict[K, T] = {}
        for key, result in self.each(keys, function).items():
            if isinstance(result, FleetError):
                raise result
            results[key] = result
        return results

    def close(self) -> None:
        """End the helpers and their jobs, for good: work that an interrupt left running must not dial again."""
        self._closed.set()
        hosts, self._hosts = self._hosts, {}
        try:
            self._hang_up([link for state in hosts.copy().values() for link in state.links])
        finally:
            if self._dialer.value:
                self._dialer.value.close()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def forget(self, hosts: list[str]) -> None:
        """Hang up. They are dialled again when they are next needed, and any lock there is gone."""
        states = [state for host in hosts if (state := self._hosts.pop(host, None))]
        self._hang_up([link for state in states for link in state.links])
        for state in states:
            if state.connection.value:
                state.connection.value.abandon()
        if self._dialer.value:
            self._dialer.value.forget_dead_bastions()

    def _connect(self, host: str) -> Connection:
        self._dialling[host] = Wait(self.patience, host, _DIALLING)
        try:
            connection = self._dialer.get(self._start).connect(host, self._route(host))
        finally:
            self._dialling.pop(host, None)
        if self._closed.is_set():
            connection.close()
            raise lost(host, "the connection was closed")
        return connection

    def _route(self, host: str) -> Route:
        return self._router.route(self.targets[host])

    def _start(self) -> Dialer:
        from fleet.ssh.connection import Dialer

        self._workers.submit(self._watch)
        return Dialer(self._prompts)

    def _watch(self) -> None:
        while not self._closed.wait(1):
            for state in self._hosts.copy().values():
                for link in state.links:
                    link.check_pulse()
                if not state.links and state.connection.value:
                    state.connection.value.give_up_if_unused()
            for wait in self._dialling.copy().values():
                if self._prompts.asking:
                    wait.restart()
                else:
                    self._workers.submit(wait.remind)  # a listener may block, and this thread must not

    def _hang_up(self, links: list[Link]) -> None:
        """Wait, but not long, until the helpers are gone, so that the next command finds their locks free."""
        exits = [link.hang_up(self._workers.submit) for link in links if link.alive]
        deadline = time.monotonic() + GRACE_SECONDS + 2
        for exited in exits:
            exited.wait(max(0, deadline - time.monotonic()))

    def _become(self, user: str, bootstrap: Bootstrap) -> None:
        route = self._route(bootstrap.host)

        def passwords(accepts: Callable[[str], bool]) -> bool:
            if given := self._become_password or os.environ.get(route.password_env or ""):
                return accepts(given)
            who = f"sudo, {route.user}@{route.address}"
            return self._prompts.attempt(route.user, who, lambda ask: bool(word := ask(PASSWORD)) and accepts(word))

        bootstrap.become(user, passwords)
