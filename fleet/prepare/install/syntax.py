"""Refuses a fork whose Python does not compile, before it is built and before anything stops.

The engine's own Python is the judge, since the controller's may know more syntax, or less. A file that a version of
Python has passed is not compiled by that version again, so an edit costs only the files that it changed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from fleet.errors import Refused
from fleet.plan.model import Process
from fleet.prepare.install import git
from fleet.prepare.install.packages import Package
from fleet.prepare.install.recipe import Recipe
from fleet.prepare.trees import Tree, cache_path
from fleet.remote import store
from fleet.remote.prepare import syntax
from fleet.remote.prepare.types import SyntaxMistake
from fleet.ssh.inner import InnerLink

CODE = "fork-syntax"
SHOWN_MISTAKES = 5


def require_compiling(
    recipe: Recipe, process: Process, engine: Process, image: str | None = None, options: Sequence[str] = ()
) -> None:
    """In a new container of `image`, or else in the process's live environment. Call `fetch_for_checking` first."""
    forks = [(package, package.tree) for package in recipe.packages if package.kind == "tree" and package.tree]
    if not forks or CODE in recipe.preparation.skip_checks:
        return
    recipe.stage([process])
    job = recipe.job(process, engine, image, options)
    with job.started() as inner:
        version = inner.call(syntax.python_version)
        for package, tree in forks:
            if mistakes := _mistakes(inner, package, tree, version):
                python = f"Python {version} {f'in {image}' if image else f'on {process.host}'}"
                raise _refusal(package, mistakes, python)


def fetch_for_checking(recipe: Recipe) -> None:
    """A dry run does not wait for a repository's first clone, so it leaves that fork unchecked."""
    if not recipe.preparation.dry_run:
        recipe.fetch()
        return
    for package in recipe.packages:
        if package.entry.git and git.is_cloned(package.name, package.entry.git):
            package.fetch(recipe.preparation.emit)


def _mistakes(inner: InnerLink, package: Package, tree: Tree, version: str) -> list[SyntaxMistake]:
    cache = str(cache_path("compiles", package.name, version))
    passed = set((store.read_record(cache) or {}).get("hashes", []))
    hashes = {path: tree.files[path][1] for path in package.modules()}
    unknown = [path for path in hashes if hashes[path] not in passed]
    if not unknown:
        return []
    mistakes = inner.call(syntax.mistakes, hashes={path: hashes[path] for path in unknown})
    failed = {hashes[mistake["path"]] for mistake in mistakes}
    with contextlib.suppress(OSError):  # it only saves time
        store.write_record(cache, {"hashes": sorted(set(hashes.values()) - failed)})
    return mistakes


def _refusal(package: Package, mistakes: list[SyntaxMistake], python: str) -> Refused:
    lines = [f"{mistake['path']}:{mistake['line']}: {mistake['message']}" for mistake in mistakes[:SHOWN_MISTAKES]]
    if len(mistakes) > SHOWN_MISTAKES:
        lines.append(f"and {len(mistakes) - SHOWN_MISTAKES} more files")
    correct = (
        "Push a correction, and run `fleet up --update`." if package.entry.git else "Correct it, and run it again."
    )
    return Refused(
        f"install.{package.name} does not compile with {python}; nothing was stopped",
        evidence="\n".join(lines),
        fix=f"{correct} If the engine never imports that file, add --skip-check {CODE} to `fleet up`.",
    )
