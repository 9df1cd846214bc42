"""The public face of one deployment. Each method imports its verb when called, so that `status` starts quickly."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet import records
from fleet.deployment.results import Down, Status, Up
from fleet.deployment.session import Session
from fleet.errors import NothingUp
from fleet.events import Listener, ignore
from fleet.lifecycle.options import Options
from fleet.text import as_words

if TYPE_CHECKING:
    from fleet.checks import Finding
    from fleet.deployment.cp import Copied
    from fleet.deployment.exec import Command, CommandResult, OnOutput
    from fleet.deployment.history import Revision
    from fleet.deployment.logs import Logs
    from fleet.deployment.plan import Changes
    from fleet.deployment.render import Rendered
    from fleet.deployment.top import RankLoad
    from fleet.deployment.tunnel import Tunnel
    from fleet.deployment.watch import Watched
    from fleet.diagnose import Diagnosis
    from fleet.measure.results import Run
    from fleet.measure.sweep.state import Sweep
    from fleet.playbook.recap import Recap


class Deployment:
    """Made by `fleet.load` or `fleet.find`. Leaving a `with` block closes its connections and stops nothing."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._default_listener = session.listener

    def __enter__(self) -> Deployment:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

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
        """Check, prepare, launch in order, and prove with a real request. Run again, it changes only what differs."""
        from fleet.deployment.up import up

        options = Options(
            records.whoami(),
            inventory_path=self._session.path,
            only=as_words(only),
            update=update,
            skip_checks=as_words(skip_checks),
            timeout=timeout,
            take_over=take_over,
        )
        return up(self._session, options, down_on_failure, self._listen(on_event))

    def plan(self, *, only: str | Iterable[str] = (), update: bool = False, on_event: Listener = ignore) -> Changes:
        """What `up` would change, and why."""
        from fleet.deployment.plan import plan

        options = Options(records.whoami(), only=as_words(only), update=update)
        return plan(self._session, options, self._listen(on_event))

    def check(
        self, *, offline: bool = False, skip_checks: str | Iterable[str] = (), on_event: Listener = ignore
    ) -> list[Finding]:
        """What would make `up` fail."""
        from fleet.checks import check_offline, merged
        from fleet.checks.finding import require_known_codes
        from fleet.plan import make_plan

        emit, skip = self._listen(on_event), as_words(skip_checks)
        require_known_codes(skip)
        if offline:
            return merged(check_offline(make_plan(self._session.inventory(emit))), skip)
        from fleet.deployment.check import check

        return check(self._session, Options(records.whoami(), skip_checks=skip), emit)

    def render(self) -> Rendered:
        """The launch scripts. No host is touched."""
        from fleet.deployment.render import render

        return render(self._session.inventory(self._listen(ignore)))

    def restart(
        self, role: str, *, timeout: float | None = None, take_over: bool = False, on_event: Listener = ignore
    ) -> Up:
        """Restart a role with the settings as launched: an instance at a time, or behind a gateway in two waves."""
        from fleet.deployment.restart import restart

        options = Options(records.whoami(), timeout=timeout, take_over=take_over)
        return restart(self._session, role, options, self._listen(on_event))

    def history(self) -> list[Revision]:
        """The revisions that the hosts keep, oldest first."""
        from fleet.deployment.history import history

        self._listen(ignore)
        return history(self._session)

    def rollback(
        self,
        revision: int | None = None,
        *,
        timeout: float | None = None,
        take_over: bool = False,
        on_event: Listener = ignore,
    ) -> Up:
        """Go back to a stored revision: by default, the last verified one before the current one."""
        from fleet.deployment.rollback import rollback

        options = Options(records.whoami(), timeout=timeout, take_over=take_over)
        return rollback(self._session, revision, options, self._listen(on_event))

    def watch(self, *, once: bool = False, on_event: Listener = ignore) -> Watched:
        """Mend what dies or hangs, as it was launched. Without `once`, it returns only when it is interrupted."""
        from fleet.deployment.watch import watch

        return watch(self._session, Options(records.whoami()), once, self._listen(on_event))

    def down(self, *, take_over: bool = False, forget: bool = False, on_event: Listener = ignore) -> Down:
        """Stop everything in reverse order, verify it, and restore the kernel settings."""
        from fleet.deployment.down import down

        try:
            return down(self._session, Options(records.whoami(), take_over=take_over), forget, self._listen(on_event))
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
        from fleet.deployment.run import run
        from fleet.playbook.runner import RunOptions

        if become_password:
            self.close()
            self._session.become_password = become_password
        options = Options(records.whoami(), inventory_path=self._session.path)
        run_options = RunOptions(extra_vars or {}, check, diff, limit, as_words(tags), as_words(skip_tags))
        return run(self._session, Path(playbook), options, run_options, self._listen(on_event))

    def exec(
        self,
        target: str,
        command: Command,
        *,
        once: bool = False,
        become: bool = False,
        on_output: OnOutput | None = None,
    ) -> dict[str, CommandResult]:
        """Run a command in a role's environment, or on the hosts that a pattern matches. The results are by host."""
        from fleet.deployment.exec import in_deployment

        self._listen(ignore)
        return in_deployment(self._session.launched(), target, become).exec(command, once, on_output)

    def cp(
        self, source: str | Path, dest: str | Path, *, become: bool = False, on_event: Listener = ignore
    ) -> dict[str, Copied]:
        """Copy a file or a folder. One side is TARGET:PATH, with a target as for `exec`. The results are by host."""
        from fleet.deployment.cp import cp, parse
        from fleet.deployment.exec import in_deployment

        request, emit = parse(source, dest), self._listen(on_event)
        return cp(in_deployment(self._session.launched(), request.target, become), request, emit)

    def tunnel(self, *, port: int | None = None, on_event: Listener = ignore) -> Tunnel:
        """Bring the endpoint to the controller's loopback. Use the result in a `with` block."""
        from fleet.deployment.tunnel import Tunnel

        emit = self._listen(on_event)
        return Tunnel(self._session.launched(), port, emit)

    def status(self, *, probe: bool = False) -> Status:
        """Ask the hosts. `probe` also sends a real request, since a frozen engine still passes its health check."""
        from fleet.deployment.status import status

        self._listen(ignore)
        return status(self._session.launched(), probe)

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
    ) -> Logs:
        """The lines of a role, a host, or everything. `health_checks` keeps those that log fleet's own requests."""
        from fleet.deployment.logs import Query, grep_pattern, logs

        emit, number = self._listen(on_event), attempt or (-1 if previous else 0)
        query = Query(target, rank, follow, lines, grep_pattern(grep), number, health_checks)
        return logs(self._session.launched(), query, emit)

    def ask(
        self,
        text: str,
        *,
        image: str | Path | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """The reply to one chat message, in pieces as they arrive."""
        from fleet.deployment.ask import ask

        self._listen(ignore)
        sampling = {"max_tokens": max_tokens or None, "temperature": temperature, "seed": seed}
        return ask(self._session, text, image, sampling)

    def bench(
        self,
        workload: str | None = None,
        *,
        report: str | Path | None = None,
        on_event: Listener = ignore,
        **keys: object,
    ) -> Run:
        """Measure the service, and store the run. `keys` are those of a workload, and are laid over the named one."""
        from fleet.deployment.bench import bench
        from fleet.measure.report import require_writable, write_report

        require_writable(report)
        run = bench(self._session, workload, keys, self._listen(on_event))
        write_report(report, run)
        return run

    def sweep(
        self,
        tries: str | Iterable[str] = (),
        *,
        workload: str | None = None,
        splits: bool = False,
        dry_run: bool = False,
        resume: bool = False,
        report: str | Path | None = None,
        on_event: Listener = ignore,
        **keys: object,
    ) -> Sweep:
        """Find the best of some settings, each given as KEY=A,B,C. It ends with the service as it was found."""
        from fleet.deployment.sweep import Asked, sweep
        from fleet.measure import runs
        from fleet.measure.report import require_writable, write_report

        require_writable(report)
        asked = Asked(as_words(tries), splits, workload, keys, dry_run, resume)
        done = sweep(self._session, asked, self._listen(on_event))
        if done.best and done.best.run:
            write_report(report, runs.load(done.best.run), done)
        return done

    def top(self, *, seconds: float = 2) -> Iterator[list[RankLoad]]:
        """Without end, what each rank of the engines did in the last `seconds`."""
        from fleet.deployment.top import top

        self._listen(ignore)
        return top(self._session, seconds)

    def profile(
        self, role: str, *, seconds: float = 5, output: str | Path | None = None, on_event: Listener = ignore
    ) -> list[Path]:
        """Run the profiler on every server of a role. Returns the files that it brought to the folder `output`."""
        from fleet.deployment.profile import profile

        emit = self._listen(on_event)
        return profile(self._session.launched(), role, seconds, output, emit)

    def show(self) -> str:
        """The inventory as launched."""
        self._listen(ignore)
        return self._session.launched().record["inventory"]

    def diagnose(self, *, bundle: str | Path | None = None, on_event: Listener = ignore) -> Diagnosis:
        """The first cause in all ranks' logs, CANN's, and how processes ended. `bundle` names an archive to write."""
        from fleet.deployment.diagnose import diagnose

        emit = self._listen(on_event)
        return diagnose(self._session.launched(), Path(bundle) if bundle else None, emit)

    def _listen(self, on_event: Listener) -> Listener:
        """The listener for this verb: its own, or else the one that was given to `load` or `find`."""
        self._session.listener = self._default_listener if on_event is ignore else on_event
        return self._session.listener
