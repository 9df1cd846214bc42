"""Forks in an image: built on one host, and copied to the others without the layers that they have.

There are two images. The compiled one depends only on what needs compiling. The one that runs adds a thin layer of
the Python files that have changed since, so an edit to those costs no build, and layers never pile up.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fleet.events import Event
from fleet.plan.model import Process
from fleet.prepare.container import bind, mount_table
from fleet.prepare.image.daemon import Copy, DockerDaemon, inspect_daemon
from fleet.prepare.image.push import push
from fleet.prepare.image.sources import from_daemon
from fleet.prepare.install.recipe import Recipe, build_variables, settings_of
from fleet.prepare.install.syntax import fetch_for_checking, require_compiling
from fleet.prepare.trees import key_of
from fleet.remote.prepare import build, installs
from fleet.ssh.inner import InnerLink

REPOSITORY = "fleet-build"


def derived_name(recipe: Recipe, base_digest: str, engine: Process) -> str:
    ids = [(package.name, package.id) for package in recipe.packages]
    return f"{REPOSITORY}:{key_of(base_digest, engine.python, settings_of(engine), ids)}"


@dataclass
class Derived:
    """One derived image, and the hosts that need it."""

    recipe: Recipe
    name: str
    base_digest: str
    engine: Process
    processes: dict[str, Process] = field(default_factory=dict)  # one for each host
    engines: dict[str, DockerDaemon] = field(default_factory=dict)
    copies: dict[str, Copy] = field(default_factory=dict)

    @property
    def lacking(self) -> list[str]:
        return [host for host in self.processes if host not in self.copies]

    def check_syntax(self) -> None:
        """In the base image, which a dry run may find on no host."""
        for process in self.processes.values():
            runtime = self.recipe.preparation.runtime(process)
            if not runtime.image_pending:
                fetch_for_checking(self.recipe)
                require_compiling(self.recipe, process, self.engine, runtime.image, self._mounts(process))
                return

    def provide(self, builders: list[str]) -> None:
        pool, deployment = self.recipe.preparation.pool, self.recipe.preparation.plan.name
        pool.all(self.lacking, lambda host: pool.link(host).call(installs.note_images, deployment, [self.name]))
        if not self.copies:
            self._build([host for host in self.processes if host in builders] or list(self.processes))
        if self.lacking:
            source = from_daemon(next(iter(self.copies.values())))
            push(self.recipe.preparation, source, self.name, [self.engines[host] for host in self.lacking])

    def _build(self, hosts: list[str]) -> None:
        self.recipe.fetch()
        preparation, steps = self.recipe.preparation, self.recipe.steps(self.engine)
        native = [(step["name"], step["native"] if step["kind"] == "tree" else step["id"]) for step in steps]
        compiled = f"{REPOSITORY}:compiled-{key_of(self.base_digest, self.engine.python, native)}"
        held = preparation.pool.all(
            hosts, lambda host: inspect_daemon(host, preparation.pool.link(host), [compiled])[1]
        )
        host = next((host for host in hosts if held[host]), self.engine.host if self.engine.host in hosts else hosts[0])
        self.recipe.stage([self.processes[host]])
        link = preparation.pool.link(host)
        link.call(installs.note_images, name=preparation.plan.name, images=[compiled])
        if not held[host]:
            image = str(preparation.runtime(self.processes[host]).image)
            with self._committing(host, image, compiled) as inner:
                inner.call(build.compile_image, steps=steps, wheels=self.recipe.wheel_files)
        with self._committing(host, compiled, self.name) as inner:
            hidden = inner.call(build.refresh_image, steps=steps)
        for name, other in hidden.items():
            text = f"install.{name} will not run: Python finds the image's {other} first. Remove that from the image."
            preparation.emit(Event("warning", name, text, host))
        self.copies[host] = inspect_daemon(host, link, [self.name])[1][self.name]

    def _mounts(self, process: Process) -> list[str]:
        """Only those of the user's mounts that the build's settings point into, and it cannot write to them."""
        named = " ".join([process.python, *(process.source or ()), *build_variables(self.engine).values()])
        table = mount_table(process.container) if process.container else {}
        return [f"--volume={outside}:{inside}:ro" for inside, outside in table.items() if inside in named]

    @contextmanager
    def _committing(self, host: str, image: str, name: str) -> Iterator[InnerLink]:
        """A container of `image`, which is saved as `name` if the block succeeds. It always removes itself."""
        engine, process = self.engines[host], self.processes[host]
        container = f"{REPOSITORY}-{secrets.token_hex(6)}"
        config = inspect_daemon(host, engine.link, [image])[1][image].config
        options = [f"--name={container}", *self._mounts(process)]
        options += [bind(path, read_only=True) for path in self.recipe.host_paths]
        changes = [f"{key.upper()} {json.dumps(config.get(key) or [])}" for key in ("Entrypoint", "Cmd")]
        if config.get("User"):
            options.append("--user=0")
            changes.append(f"USER {config['User']}")
        job = self.recipe.job(process, self.engine, image, options)
        words = ["commit", *(f"--change={change}" for change in changes), container, name]
        with job.started() as inner:
            yield inner
            engine.run(job.progress, f"saving {name}", *words)
