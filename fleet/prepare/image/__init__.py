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
from fleet.prepare.image.engine import CONTROLLER, Copy, Engine, Origin, look, look_here
from fleet.prepare.image.push import push, require_arch
from fleet.prepare.image.sources import Source, from_archive, from_engine, too_old_for
from fleet.prepare.preparation import Preparation, Prepared, Runtime
from fleet.prepare.progress import Progress

PULL_ATTEMPTS = 3
NOT_YET_KNOWN = "not yet known"
_FINAL = re.compile(r"denied|unauthorized|not found|manifest unknown|no matching manifest|no space left|auth", re.I)
_NO_ROUTE = re.compile(r"dial tcp|no such host|awaiting headers|waiting for connection", re.I)


def provide_images(preparation: Preparation) -> Prepared | None:
    """None if no process runs in an image."""
    processes = [(process, process.image) for process in preparation.plan.processes if runs_in_image(process)]
    if not processes:
        return None
    names = list(dict.fromkeys(name for _, image in processes if image for name in _names(image)))
    hosts = list(dict.fromkeys(process.host for process, _ in processes))
    with ThreadPoolExecutor(1) as beside:
        here = beside.submit(look_here, names)
        seen = preparation.pool.all(hosts, lambda host: look(host, preparation.pool.link(host), names))
    controller, own = here.result()
    supplies: dict[tuple[Image, str], _Supply] = {}
    for process, image in processes:
        assert image
        engine, copies = seen[process.host]
        supply = supplies.setdefault((image, engine.arch), _Supply(preparation, image, engine.arch, controller))
        supply.processes.append(process)
        supply.engines[process.host] = engine
        supply.copies.update(
            {held[name].engine.host: held[name] for held in (copies, own) for name in _names(image) if name in held}
        )
    runtimes: dict[str, Runtime] = {}
    for supply in supplies.values():
        runtimes.update(supply.provide())
    sent = {host: sum(supply.sent.get(host, 0) for supply in supplies.values()) for host in hosts}
    return Prepared(runtimes, [change for supply in supplies.values() for change in supply.changes], sent)


def runs_in_image(process: Process) -> bool:
    return process.image is not None and not process.existing_container


def _names(image: Image) -> list[str]:
    """An image that was loaded has no registry digest, so one that is asked for by digest gets a tag as well."""
    name = str(image.name)
    return [f"fleet-pinned:{name.rpartition(':')[2]}", name] if "@" in name else [name]


