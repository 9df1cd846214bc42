"""The `image` task: every host ends up with the same image, by the cheapest way that is open."""

from __future__ import annotations

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from fleet.errors import Failed, FleetError, Unreachable
from fleet.events import Event
from fleet.inventory import Image
from fleet.plan.model import Process
from fleet.prepare.image import dockerfile
from fleet.prepare.image.daemon import CONTROLLER, Copy, DockerDaemon, Origin, inspect_controller, inspect_daemon
from fleet.prepare.image.push import push, require_arch
from fleet.prepare.image.sources import SavedImage, from_archive, from_daemon, too_old_for
from fleet.prepare.preparation import Preparation, Prepared, Runtime, runs_in_image
from fleet.prepare.progress import Progress

PULL_ATTEMPTS = 3
NOT_YET_KNOWN = "not yet known"
_FINAL = re.compile(r"denied|unauthorized|not found|manifest unknown|no matching manifest|no space left|auth", re.I)
_NO_ROUTE = re.compile(r"dial tcp|no such host|awaiting headers|waiting for connection", re.I)


def provide_images(preparation: Preparation) -> Prepared | None:
    """None if no process runs in an image."""
    processes = [(p, p.image) for p in preparation.plan.processes if p.image and runs_in_image(p)]
    if not processes:
        return None
    names = list(dict.fromkeys(name for _, image in processes for name in _names(image)))
    hosts = list(dict.fromkeys(process.host for process, _ in processes))
    with ThreadPoolExecutor(1) as beside:
        here = beside.submit(inspect_controller, names)
        seen = preparation.pool.all(hosts, lambda host: inspect_daemon(host, preparation.pool.link(host), names))
    controller, own = here.result()
    syncs: dict[tuple[Image, str], _ImageSync] = {}
    for process, image in processes:
        daemon, copies = seen[process.host]
        sync = syncs.setdefault((image, daemon.arch), _ImageSync(preparation, image, daemon.arch, controller))
        sync.processes.append(process)
        sync.daemons[process.host] = daemon
        for held in (copies, own):
            for name in _names(image):
                if name in held:
                    sync.copies[held[name].daemon.host] = held[name]
    runtimes: dict[str, Runtime] = {}
    for sync in syncs.values():
        runtimes.update(sync.provide())
    sent = {host: sum(sync.sent.get(host, 0) for sync in syncs.values()) for host in hosts}
    return Prepared(runtimes, [change for sync in syncs.values() for change in sync.changes], sent)


def _names(image: Image) -> list[str]:
    """The names to look for. Loading loses a registry's digest, so an image named by digest also gets a tag."""
    name = str(image.name)
    return [f"fleet-pinned:{name.rpartition(':')[2]}", name] if "@" in name else [name]


def _last_line(text: str) -> str:
    return text.rpartition("\n")[2]


