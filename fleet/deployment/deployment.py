"""The public face of one deployment."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet.deployment.ask import question, stream_answer
from fleet.deployment.logs import Query, Reader
from fleet.deployment.results import Down, LogLine, Status, Up
from fleet.deployment.session import NothingUp, Session, api_key
from fleet.deployment.status import status_of
from fleet.errors import Failed, Unreachable
from fleet.events import Listener, ignore
from fleet.lifecycle.client import Service

if TYPE_CHECKING:
    from fleet.checks import Finding
    from fleet.diagnose import Diagnosis
    from fleet.lifecycle.changes import Change
    from fleet.playbook.runner import Recap

PROBE_SECONDS = 30


def _names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


class Deployment:
    """Made by `fleet.load` or `fleet.find`. Leaving a `with` block closes its connections and stops nothing."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __enter__(self) -> Deployment:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    def _heard_by(self, listener: Listener) -> Session:
        """The session, set to tell this verb's listener which host is slow to answer."""
        self._session.listener = listener
        return self._session

    @property
    def name(self) -> str:
        return self._session.name

    def up(
        self,
        *,
        only: str | Iterable[str] = (),
        update: bool = False,
        skip_checks: str | Iterable[str] = (),
        timeout: float | None = None,
        down_on_failure: bool = False,
        take_over: bool = False,
        on_event: Listener = ignore,
    ) -> Up:
        """Check, prepare, launch in order, and prove with a real request. Again, it changes only what differs."""
        from fleet.deployment import changing  # the verbs that only look start quicker without the playbook runner

        options = {"update": update, "timeout": timeout, "take_over": take_over}
        return changing.up(
            self._heard_by(on_event),
            on_event,
            down_on_failure,
            only=_names(only),
            skip_checks=_names(skip_checks),
            **options,
        )

    def plan(
        self, *, only: str | Iterable[str] = (), update: bool = False, on_event: Listener = ignore
    ) -> list[Change]:
        """What `up` would change, and why."""
        from fleet.deployment import changing

        return changing.plan(self._heard_by(on_event), on_event, update, _names(only))

    def check(self, *, offline: bool = False, on_event: Listener = ignore) -> list[Finding]:
        """What would make `up` fail."""
        if offline:
            from fleet.checks import check_offline
            from fleet.plan import make_plan

            return check_offline(make_plan(self._session.inventory(on_event)))
        from fleet.deployment import changing

        return changing.check(self._heard_by(on_event), on_event)

    def restart(
        self, role: str, *, timeout: float | None = None, take_over: bool = False, on_event: Listener = ignore
    ) -> Up:
        """Restart a role an instance at a time, with the settings as launched."""
        from fleet.deployment import changing

        return changing.restart(self._heard_by(on_event), on_event, role, timeout, take_over)

    def down(self, *, take_over: bool = False, forget: bool = False, on_event: Listener = ignore) -> Down:
        """Stop everything in reverse order, verify it, and restore the kernel settings."""
        from fleet.deployment import changing

        try:
            return changing.down(self._heard_by(on_event), on_event, take_over, forget)
        except NothingUp:
            return Down(0)

    def run(
        self,
        playbook: str | Path,
        *,
        extra_vars: Mapping[str, Any] | None = None,
        check: bool = False,
        diff: bool = False,
        limit: str | None = None,
        tags: str | Iterable[str] = (),
        skip_tags: str | Iterable[str] = (),
        become_password: str | None = None,
        on_event: Listener = ignore,
    ) -> Recap:
        """Run a playbook on the inventory's hosts. Failed tasks are in the result, not raised."""
        from fleet.deployment import changing

        if become_password:
            self.close()
            self._session.become_password = become_password
        options = {"extra_vars": extra_vars, "check": check, "diff": diff, "limit": limit}
        return changing.run(
            self._heard_by(on_event),
            on_event,
            Path(playbook),
            tags=_names(tags),
            skip_tags=_names(skip_tags),
            **options,
        )

    def status(self, *, probe: bool = False) -> Status:
        """Ask the hosts. `probe` also sends a real request, since a frozen engine still passes its health check."""
        sites, record = self._heard_by(ignore).look()
        status = status_of(sites, record)
        if not probe:
            return status
        from fleet.lifecycle.proof import TransferFailed, prove

        try:
            proof = prove(Service(sites, record, api_key(record["api_key_env"])), PROBE_SECONDS)
        except TransferFailed as error:
            return dataclasses.replace(status, answering=False, probe=str(error))
        except (Failed, Unreachable) as error:
            return dataclasses.replace(status, answering=False, probe=error.message)
        return dataclasses.replace(status, answering=True, probe=proof.answer[:200], kv=proof.kv)

    def logs(
        self,
        target: str | None = None,
        *,
        rank: int | None = None,
        follow: bool = False,
        lines: int | None = None,
        grep: str | None = None,
        previous: bool = False,
        attempt: int | None = None,
        health_checks: bool = False,
        on_event: Listener = ignore,
    ) -> Iterator[LogLine]:
        """The lines of a role, a host, or everything. `health_checks` keeps those that log fleet's own requests."""
        query = Query(target, rank, follow, lines, grep, attempt or -previous, health_checks)
        batches = Reader(self._heard_by(on_event), query, on_event).batches()
        return (LogLine(s["role"], s["instance"], s["rank"], s["host"], text) for s, texts in batches for text in texts)

    def ask(self, text: str, *, image: str | Path | None = None, max_tokens: int | None = None) -> Iterator[str]:
        """The reply to one chat message, in pieces as they arrive."""
        body = question(text, image, max_tokens)
        sites, record = self._heard_by(ignore).look()
        if record["down"]:
            raise NothingUp(f"{self.name} is down", fix="Start it with `fleet up`.")
        return stream_answer(Service(sites, record, api_key(record["api_key_env"])), body)

    def show(self) -> str:
        """The inventory as launched."""
        return self._heard_by(ignore).look()[1]["inventory"]

    def diagnose(self, *, bundle: str | Path | None = None, on_event: Listener = ignore) -> Diagnosis:
        """The first cause in all ranks' logs, CANN's, and how processes ended. `bundle` names an archive to write."""
        from fleet.deployment.diagnose import diagnose

        return diagnose(self._heard_by(on_event), on_event, Path(bundle) if bundle else None)