@dataclass
class _Supply:
    """One image, for the hosts of one CPU architecture."""

    preparation: Preparation
    image: Image
    arch: str
    controller: Engine | None
    processes: list[Process] = field(default_factory=list)
    engines: dict[str, Engine] = field(default_factory=dict)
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
            source: Source | None = from_archive(Path(self.image.archive))
        else:
            copy = self._built(Path(self.image.build)) if self.image.build else self._pulled()
            source = from_engine(copy) if copy else None
        if source:
            require_arch(self.name, source.origin, source.arch, next(iter(self.engines.values())))
        lacking = self._lacking(source.digest) if source else list(self.engines)
        if source and lacking:
            self.changes.append(f"copy {self.name} from {source.origin} to {', '.join(lacking)}")
            if not self.preparation.dry_run:
                self.sent = push(
                    source, _names(self.image)[0], [self.engines[h] for h in lacking], self.preparation.emit
                )
        absent = {*lacking, *(host for host in self.engines if before.get(host) is not self.copies.get(host))}
        digest = source.digest if source else NOT_YET_KNOWN
        runtimes = {}
        for process in self.processes:
            runtime = self.preparation.runtime(process)
            runtimes[process.id] = replace(
                runtime,
                docker=self.engines[process.host].docker,
                image=_names(self.image)[0] if process.host in lacking else self.copies[process.host].name,
                identity={**runtime.identity, "image": digest},
                base_digest=digest,
                image_pending=self.preparation.dry_run and process.host in absent,
            )
        return runtimes

    def _lacking(self, digest: str) -> list[str]:
        return [host for host in self.engines if host not in self.copies or self.copies[host].digest != digest]

    def _newest(self) -> Copy | None:
        """Where one name stands for several images, the newest wins."""
        usable = [copy for copy in self.copies.values() if copy.arch == self.arch]
        return max(
            usable, key=lambda copy: (copy.facts.get("Created", "").rstrip("Z"), not copy.engine.link), default=None
        )

    def _built(self, path: Path) -> Copy | None:
        context = dockerfile.context_of(path)
        for copy in self.copies.values():
            if context.made(copy) and copy.arch == self.arch:
                return copy
        builder = next(
            engine for engine in [self.controller, *self.engines.values()] if engine and engine.arch == self.arch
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
        hosts = self._lacking(newest.digest) if newest and not self.preparation.update else list(self.engines)
        if self.preparation.dry_run and hosts:
            self.changes.append(f"pull {self.name} on {', '.join(hosts)}, or copy it there")
            self.copies.update(dict.fromkeys(hosts, newest) if newest else {})
            return newest
        elsewhere = newest is not None or self.controller is not None
        results = self.preparation.pool.each(hosts, lambda host: self._pull(self.engines[host], elsewhere))
        errors = [error for error in results.values() if isinstance(error, FleetError)]
        if lost := next((error for error in errors if isinstance(error, Unreachable)), None):
            raise lost
        if not self._newest():
            self._last_resort(errors)
        elif errors and self.preparation.update:
            self.preparation.emit(Event("warning", self.name, f"{errors[0].message}; using a copy that is at hand"))
        return self._newest()

    def _may_pull(self, newest: Copy) -> bool:
        """If an image was built or patched by hand, a registry's image of that name is a stranger's."""
        same = [copy for copy in self.copies.values() if copy.digest == newest.digest]
        origins = {copy.origin for copy in same}
        if Origin.REGISTRY in origins:
            return True
        if any(copy.committed for copy in same):
            return False
        return Origin.UNKNOWN in origins and self.preparation.update

    def _last_resort(self, errors: list[FleetError]) -> None:
        """No host can pull it, so the controller tries. It would not overwrite an image of its own for that."""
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
            require_arch(self.name, copy.engine.host, copy.arch, next(iter(self.engines.values())))
        fix = "Check the name and `docker login`. Without a registry, load it on the controller or set image.archive."
        raise self._not_pulled(errors, errors[0].fix or fix)

    def _not_pulled(self, errors: list[FleetError], fix: str) -> Failed:
        return Failed(
            f"no host has {self.name}, and it could not be pulled",
            evidence="\n".join(f"{e.message.partition(':')[0]}: {e.evidence.rpartition(chr(10))[2]}" for e in errors),
            fix=fix,
        )

    def _pull(self, engine: Engine, elsewhere: bool, digest: str | None = None) -> None:
        def may_pass(error: BaseException) -> bool:
            last = error.evidence.rpartition("\n")[2] if isinstance(error, Failed) else None
            # With another source at hand, a registry that is out of reach is not worth waiting for.
            return last is not None and not _FINAL.search(last) and not (elsewhere and _NO_ROUTE.search(last))

        retrying = Retrying(
            retry=retry_if_exception(may_pass),
            stop=stop_after_attempt(PULL_ATTEMPTS),
            wait=wait_exponential(),
            reraise=True,
        )
        platform = [f"--platform=linux/{self.arch}"] if engine.arch != self.arch else []
        progress = Progress(self.preparation.emit, self.name, engine.host)
        reference = f"{self.name}@{digest}" if digest and "@" not in self.name else self.name
        retrying(engine.run, progress, f"pulling {self.name}", "pull", *platform, reference)
        if pulled := engine.copy_of(self.name):
            self._note_pull(pulled.for_cpu(self.arch))

    def _note_pull(self, after: Copy) -> None:
        host = after.engine.host
        before, self.copies[host] = self.copies.get(host), after
        if before and before.digest == after.digest:
            return
        self.changes.append(f"pull {self.name} on {host}")
        if before and before.origin is not Origin.REGISTRY and host != CONTROLLER:
            text = f"{self.name} on {host} was replaced; Docker keeps the old image as {before.facts['Id']}"
            self.preparation.emit(Event("note", self.name, text))
