"""What one Docker engine holds. The controller asks its own engine through the same functions."""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import shutil
import subprocess
import tarfile
import tempfile
from typing import IO, Any, Callable, Iterator, TypeVar

from fleet.remote import shell, store
from fleet.remote.prepare import layers

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
OLDEST_API = [1, 39]  # Docker 18.09
# What `docker --version` starts with when it is another program. Podman repeats the name that it was called by.
OTHER_PROGRAMS = {"podman": "Podman", "docker": "Podman", "nerdctl": "nerdctl"}
T = TypeVar("T")


def _run(*argv: str) -> shell.Completed:
    return shell.run(argv, timeout=120)


def inspect(kind: str, names: list[str], sudo: bool = True, platform: str | None = None) -> dict[str, Any]:
    """The words that reach Docker here and what it says of each image or container, or else the `problem`."""
    if not shutil.which("docker"):
        return {"problem": "Docker is not installed, or is not on the PATH of a non-interactive login"}
    docker, found = ["docker"], {}
    for name in names:
        words = [kind, "inspect", *_platform_option(platform), "--", name]
        done = _run(*docker, *words)
        if "permission denied" in done.stderr.lower() and sudo and shutil.which("sudo"):
            elevated = _run("sudo", "-n", "docker", *words)
            if not elevated.rc or "no such" in elevated.stderr.lower():
                docker, done = ["sudo", "-n", "docker"], elevated
        if done.rc and not re.search(f"no such {kind}|not provide the specified platform", done.stderr, re.I):
            return {"problem": "Docker cannot be used", "evidence": done.stderr.strip()}
        found[name] = None if done.rc else json.loads(done.stdout)[0]
    machine = os.uname().machine
    return {"docker": docker, "found": found, "arch": ARCHITECTURES.get(machine, machine)}


def images(names: list[str], sudo: bool = True) -> dict[str, Any]:
    """As `inspect`, with the engine's API version and image store. An engine that we cannot use is `unsupported`."""
    answer = inspect("image", names, sudo)
    if "problem" not in answer:
        answer.update(_describe_engine(answer["docker"]))
    if "problem" in answer and shutil.which("docker"):
        banner = _run("docker", "--version").stdout.strip()
        program = OTHER_PROGRAMS.get(banner.partition(" version ")[0])
        if program:
            return _unsupported(f"`docker` is {program}", banner)
    return answer


def _describe_engine(docker: list[str]) -> dict[str, Any]:
    done = _run(*docker, "version", "--format", "{{json .}}")
    versions = {} if done.rc else json.loads(done.stdout)
    client, server = versions.get("Client") or {}, versions.get("Server") or {}
    if "ApiVersion" not in server:
        return {"problem": "Docker cannot be used", "evidence": (done.stderr or done.stdout).strip()}
    if any(component["Name"] == "Podman Engine" for component in server.get("Components") or []):
        return _unsupported("the engine behind `docker` is Podman", f"Podman {server['Version']}")
    older = min(server, client, key=_api_version)
    if _api_version(older) < OLDEST_API:
        evidence = f"client {client['Version']}, engine {server['Version']}, API {older['ApiVersion']}"
        return _unsupported(f"`docker` is Docker {older['Version']}", evidence)
    return {"arch": server["Arch"], "api": _api_version(older), "containerd": _uses_containerd(_info(docker))}


def _unsupported(what: str, evidence: str) -> dict[str, Any]:
    return {"problem": f"{what}, which fleet does not support", "evidence": evidence, "unsupported": True}


def _api_version(side: dict[str, Any]) -> list[int]:
    return [int(part) for part in side["ApiVersion"].split(".")]


def _info(docker: list[str]) -> dict[str, Any]:
    return dict(json.loads(_run(*docker, "info", "--format", "{{json .}}").stdout.strip() or "{}"))


def _uses_containerd(info: dict[str, Any]) -> bool:
    return ["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or [])


def _platform_option(platform: str | None) -> list[str]:
    return [f"--platform={platform}"] if platform else []


def room(docker: list[str], wanted: list[str]) -> dict[str, Any]:
    """Free space where images are kept, and how many of these layers, from the bottom up, are here already."""
    ids = sorted(set(_run(*docker, "images", "--all", "--quiet", "--no-trunc").stdout.split()))
    stacks = _run(*docker, "image", "inspect", "--format", "{{json .RootFS.Layers}}", *ids).stdout if ids else ""
    held = max((layers.shared(wanted, json.loads(line) or []) for line in stacks.split()), default=0)
    folder = _image_folder(_info(docker))
    free = None
    with contextlib.suppress(OSError):
        free = shutil.disk_usage(folder).free
    return {"held": held, "folder": folder, "free": free}


def _image_folder(info: dict[str, Any]) -> str:
    """The containerd store lies outside Docker's folder, unless Docker has started a containerd of its own."""
    address = (info.get("Containerd") or {}).get("Address", "")
    if not _uses_containerd(info) or "/docker/" in address:
        return str(info.get("DockerRootDir", ""))
    setting = None
    with contextlib.suppress(OSError), open(store.host_path("/etc/containerd/config.toml"), encoding="utf-8") as file:
        setting = re.search(r"""^root\s*=\s*["'](.+?)["']""", file.read(), re.M)
    return setting[1] if setting else "/var/lib/containerd"


def layer_sizes(docker: list[str], name: str) -> list[int]:
    """The sizes of the layers that are not empty, from the top down."""
    history = _run(*docker, "history", "--human=false", "--format", "{{.Size}}", name).stdout
    return [int(size) for size in history.split() if size.isdigit() and int(size)]


def save(
    docker: list[str], name: str, platform: str | None, stack: list[str], drop: list[str], known: dict[str, str]
) -> Iterator[tuple[str, bytes] | None]:
    """`docker save`, without the layers that no target needs, so that those never leave this machine."""
    yield from _read_saved(docker, name, platform, lambda stream: layers.pieces(stream, stack, drop, known))


def saved_members(docker: list[str], name: str, platform: str | None) -> Iterator[layers.Member | None]:
    """What `docker save` would write, without the layers' content."""

    def members(stream: IO[bytes]) -> Iterator[layers.Member]:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=layers.CHUNK) as archive:
            yield from layers.members(archive)

    yield from _read_saved(docker, name, platform, members)


def _read_saved(
    docker: list[str], name: str, platform: str | None, read: Callable[[IO[bytes]], Iterator[T]]
) -> Iterator[T | None]:
    argv = [*docker, "save", *_platform_option(platform), name]
    with tempfile.TemporaryFile() as errors, subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
    ) as child:
        assert child.stdout
        try:
            while not select.select([child.stdout], [], [], 0.5)[0]:
                yield None
            yield from read(child.stdout)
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
