"""The `install` task. Stage `build` changes nothing that runs; stage `live` lets pip change a live environment."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from fleet.errors import BadInput, Failed
from fleet.events import Event
from fleet.plan.model import Process
from fleet.playbook.task import Call, Result, Task
from fleet.remote.build import WORKSPACE
from fleet.tasks.container import mount_table, require_existing, within
from fleet.tasks.image import runs_in_image
from fleet.tasks.image.engine import look
from fleet.tasks.install import git, packages
from fleet.tasks.install.derived import Derived, derived_name
from fleet.tasks.install.recipe import Recipe, receivers
from fleet.tasks.progress import not_asked_for, outcome
from fleet.tasks.rollout import Rollout, rollout_of
from fleet.tasks.trees import key_of

Receivers = list[tuple[Process, Process]]
T = TypeVar("T")


def run(call: Call) -> Result:
    rollout, stage = rollout_of(call), call.args.get("stage", "build")
    if stage not in ("build", "live"):
        raise BadInput(f"install: there is no stage '{stage}'", fix="Use build or live.")
    if not rollout.plan.inventory.install:
        return not_asked_for()
    targets = receivers(rollout.plan)
    return outcome(
        call, _build(rollout, targets, call.check) if stage == "build" else _live(rollout, targets, call.check)
    )


def _build(rollout: Rollout, targets: Receivers, check: bool) -> list[str]:
    require_existing(rollout)
    name, hosts = rollout.plan.name, list(dict.fromkeys(process.host for process, _ in targets))
    paths = [entry.pip for entry in rollout.plan.inventory.install.values() if entry.pip and entry.pip[0] == "/"]
    records = rollout.pool.all(
        hosts, lambda host: rollout.pool.link(host).call("installs.look", name=name, paths=paths)
    )
    recipe = Recipe(rollout, _pin(rollout, list(records.values())))
    builders = [host for host in hosts if len(records[host]["stamps"]) == len(set(paths))]
    changes = _into_images(recipe, [pair for pair in targets if runs_in_image(pair[0])], builders, check)
    changes += _beside_live(recipe, [pair for pair in targets if not runs_in_image(pair[0])], check)
    for process, _ in targets:
        runtime = rollout.runtime(process)
        runtime.identity.update({package.name: package.id for package in recipe.packages})
        runtime.checkouts = {package.name: package.checkout for package in recipe.packages if package.checkout}
    pins = {
        _pin_key(package.entry.git, package.entry.ref): package.id for package in recipe.packages if package.entry.git
    }

    def settle(host: str) -> None:
        runtimes = [rollout.runtime(process) for process, _ in targets if process.host == host]
        current = sorted({runtime.image for runtime in runtimes if runtime.image})
        if (records[host]["pins"], records[host]["current"]) != (pins, current):
            docker = max((runtime.docker for runtime in runtimes), key=len)
            rollout.pool.link(host).call("installs.settle", name=name, pins=pins, current=current, docker=docker)

    rollout.pool.all([] if check else hosts, settle)
    return changes


def _pin_key(url: str | None, ref: str | None) -> str:
    return key_of(url, ref)  # a URL may hold a password


def _pin(rollout: Rollout, records: list[dict[str, Any]]) -> list[packages.Package]:
    """A ref stays at the commit that the hosts have on record, until --update."""
    pinned = {key: commit for record in reversed(records) for key, commit in record["pins"].items()}
    stamps = {path: stamp for record in reversed(records) for path, stamp in record["stamps"].items()}
    found = []
    for written, entry in rollout.plan.inventory.install.items():
        name = packages.canonical(written)
        if entry.path:
            found.append(packages.local(name, entry, rollout.emit))
        elif entry.git:
            known = pinned.get(_pin_key(entry.git, entry.ref))
            commit = known if known and not rollout.update else git.resolve(name, entry.git, entry.ref or "HEAD")
            if known and commit != known:
                rollout.emit(Event("note", name, f"{name} moves from {known[:10]} to {commit[:10]}"))
            found.append(packages.Package(name, entry, commit, checkout=git.short(commit)))
        else:
            pin = str(entry.pip)
            in_container = any(process.existing_container for process in rollout.plan.processes)
            if pin[0] == "/" and pin not in stamps and not in_container:
                raise Failed(f"install.{name}: no host has {pin}", fix="For a file on the controller, use `path`.")
            found.append(packages.Package(name, entry, key_of(pin, stamps.get(pin)) if "/" in pin else pin))
    return packages.in_order(found)


def _into_images(recipe: Recipe, targets: Receivers, builders: list[str], check: bool) -> list[str]:
    rollout, images, names = recipe.rollout, dict[str, Derived](), {}
    for process, engine in targets:
        if "image" not in rollout.runtime(process).identity:
            raise BadInput("install needs the base image", fix="Run the `image` task before it.")
        _refuse_hidden(recipe, process)
        name = names[process.id] = derived_name(recipe, rollout.runtime(process).identity["image"], engine)
        images.setdefault(name, Derived(recipe, name, engine)).processes.setdefault(process.host, process)
    hosts = list(dict.fromkeys(process.host for process, _ in targets))
    for host, (docker, copies) in rollout.pool.all(
        hosts, lambda h: look(h, rollout.pool.link(h), list(images))
    ).items():
        for name, image in images.items():
            image.engines[host] = docker
            image.copies.update({host: copies[name]} if name in copies else {})
    changes, what = [], ", ".join(package.name for package in recipe.packages)
    for image in (image for image in images.values() if image.lacking):
        changes.append(f"{'copy' if image.copies else 'build'} {image.name} with {what} for {', '.join(image.lacking)}")
        if check:
            continue
        if not image.copies:
            recipe.fetch()
        for host in image.lacking:
            rollout.pool.link(host).call("installs.note_images", name=rollout.plan.name, images=[image.name])
        image.provide(builders)
    for process, _ in targets:
        if check and process.host in images[names[process.id]].lacking:
            rollout.runtime(process).install_pending = True
        else:
            rollout.runtime(process).image = names[process.id]
        rollout.runtime(process).env["FLEET_SOURCES"] = WORKSPACE
    return changes


def _refuse_hidden(recipe: Recipe, process: Process) -> None:
    for inside in mount_table(process.container) if process.container else ():
        for package in recipe.packages:
            if package.kind == "tree" and within(f"{WORKSPACE}/{package.name}", inside):
                raise BadInput(
                    f"container.mounts covers {inside}, which would hide install.{package.name} from {process.role}",
                    fix="Leave one of the two out.",
                )


def _environments(targets: Receivers) -> dict[str, Receivers]:
    """Live environments by a name for messages, each with the processes that run from it."""
    found: dict[str, Receivers] = {}
    for process, engine in targets:
        container = f" in {process.existing_container}" if process.existing_container else ""
        after = f" after {' '.join(process.source)}" if process.source else ""
        path = f" from {process.env['PATH']}" if process.env.get("PATH") else ""
        found.setdefault(f"{process.python}{path}{after}{container} on {process.host}", []).append((process, engine))
    return found


def _beside_live(recipe: Recipe, targets: Receivers, check: bool) -> list[str]:
    rollout, environments = recipe.rollout, _environments(targets)

    def missing_from(where: str) -> list[str]:
        process, engine = environments[where][0]
        ids = {step["name"]: step["id"] for step in recipe.steps(engine)}
        seen = recipe.job(process, engine).run("live.look", ids=ids)
        for process, _ in environments[where]:
            rollout.runtime(process).install_pending = bool(seen["missing"])
            rollout.runtime(process).env["FLEET_SOURCES"] = seen["sources"]
        return list(seen["missing"])

    def prepare(where: str) -> None:
        process, engine = environments[where][0]
        steps, wheels = recipe.steps(engine), recipe.wheel_files
        recipe.job(process, engine).run("live.prepare", deployment=rollout.plan.name, steps=steps, wheels=wheels)

    missing = {where: names for where, names in _for_each(rollout, environments, missing_from).items() if names}
    if missing and not check:
        recipe.fetch()
        _for_each(rollout, {where: environments[where] for where in missing}, prepare)
    return [f"build {', '.join(names)} for {where}" for where, names in missing.items()]


def _live(rollout: Rollout, targets: Receivers, check: bool) -> list[str]:
    live = [pair for pair in targets if not runs_in_image(pair[0])]
    pending = _environments([pair for pair in live if rollout.runtime(pair[0]).install_pending])

    def install(where: str) -> None:
        Recipe(rollout, []).job(*pending[where][0]).run("live.install", deployment=rollout.plan.name)

    if pending and not check:
        _for_each(rollout, pending, install)
        for process, _ in targets:
            rollout.runtime(process).install_pending = False
    return [f"install into {where}" for where in pending]


def _for_each(rollout: Rollout, environments: dict[str, Receivers], work: Callable[[str], T]) -> dict[str, T]:
    """Hosts side by side, and one host's environments in turn."""
    host_of = {where: pairs[0][0].host for where, pairs in environments.items()}
    hosts = list(dict.fromkeys(host_of.values()))
    results = rollout.pool.all(hosts, lambda host: {where: work(where) for where in host_of if host_of[where] == host})
    return {where: results[host][where] for where, host in host_of.items()}


TASK = Task(run, options=("stage",))
