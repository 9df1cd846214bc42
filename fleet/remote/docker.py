"""What one Docker engine holds. The controller asks its own engine through the same functions."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import subprocess
import tarfile
import tempfile
from typing import Any, Iterator

from . import layers, shell, store

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def _run(*argv: str) -> shell.Completed:
    return shell.run(argv, timeout=120)


def inspect(kind: str, names: list[str], sudo: bool = True) -> dict[str, Any]:
    """The words that reach Docker here and what it says of each image or container, or else the `problem`."""
    if not shutil.which("docker"):
        return {"problem": "Docker is not installed, or is not on the PATH of a non-interactive login"}
    docker, found = ["docker"], {}
    for name in names:
        done = _run(*docker, kind, "inspect", "--", name)
        if "permission denied" in done.stderr.lower() and sudo and shutil.which("sudo"):
            elevated = _run("sudo", "-n", "docker", kind, "inspect", "--", name)
            if not elevated.rc or "no such" in elevated.stderr.lower():
                docker, done = ["sudo", "-n", "docker"], elevated
        if done.rc and f"no such {kind}" not in done.stderr.lower():
            return {"problem": "Docker cannot be used", "evidence": done.stderr.strip()}
        found[name] = None if done.rc else json.loads(done.stdout)[0]
    machine = os.uname().machine
    return {"docker": docker, "found": found, "arch": ARCHITECTURES.get(machine, machine)}


def room(docker: list[str], wanted: list[str]) -> dict[str, Any]:
    """Free space where images are kept, and how many of these layers, from the bottom up, are here already."""
    ids = sorted(set(_run(*docker, "images", "--all", "--quiet", "--no-trunc").stdout.split()))
    stacks = _run(*docker, "image", "inspect", "--format", "{{json .RootFS.Layers}}", *ids).stdout if ids else ""
    held = max((layers.shared(wanted, json.loads(line) or []) for line in stacks.split()), default=0)
    folder = _run(*docker, "info", "--format", "{{.DockerRootDir}}").stdout.strip()
    free = None
    with contextlib.suppress(OSError):
        free = shutil.disk_usage(folder).free
    return {"held": held, "folder": folder, "free": free}


def layer_sizes(docker: list[str], name: str) -> list[int]:
    """The sizes of the layers that are not empty, from the top down."""
    history = _run(*docker, "history", "--human=false", "--format", "{{.Size}}", name).stdout
    return [int(size) for size in history.split() if size.isdigit() and int(size)]


def save(docker: list[str], name: str, stack: list[str], drop: list[str]) -> Iterator[tuple[str, bytes] | None]:
    """`docker save`, without the layers that no target needs, so that those never leave this machine."""
    argv = [*docker, "save", name]
    with tempfile.TemporaryFile() as errors, subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
    ) as child:
        assert child.stdout
        try:
            while not select.select([child.stdout], [], [], 0.5)[0]:
                yield None
            yield from layers.pieces(child.stdout, stack, drop)
        except tarfile.TarError as error:
            errors.seek(0)
            raise RuntimeError(errors.read().decode(errors="replace").strip() or str(error)) from None
        finally:
            child.terminate()


def follow(argv: list[str]) -> Iterator[dict[str, Any] | None]:
    yield from shell.lines(argv)


def context_folder(deployment: str) -> str:
    """Where a build's context is kept between builds."""
    return os.path.join(store.user_dir(".contexts"), deployment)
