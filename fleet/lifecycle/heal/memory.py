"""What a watcher knows from earlier rounds. Every host has a copy, so that `--once` remembers as the loop does."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleet import assets
from fleet.errors import Failed, FleetError, Refused, Unreachable, raise_worst
from fleet.lifecycle.heal.heartbeat import newest, read_copies
from fleet.lifecycle.hosts import DeploymentHosts
from fleet.lifecycle.state import DeploymentState
from fleet.records import as_record
from fleet.remote import store
from fleet.remote.lifecycle import claims
from fleet.remote.types import LockHolder
from fleet.remote.watch import memory as remote_memory
from fleet.remote.watch.types import Memory

WATCHER = "fleet watch"
KEPT_COMMANDS = 64
LONGEST_PERIOD = 3700  # runs of `--once` that lie further apart than an hour are not a schedule


class Busy(Refused):
    """A person's command or another watcher is at work, so this round is skipped."""


def lock_name(owner: str) -> str:
    """What a person whose command finds the lock taken is told."""
    return f"{WATCHER} ({owner})"


@contextlib.contextmanager
def taking_turns(hosts: DeploymentHosts, owner: str) -> Iterator[None]:
    """One watcher at a time does a round. This is not the deployment's lock, so it keeps no person waiting."""
    pool, name, held = hosts.pool, remote_memory.folder_of(hosts.name), []
    holder: LockHolder = {"who": owner, "run": uuid.uuid4().hex}
    pool.each(hosts.entries, pool.link)
    try:
        for host in sorted(hosts.entries):
            try:
                other = pool.link(host).call(claims.lock, name=name, holder=holder)
            except FleetError:  # the survey reports it
                continue
            if other:
                raise Busy(f"another watcher is looking at {hosts.name}", evidence=other.get("who", ""))
            held.append(host)
        yield
    except KeyboardInterrupt:
        held.clear()  # the connections are about to close, which frees it
        raise
    finally:
        pool.each(held, lambda host: pool.link(host).call(claims.unlock, name=name))


def recent_commands(hosts: DeploymentHosts, answering: Iterable[str]) -> set[str]:
    """The runs of those who had the deployment's lock last, unless that was a watcher. Raises while it is held."""
    pool, runs = hosts.pool, set()
    for last in pool.each(answering, lambda h: pool.link(h).call(remote_memory.last_command, name=hosts.name)).values():
        if isinstance(last, FleetError):
            continue
        who = last["holder"].get("who", "someone")
        if last["running"]:
            raise Busy(f"{who} is changing {hosts.name}, so this round is skipped")
        if "run" in last["holder"] and not who.startswith(WATCHER):
            runs.add(last["holder"]["run"])
    return runs


class MemoryStore:
    """The controller has a copy too, with the deployment's record, so that it can alert when no host answers."""

    def __init__(self, hosts: DeploymentHosts, state: DeploymentState, local_key: str) -> None:
        self._hosts, self._answering = hosts, list(state.surveys)
        self._local: Path = assets.home() / "watch" / f"{local_key}.json"
        copies, errors = read_copies(hosts.pool, hosts.name, self._answering)
        raise_worst(error for error in errors if not isinstance(error, Unreachable))
        try:
            local = store.read_record(str(self._local)) or {}
        except RuntimeError as error:
            raise Failed(str(error)) from None
        local_age = max(0, time.time() - local.get("time", 0))
        copies.append({"memory": local.get("memory"), "age": local_age, "in_round": False})
        self.memory, age = newest(copies) or (_empty(), 0.0)
        self.last_record = state.record if state.surveys else as_record(local.get("record"))
        self._epoch = time.monotonic() - self.memory["clock"] - age

    def now(self) -> float:
        return time.monotonic() - self._epoch

    def begin_round(self, who: str, every: float | None) -> None:
        """`every` is None for `--once`, whose schedule shows in the time since its last run."""
        began = self.memory["began"]
        if every is None and began is not None and self.now() - began < LONGEST_PERIOD:
            every = self.now() - began
        self.memory.update({"who": who, "began": self.now(), "every": every})

    def note_commands(self, runs: set[str]) -> bool:
        """Whether any is new. After a person's command, the watcher starts afresh."""
        if new := sorted(runs - set(self.memory["commands"])):
            known = [*self.memory["commands"], *new][-max(KEPT_COMMANDS, len(runs)) :]
            self.memory.update({"commands": known, "restarts": {}, "silences": {}, "mending": False})
        return bool(new)

    def save(self) -> None:
        self.memory.update({"serial": self.memory["serial"] + 1, "clock": self.now()})
        pool, name = self._hosts.pool, self._hosts.name
        pool.each(self._answering, lambda host: pool.link(host).call(remote_memory.write, name, self.memory))
        with contextlib.suppress(OSError):
            self._local.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            store.write_record(
                str(self._local), {"memory": self.memory, "record": self.last_record, "time": time.time()}
            )


def _empty() -> Memory:
    return Memory(
        serial=0,
        clock=0,
        who="",
        began=None,
        every=None,
        commands=[],
        restarts={},
        mending=False,
        unproved=False,
        probed=None,
        silences={},
        problems=[],
        announced=[],
        outbox=[],
    )
