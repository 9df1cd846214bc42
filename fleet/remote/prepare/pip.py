"""Runs pip in this interpreter, for a derived image and for a live environment alike."""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
from typing import TYPE_CHECKING, Iterable
from urllib.parse import urlsplit

from fleet.remote.channel.calls import Problem
from fleet.remote.prepare import distributions, job, trees

if TYPE_CHECKING:
    from fleet.remote.prepare.types import Files, TreeStep

LACKS_BUILD_TOOLS = re.compile(r"ModuleNotFoundError|BackendUnavailable|invalid (command|pyproject)|'build_editable'")


def run(stage: str, *words: str) -> None:
    status, _ = _try(stage, words, {})
    _check(stage, status)


def build_tree(step: TreeStep, project: str, words: list[str], env: dict[str, str]) -> None:
    """Build with the environment's own torch and tools, which needs no index. Isolate only if some are missing.

    `env` is for the build that is not isolated.
    """
    stage, verbose = f"building {step['name']}", {"PIP_VERBOSE": "1"}
    version = {"SETUPTOOLS_SCM_PRETEND_VERSION": step["version"]}
    status, output = _try(stage, [*words, project, "--no-build-isolation"], {**env, **version, **verbose})
    if status and LACKS_BUILD_TOOLS.search(output):
        # Build tools that pip compiles would take the variable's version too. Source releases state theirs like this.
        metadata = f"Metadata-Version: 2.1\nName: {step['name']}\nVersion: {step['version']}\n"
        trees.replace_file(os.path.join(project, "PKG-INFO"), metadata.encode())
        status, output = _try(stage, [*words, project], verbose)
    _check(stage, status)


def has_reports() -> bool:
    """Whether pip has a dry run with a stable report."""
    return int(distributions.versions("pip").get("pip", "0").split(".")[0]) >= 23


def tree_requirements(step: TreeStep, project: str) -> list[str]:
    """What a tree requires, without compiling it."""
    with tempfile.NamedTemporaryFile() as report:
        dry_run = ["install", "--dry-run", "--no-deps", "--ignore-installed", "--report", report.name]
        build_tree(step, project, dry_run, {})
        (entry,) = json.loads(trees.read(report.name))["install"]
    return list(entry["metadata"].get("requires_dist", []))


def _try(stage: str, words: Iterable[str], env: dict[str, str]) -> tuple[int, str]:
    job.tell({"stage": stage})
    quiet = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    return job.run([sys.executable, "-m", "pip", *words, *_trust_http_indexes()], {**quiet, **env})


def _trust_http_indexes() -> list[str]:
    """pip skips an HTTP index unless it is trusted. These flags add to pip.conf's list; a variable would replace it."""
    named = " ".join(os.environ.get(name, "") for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"))
    hosts = [urlsplit(url).netloc.rpartition("@")[2] for url in named.split() if url.lower().startswith("http://")]
    return [f"--trusted-host={host}" for host in hosts]


def _check(stage: str, status: int) -> None:
    if status:
        raise Problem(f"pip failed while {stage}")


def use_wheels(files: Files, folder: str) -> None:
    if files:
        trees.sync(files, folder)
        add_links(folder)


def add_links(folder: str) -> None:
    link = "file://" + folder.replace("%", "%25").replace(" ", "%20")
    os.environ["PIP_FIND_LINKS"] = f"{link} {os.environ.get('PIP_FIND_LINKS', '')}".strip()


def search_path(*parts: str | None) -> str:
    return ":".join(part for part in parts if part)
