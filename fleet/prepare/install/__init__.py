"""The `install` task. Stage `build` changes nothing that runs; stage `live` lets pip change a live environment."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from fleet.errors import BadInput, Failed
from fleet.events import Event
from fleet.plan.model import Process
from fleet.prepare.container import inspect_existing, mount_table, within
from fleet.prepare.image.daemon import inspect_daemon
from fleet.prepare.install import git, packages
from fleet.prepare.install.derived import Derived, derived_name
from fleet.prepare.install.recipe import Recipe, install_targets
from fleet.prepare.install.syntax import fetch_for_checking, require_compiling
from fleet.prepare.preparation import Preparation, Prepared, Runtime, runs_in_image
from fleet.prepare.trees import key_of
from fleet.remote.prepare import installs, pip_install
from fleet.remote.prepare.forks import WORKSPACE
from fleet.remote.prepare.types import Installs, LiveEnvironment

Targets = list[tuple[Process, Process]]  # each process, with the engine that its forks are built for
T = TypeVar("T")


def build_forks(preparation: Preparation) -> Prepared | None:
    """Stage `build`. None if the inventory installs nothing."""
    if not preparation.plan.inventory.install:
        return None
    targets = install_targets(preparation.plan)
    existing = inspect_existing(preparation)
    preparation = preparation.with_runtimes(existing)
    name, hosts = preparation.plan.name, list(dict.fromkeys(process.host for process, _ in targets))
    paths = [entry.pip for entry in preparation.plan.inventory.install.values() if entry.pip and entry.pip[0] == "/"]
    records = preparation.pool.all(
        hosts, lambda host: preparation.pool.link(host).call(installs.inspect_installs, name=name, paths=paths)
    )
    recipe = Recipe(preparation, _pin(preparation, list(records.values())))
    builders = [host for host in hosts if len(records[host]["stamps"]) == len(set(paths))]
    in_images = _into_images(recipe, [pair for pair in targets if runs_in_image(pair[0])], builders)
    live = _beside_live(recipe, [pair for pair in targets if not runs_in_image(pair[0])])
    ids = {package.name: package.id for package in recipe.packages}
    checkouts = {package.name: package.checkout for package in recipe.packages if package.checkout}
    built = {
        process: replace(runtime, identity={**runtime.identity, **ids}, checkouts=checkouts)
        for process, runtime in {**in_images.runtimes, **live.runtimes}.items()
    }
    pins = {
        _pin_key(package.entry.git, package.entry.ref): package.id for package in recipe.packages if package.entry.git
    }

    def record(host: str) -> None:
        runtimes = [built[process.id] for process, _ in targets if process.host == host]
        current = sorted({runtime.image for runtime in runtimes if runtime.image})
        if (records[host]["pins"], records[host]["current"]) != (pins, current):
            docker = max((runtime.docker for runtime in runtimes), key=len)
            preparation.pool.link(host).call(
                installs.record_and_prune, name=name, pins=pins, current=current, docker=docker
            )

    if not preparation.dry_run:
        preparation.pool.all(hosts, record)
    return Prepared({**existing, **built}, in_images.changes + live.changes)


def _pin_key(url: str | None, ref: str | None) -> str:
    return key_of(url, ref)  # a URL may hold a password


def _pin(preparation: Preparation, records: list[Installs]) -> list[packages.Package]:
    """A ref stays at the commit that the hosts have on record, until --update."""
    pinned = {key: commit for record in reversed(records) for key, commit in record["pins"].items()}
    stamps = {path: stamp for record in reversed(records) for path, stamp in record["stamps"].items()}
    found = []
    for written, entry in preparation.plan.inventory.install.items():
        name = packages.canonical(written)
        if entry.path:
            found.append(packages.local(name, entry, preparation.emit))
        elif entry.git:
            known = pinned.get(_pin_key(entry.git, entry.ref))
            commit = known if known and not preparation.update else git.resolve(name, entry.git, entry.ref or "HEAD")
            if known and commit != known:
                preparation.emit(Event("note", name, f"{name} moves from {known[:10]} to {commit[:10]}"))
            found.append(packages.Package(name, entry, commit, checkout=git.short(commit)))
        else:
            pin = str(entry.pip)
            in_container = any(process.existing_container for process in preparation.plan.processes)
            if pin[0] == "/" and pin not in stamps and not in_container:
                raise Failed(f"install.{name}: no host has {pin}", fix="For a file on the controller, use `path`.")
            found.append(packages.Package(name, entry, key_of(pin, stamps.get(pin)) if "/" in pin else pin))
    return packages.in_order(found)


def _into_images(recipe: Recipe, targets: Targets, builders: list[str]) -> Prepared:
    preparation = recipe.preparation
    images: dict[str, Derived] = {}
    names: dict[str, str] = {}  # of the images, by process
    for process, engine in targets:
        base_digest = preparation.runtime(process).base_digest
        if base_digest is None:
            raise BadInput("install needs the base image", fix="Run the `image` task before it.")
        _refuse_hidden(recipe, process)
        name = names[process.id] = derived_name(recipe, base_digest, engine)
        images.setdefault(name, Derived(recipe, name, base_digest, engine)).processes.setdefault(process.host, process)
    hosts = list(dict.fromkeys(process.host for process, _ in targets))
    for host, (docker, copies) in preparation.pool.all(
        hosts, lambda h: inspect_daemon(h, preparation.pool.link(h), list(images))
    ).items():
        for name, image in images.items():
            image.engines[host] = docker
            if name in copies:
                image.copies[host] = copies[name]
    changes, what = [], ", ".join(package.name for package in recipe.packages)
    for image in images.values():
        if not image.lacking:
            continue
        changes.append(f"{'copy' if image.copies else 'build'} {image.name} with {what} for {', '.join(image.lacking)}")
        if not image.copies:
            image.check_syntax()
        if preparation.dry_run:
            continue
        image.provide(builders)
    runtimes = {}
    for process, _ in targets:
        runtime = _with_sources(preparation.runtime(process), WORKSPACE)
        if preparation.dry_run and process.host in images[names[process.id]].lacking:
            runtimes[process.id] = replace(runtime, image_pending=True)
        else:
            runtimes[process.id] = replace(runtime, image=names[process.id])
    return Prepared(runtimes, changes)


def _with_sources(runtime: Runtime, folder: str) -> Runtime:
    return replace(runtime, env={**runtime.env, "FLEET_SOURCES": folder})


def _refuse_hidden(recipe: Recipe, process: Process) -> None:
    if not process.container:
        return
    for inside in mount_table(process.container):
        for package in recipe.packages:
            if package.kind == "tree" and within(f"{WORKSPACE}/{package.name}", inside):
                raise BadInput(
                    f"container.mounts covers {inside}, which would hide install.{package.name} from {process.role}",
                    fix="Leave one of the two out.",
                )


def _environments(targets: Targets) -> dict[str, Targets]:
    """Live environments by a name for messages, each with the processes that run from it."""
    found: dict[str, Targets] = {}
    for process, engine in targets:
        container = f" in {process.existing_container}" if process.existing_container else ""
        after = f" after {' '.join(process.source)}" if process.source else ""
        path = f" from {process.env['PATH']}" if process.env.get("PATH") else ""
        found.setdefault(f"{process.python}{path}{after}{container} on {process.host}", []).append((process, engine))
    return found


def _beside_live(recipe: Recipe, targets: Targets) -> Prepared:
    preparation, environments = recipe.preparation, _environments(targets)

    def inspect(where: str) -> LiveEnvironment:
        process, engine = environments[where][0]
        return recipe.job(process, engine).call(pip_install.inspect_environment, ids=recipe.step_ids(engine))

    def prepare(where: str) -> None:
        process, engine = environments[where][0]
        steps, wheels = recipe.steps(engine), recipe.wheel_files
        recipe.job(process, engine).call(
            pip_install.prepare, deployment=preparation.plan.name, steps=steps, wheels=wheels
        )

    missing, runtimes = {}, {}
    for where, seen in _for_each(preparation, environments, inspect).items():
        if seen["missing"]:
            missing[where] = seen["missing"]
        for process, _ in environments[where]:
            runtime = _with_sources(preparation.runtime(process), seen["sources"])
            runtimes[process.id] = replace(runtime, install_pending=where in missing)
    lacking = {where: environments[where] for where in missing}
    if lacking:
        fetch_for_checking(recipe)
        if not preparation.dry_run:
            recipe.stage(pairs[0][0] for pairs in lacking.values())
        _for_each(preparation, lacking, lambda where: require_compiling(recipe, *environments[where][0]))
    if lacking and not preparation.dry_run:
        _for_each(preparation, lacking, prepare)
    return Prepared(runtimes, [f"build {', '.join(names)} for {where}" for where, names in missing.items()])


def install_live(preparation: Preparation) -> Prepared | None:
    """Stage `live`. None if the inventory installs nothing."""
    if not preparation.plan.inventory.install:
        return None
    targets = [pair for pair in install_targets(preparation.plan) if preparation.runtime(pair[0]).install_pending]
    pending = _environments(targets)

    def install(where: str) -> None:
        Recipe(preparation, []).job(*pending[where][0]).call(pip_install.install, deployment=preparation.plan.name)

    changes = [f"install into {where}" for where in pending]
    if preparation.dry_run:
        return Prepared(changes=changes)
    _for_each(preparation, pending, install)
    installed = {process.id: replace(preparation.runtime(process), install_pending=False) for process, _ in targets}
    return Prepared(installed, changes)


def _for_each(preparation: Preparation, environments: dict[str, Targets], work: Callable[[str], T]) -> dict[str, T]:
    """Hosts side by side, and one host's environments in turn."""
    host_of = {where: pairs[0][0].host for where, pairs in environments.items()}
    hosts = list(dict.fromkeys(host_of.values()))
    results = preparation.pool.all(
        hosts, lambda host: {where: work(where) for where in host_of if host_of[where] == host}
    )
    return {where: results[host][where] for where, host in host_of.items()}
