"""`image.build`: a folder with a Dockerfile, built once on a daemon with the hosts' CPU."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import BadInput, Failed
from fleet.prepare.image.daemon import Copy, DockerDaemon
from fleet.prepare.job import Job
from fleet.prepare.preparation import Preparation
from fleet.prepare.progress import Progress
from fleet.prepare.runtime import host_interpreter
from fleet.prepare.staging import stage
from fleet.prepare.trees import Tree, key_of, read_tree, walk
from fleet.remote.prepare import docker, staged, trees
from fleet.text import read_text

LABEL = "fleet.context"
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Context:
    tree: Tree
    dockerfile: str

    @property
    def key(self) -> str:
        return key_of(self.dockerfile, self.tree.files)

    def made(self, copy: Copy) -> bool:
        return (copy.config.get("Labels") or {}).get(LABEL) == self.key


def context_of(path: Path) -> Context:
    root, dockerfile = (path, "Dockerfile") if path.is_dir() else (path.parent, path.name)
    if not (root / dockerfile).is_file():
        raise BadInput(f"{root / dockerfile}: no such file", fix="Set image.build to a Dockerfile or its folder.")
    ignore = root / ".dockerignore"
    ignored = ignorer(read_text(ignore) if ignore.is_file() else "")
    return Context(read_tree(root, {dockerfile, *walk(root, ignored)}), dockerfile)


def ignorer(text: str) -> Callable[[str], bool]:
    """Tells which paths .dockerignore certainly leaves out. A doubtful path is sent, and Docker decides on it."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    last_exception = max((n for n, line in enumerate(lines) if line.startswith("!")), default=-1)
    patterns = [
        re.sub(r"\*\*/?|.", lambda m: _WILDCARDS.get(m[0], re.escape(m[0])), posixpath.normpath(line).lstrip("/"))
        for line in [".git", *lines[last_exception + 1 :]]
    ]
    return lambda path: path != ".dockerignore" and any(re.fullmatch(pattern, path) for pattern in patterns)


def build(preparation: Preparation, context: Context, name: str, daemon: DockerDaemon) -> Copy:
    progress, folder = Progress(preparation.emit, name, daemon.host), str(context.tree.root)
    if daemon.link:
        folder = daemon.link.call(docker.context_folder, deployment=preparation.plan.name)
        progress.begin("receiving the build's context")
        party, own = preparation.party(daemon.host), f"{preparation.plan.name}+context"
        received = stage([context.tree], own, [party], name, preparation.emit)[daemon.host]
        job = Job(daemon.link, host_interpreter(daemon.link), progress, {staged.FOLDER: received})
        job.call(trees.sync, files=context.tree.files, folder=folder)
    options = [f"--tag={name}", f"--label={LABEL}={context.key}", "--network=host", "--force-rm"]
    daemon.run(progress, f"building {name}", "build", *options, f"--file={folder}/{context.dockerfile}", folder)
    if copy := daemon.copy_of(name):
        return copy
    raise Failed(f"{daemon.host}: Docker built {name} but does not hold it", fix="Use Docker's default builder.")