@dataclass
class _ImageSync:
    """One image, for the hosts of one CPU architecture."""

    preparation: Preparation
    image: Image
    arch: str
    controller: DockerDaemon | None
    processes: list[Process] = field(default_factory=list)
    daemons: dict[str, DockerDaemon] = field(default_factory=dict)
    copies: dict[str, Copy] = field(default_factory=dict)  # by holder, the controller included
    changes: list[str] = field(default_factory=list)
    sent: dict[str, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(self.image.name)

    def provide(self) -> dict[str, Runtime]:
        if CONTROLLER in self.copies:
            self.copies[CONTROLLER] = self.copies[CONTROLLER].for_cpu(self.arch)
        before = dict(self.copies)
        if self.image.archive:
            source: SavedImage | None = from_archive(Path(self.image.archive))
        else:
            copy = self._built(Path(self.image.build)) if self.image.build else self._pulled()
            source = from_daemon(copy) if copy else None
        if source:
            require_arch(self.name, source.origin, source.arch, next(iter(self.daemons.values())))
        lacking = self._lacking(source.digest) if source else list(self.daemons)
        if source and lacking:
            self.changes.append(f"copy {self.name} from {source.origin} to {', '.join(lacking)}")
            if not self.preparation.dry_run:
                self.sent = push(self.preparation, source, _names(self.image)[0], [self.daemons[h] for h in lacking])
        # A dry run notes the pulls that it would make as copies, although the hosts do not have them.
        pulled = [host for host in self.daemons if before.get(host) is not self.copies.get(host)]
        absent = {*lacking, *pulled}
        digest = source.digest if source else NOT_YET_KNOWN
        runtimes = {}
        for process in self.processes:
            runtime = self.preparation.runtime(process)
            runtimes[process.id] = replace(
                runtime,
                docker=self.daemons[process.host].docker,
                image=_names(self.image)[0] if process.host in lacking else self.copies[process.host].name,
                identity={**runtime.identity, "image": digest},
                base_digest=digest,
                image_pending=self.preparation.dry_run and process.host in absent,
            )
        return runtimes

    def _lacking(self, digest: str) -> list[str]:
        return [host for host in self.daemons if host not in self.copies or self.copies[host].digest != digest]

    def _newest(self) -> Copy | None:
        """Where one name stands for several images, the newest wins. In a tie, the controller's does."""

        def rank(copy: Copy) -> tuple[str, bool]:
            return copy.facts.get("Created", "").rstrip("Z"), copy.daemon.host == CONTROLLER

        return max((copy for copy in self.copies.values() if copy.arch == self.arch), key=rank, default=None)

    def _built(self, path: Path) -> Copy | None:
        context = dockerfile.context_of(path)
        for copy in self.copies.values():
            if context.made(copy) and copy.arch == self.arch:
                return copy
        builder = next(
            daemon for daemon in [self.controller, *self.daemons.values()] if daemon and daemon.arch == self.arch
        )
        self.changes.append(f"build {self.name} on {builder.host}")
        if self.preparation.dry_run:
            return None
        self.copies[builder.host] = dockerfile.build(self.preparation, context, self.name, builder)
        return self.copies[builder.host]

    def _pulled(self) -> Copy | None:
        newest = self._newest()
        if newest and not self._may_pull(newest):
            return newest
        hosts = self._lacking(newest.digest) if newest and not self.preparation.update else list(self.daemons)
        if self.preparation.dry_run and hosts:
            self.changes.append(f"pull {self.name} on {', '.join(hosts)}, or copy it there")
            if newest:
                self.copies.update(dict.fromkeys(hosts, newest))
            return newest
        elsewhere = newest is not None or self.controller is not None
        results = self.preparation.pool.each(hosts, lambda host: self._pull(self.daemons[host], elsewhere))
        errors = [error for error in results.values() if isinstance(error, FleetError)]
        if lost := next((error for error in errors if isinstance(error, Unreachable)), None):
            raise lost
        if not self._newest():
            self._pull_on_controller(errors)
        elif errors and self.preparation.update:
            self.preparation.emit(Event("warning", self.name, f"{errors[0].message}; using a copy that is at hand"))
        return self._newest()

    def _may_pull(self, newest: Copy) -> bool:
        """An image that was built or patched by hand must not be replaced by a registry's image of the same name."""
        same = [copy for copy in self.copies.values() if copy.digest == newest.digest]
        origins = {copy.origin for copy in same}
        if Origin.REGISTRY in origins:
            return True
        if any(copy.committed for copy in same):
            return False
        return Origin.UNKNOWN in origins and self.preparation.update

    def _pull_on_controller(self, errors: list[FleetError]) -> None:
        """No host can pull it, so the controller tries. It does not if that would replace an image made there."""
        controller, own = self.controller, self.copies.get(CONTROLLER)
        if errors and controller and (own is None or own.origin is not Origin.LOCAL):
            if controller.arch != self.arch and not controller.serves_other_cpus:
                raise self._not_pulled(errors, too_old_for(controller, self.arch))
            # A pull by digest adds the hosts' CPU to an image that came from the registry, and never moves its tag.
            digest = own.facts["Id"] if own and own.origin is Origin.UNKNOWN else None
            try:
                self._pull(controller, elsewhere=False, digest=digest)
            except Failed as error:
                errors.append(error)
        if self._newest():
            return
        for copy in self.copies.values():
            require_arch(self.name, copy.daemon.host, copy.arch, next(iter(self.daemons.values())))
        fix = "Check the name and `docker login`. Without a registry, load it on the controller or set image.archive."
        raise self._not_pulled(errors, errors[0].fix or fix)

    def _not_pulled(self, errors: list[FleetError], fix: str) -> Failed:
        return Failed(
            f"no host has {self.name}, and it could not be pulled",
            evidence="\n".join(f"{e.message.partition(':')[0]}: {_last_line(e.evidence)}" for e in errors),
            fix=fix,
        )

    def _pull(self, daemon: DockerDaemon, elsewhere: bool, digest: str | None = None) -> None:
        def worth_retrying(error: BaseException) -> bool:
            if not isinstance(error, Failed):
                return False
            last = _last_line(error.evidence)
            # With another source at hand, a registry that is out of reach is not worth waiting for.
            return not _FINAL.search(last) and not (elsewhere and _NO_ROUTE.search(last))

        retrying = Retrying(
            retry=retry_if_exception(worth_retrying),
            stop=stop_after_attempt(PULL_ATTEMPTS),
            wait=wait_exponential(),
            reraise=True,
        )
        platform = [f"--platform=linux/{self.arch}"] if daemon.arch != self.arch else []
        progress = Progress(self.preparation.emit, self.name, daemon.host)
        reference = f"{self.name}@{digest}" if digest and "@" not in self.name else self.name
        retrying(daemon.run, progress, f"pulling {self.name}", "pull", *platform, reference)
        if pulled := daemon.copy_of(self.name):
            self._note_pull(pulled.for_cpu(self.arch))

    def _note_pull(self, after: Copy) -> None:
        host = after.daemon.host
        before, self.copies[host] = self.copies.get(host), after
        if before and before.digest == after.digest:
            return
        self.changes.append(f"pull {self.name} on {host}")
        if before and before.origin is not Origin.REGISTRY and host != CONTROLLER:
            text = f"{self.name} on {host} was replaced; Docker keeps the old image as {before.facts['Id']}"
            self.preparation.emit(Event("note", self.name, text))
