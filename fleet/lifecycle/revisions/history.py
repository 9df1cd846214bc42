"""The revisions that a deployment's hosts keep. Each host has a copy of each, so any one host is enough."""

from __future__ import annotations

import contextlib
import json
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property

from fleet.errors import FleetError, Unreachable, raise_worst
from fleet.lifecycle.replan import stored_instances
from fleet.lifecycle.revisions.choice import to_keep
from fleet.lifecycle.revisions.launch import (
    Launch,
    from_stored,
    launch_of,
    summarize,
    to_stored,
    without_unused_proxies,
)
from fleet.lifecycle.state import DeploymentState
from fleet.lifecycle.verify import first_not_ready
from fleet.remote.revisions import files
from fleet.remote.revisions.types import Copy, Outcome, StoredRevision, Summary
from fleet.remote.types import HostEntry
from fleet.ssh import Pool, RemoteError
from fleet.ssh.threads import in_background


@dataclass(frozen=True)
class Draft:
    """A revision that is about to be launched: a new one, or the current one again."""

    summary: Summary
    launch: Launch


class History:
    """What the hosts held when it was made. Whoever writes must hold the deployment's lock."""

    def __init__(self, pool: Pool, state: DeploymentState) -> None:
        self.pool, self.state = pool, state
        self._copies: dict[str, dict[int, Copy]] = {}  # by host, and then by number
        early = self._read_current_early()
        answers = pool.each(state.surveys, lambda host: pool.link(host).call(files.copies, name=state.name))
        for host, answer in answers.items():
            if not isinstance(answer, FleetError):
                self._copies[host] = {copy["number"]: copy for copy in answer}
            elif not isinstance(answer, Unreachable):
                raise answer
        whole = [copy["summary"] for held in self._copies.values() for copy in held.values() if copy["summary"]]
        whole.sort(key=lambda summary: (summary["number"], summary["time"], summary["edition"]))
        self._stored = {summary["number"]: summary for summary in whole}  # of each number, the latest copy wins
        self._read: dict[int, StoredRevision] = {}
        with contextlib.suppress(FleetError):  # it is read again when it is needed
            revision = early.result() if early else None
            if revision and revision["summary"] in self._stored.values():
                self._read[revision["summary"]["number"]] = revision

    def _read_current_early(self) -> Future[StoredRevision | None] | None:
        """Nearly every use needs it, so it is asked for beside the lists."""
        state, number = self.state, self.state.record and self.state.record.get("revision")
        if not (number and state.surveys):
            return None
        host = next(iter(state.surveys))
        return in_background(lambda: self.pool.link(host).call(files.read, name=state.name, number=number))

    @cached_property
    def current_number(self) -> int | None:
        """The revision that the record launches, even if the deployment is down."""
        record = self.state.record
        if record is None:
            return None
        if "revision" in record:
            return record["revision"]
        # fleet 1.0 wrote this record. If it has been stored as a revision since, that one has its time.
        same_time = [number for number, summary in self._stored.items() if summary["time"] == record["time"]]
        return same_time[0] if same_time else self._highest + 1

    @cached_property
    def current(self) -> Launch | None:
        return self.launch(self.current_number) if self.current_number else None

    @property
    def next_number(self) -> int:
        return max(self._highest, self.current_number or 0) + 1

    @property
    def summaries(self) -> dict[int, Summary]:
        """By number, oldest first."""
        unstored = {self._unstored.summary["number"]: self._unstored.summary} if self._unstored else {}
        return dict(sorted({**self._stored, **unstored}.items()))

    def launch(self, number: int) -> Launch | None:
        """Under the connection names. A host that has no connection yet is named HOST@ADDRESS if its name is taken."""
        if self._unstored and number == self.current_number:
            return self._unstored.launch
        stored = self._fetch(number)
        if stored is None:
            return None
        names = {}
        for host, entry in stored["record"]["hosts"].items():
            unused = f"{host}@{entry['address']}" if host in self.state.hosts else host
            names[host] = self._connection(number, host, entry) or unused
        return from_stored(stored).renamed(names)

    def draft(self, launch: Launch, owner: str, now: float, restores: int | None = None, trial: bool = False) -> Draft:
        """What launching this makes of the history. If it changes nothing, the current revision stays."""
        summary = summarize(launch, self.current, self.next_number, owner, now)
        if summary["changes"] or not (self.current and self.current_number):
            return Draft({**summary, "restores": restores, "trial": trial}, launch)
        same = self.summaries[self.current_number]
        is_adopted = same.get("trial", False) and not trial
        if launch.has_same_details(self.current) and not (self._unstored or is_adopted):
            return Draft(same, self.current)
        revised: Summary = {**same, "edition": same["edition"] + 1, "images": summary["images"]}
        return Draft({**revised, "trial": False} if is_adopted else revised, launch)

    def store(self, draft: Draft) -> None:
        """Write it, give its hosts the older revisions that they lack, and drop what is over the limits."""
        number, hosts = draft.summary["number"], draft.launch.record["hosts"]
        if self._unstored and self.current_number != number:
            self._adopt(self._unstored)
        if self._stored.get(number) != draft.summary:
            self._hold(to_stored(draft.summary, draft.launch))
        kept = to_keep(self._stored, self._sizes(), in_use={number, self.current_number or number})
        for each in sorted(kept):
            errors = self._spread(each)
            if each == number:
                raise_worst(error for host, error in errors.items() if host in hosts)
        self._drop_all_but(kept)

    def mark_current(self, outcome: Outcome) -> None:
        """A revision that was verified once stays so. The mark needs to reach only one host."""
        summary = self.summaries.get(self.current_number or 0)
        if summary is None or self.current is None or summary["outcome"] in (outcome, "verified"):
            return
        self._hold(to_stored({**summary, "outcome": outcome, "edition": summary["edition"] + 1}, self.current))
        errors = self._spread(summary["number"])
        if len(errors) == len(self._copies):
            raise_worst(errors.values())

    @property
    def _highest(self) -> int:
        """A damaged copy still holds its number. So does the local record, in case all hosts were replaced."""
        records = [*self.state.stored.values(), *filter(None, [self.state.local_record])]
        on_files = [number for held in self._copies.values() for number in held]
        return max([*on_files, *(record.get("revision", 0) for record in records)], default=0)

    @cached_property
    def _unstored(self) -> Draft | None:
        """The current revision as the attempts show it, where no host has a whole copy, or fleet 1.0 launched it."""
        state, record, number = self.state, self.state.record, self.current_number
        if record is None or number is None or number in self._stored:
            return None
        for wanted in record["processes"]:
            process = state.process(wanted)
            if state.connection_name(wanted["host"]) not in state.surveys or (process and not process.spec):
                return None
        instances = without_unused_proxies(stored_instances(self.pool, state), state)
        if not instances:
            return None
        launch = launch_of(record, instances, state.hosts)
        summary = summarize(launch, None, number, record["owner"], record["time"])
        return Draft({**summary, "outcome": "launched" if first_not_ready(state, record) else "ready"}, launch)

    def _adopt(self, unstored: Draft) -> None:
        try:
            self._hold(to_stored(unstored.summary, unstored.launch))
        except RemoteError:  # an attempt has lost its script. That must not hold up the launch that replaces it
            return

    def _hold(self, revision: StoredRevision) -> None:
        """Take this as the latest copy. Its hosts have the connection names."""
        number = revision["summary"]["number"]
        self._stored[number], self._read[number] = revision["summary"], revision

    def _fetch(self, number: int) -> StoredRevision | None:
        for host in self._holders(number):
            if number in self._read:
                break
            try:
                if stored := self.pool.link(host).call(files.read, name=self.state.name, number=number):
                    self._read[number] = stored
            except Unreachable:
                continue
        return self._read.get(number)

    def _holders(self, number: int) -> list[str]:
        """The hosts that have the latest copy."""
        copies = {host: held[number]["summary"] for host, held in self._copies.items() if number in held}
        return [host for host, summary in copies.items() if summary and summary == self._stored[number]]

    def _connection(self, number: int, host: str, entry: HostEntry) -> str | None:
        """The connection with this host's login, or whose copy says that it is this host, or that has its address."""
        saying_so = [name for name in self._holders(number) if self._copies[name][number]["here"] == host]
        alike = [name for name, ours in self.state.hosts.items() if ours["address"] == entry["address"]]
        by_address = [host] if host in alike else alike if len(alike) == 1 else []
        return self.state.match(host, entry) or next(iter(saying_so + by_address), None)

    def _sizes(self) -> dict[int, int]:
        sizes = {number: copy["size"] for held in self._copies.values() for number, copy in held.items()}
        return {**sizes, **{number: len(json.dumps(stored, indent=1)) for number, stored in self._read.items()}}

    def _spread(self, number: int) -> dict[str, FleetError]:
        """Write a revision where the latest copy is lacking. Returns the errors, by host."""
        lacking = [host for host in self._copies if host not in self._holders(number)]
        stored = self._fetch(number) if lacking else None
        if stored is None:
            return {}
        called = {self._connection(number, host, entry): host for host, entry in stored["record"]["hosts"].items()}

        def write(host: str) -> None:
            self.pool.link(host).call(files.write, name=self.state.name, revision=stored, here=called.get(host))

        return {host: error for host, error in self.pool.each(lacking, write).items() if error}

    def _drop_all_but(self, kept: set[int]) -> None:
        """What fails here is tried again by the next change."""
        extra = {host: sorted(set(held) - kept) for host, held in self._copies.items() if set(held) - kept}
        self.pool.each(
            extra, lambda host: self.pool.link(host).call(files.drop, name=self.state.name, numbers=extra[host])
        )
