"""Installs forks with pip. It runs as a job, in the container that becomes the derived image.

A step is {name, kind, id}, and `requirement` for a pin, or `files` ({path: [mode, hash]}) for a tree or a wheel.
A tree also has `version`, and `native`, which changes only when it has to be compiled again.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from typing import Any, Iterable

from . import job, store

WORKSPACE = "/vllm-workspace"
# Vendors' images hold these as editable installs, which pip would otherwise leave in the way.
REPLACED = ("vllm", "vllm-ascend")
LACKS_BUILD_TOOLS = re.compile(r"ModuleNotFoundError|BackendUnavailable|invalid (command|pyproject)|'build_editable'")


def compile_image(steps: list[dict[str, Any]], wheels: dict[str, Any]) -> None:
    """Install everything. Trees are editable, so that `refresh_image` only has to copy files."""
    with tempfile.TemporaryDirectory() as scratch:
        use_wheels(wheels, os.path.join(scratch, ".wheels"))
        triton = versions("triton", "triton_ascend")
        replaced = [step["name"] for step in steps if step["name"] in REPLACED]
        if replaced:
            pip("removing the image's " + " and ".join(replaced), "uninstall", "--yes", *replaced)
        packages = {}
        for step in steps:
            name = step["name"]
            if step["kind"] == "tree":
                sync(name, step["files"], os.path.join(WORKSPACE, name))
                pip_tree(step, "install", "--editable", os.path.join(WORKSPACE, name))
                continue
            packages[name] = package_of(step, os.path.join(scratch, name))
            if os.path.exists(packages[name]):  # its version may be the same as the image's
                pip(f"installing {name}", "install", "--force-reinstall", "--no-deps", packages[name])
            pip(f"installing {name}", "install", packages[name])
        if len(packages) < len(steps):
            # Trees are built with the pins in place, but their own requirements must not have the last word.
            for name, package in packages.items():
                pip(f"pinning {name}", "install", "--no-deps", package)
        keep_triton(triton)


def refresh_image(steps: list[dict[str, Any]]) -> None:
    for step in steps:
        if step["kind"] == "tree":
            sync(step["name"], step["files"], os.path.join(WORKSPACE, step["name"]))


def package_of(step: dict[str, Any], folder: str) -> str:
    """What to hand pip for a pin or a wheel."""
    if step["kind"] == "wheel":
        sync(step["name"], step["files"], folder)
        return os.path.join(folder, *step["files"])
    requirement: str = step["requirement"]
    if requirement.startswith("/") and os.path.isdir(requirement):
        shutil.rmtree(folder, ignore_errors=True)
        return str(shutil.copytree(requirement, folder, symlinks=True))  # pip builds in the tree
    return requirement


def use_wheels(files: dict[str, Any], folder: str) -> None:
    if files:
        sync(".wheels", files, folder)
        add_links(folder)


def add_links(folder: str) -> None:
    link = "file://" + folder.replace("%", "%25").replace(" ", "%20")
    os.environ["PIP_FIND_LINKS"] = f"{link} {os.environ.get('PIP_FIND_LINKS', '')}".strip()


def pip(stage: str, *words: str) -> None:
    _check(stage, *try_pip(stage, words, {}))


def pip_tree(step: dict[str, Any], *words: str) -> None:
    """Build with the environment's own torch and tools, which needs no index. Isolate only if some are missing."""
    stage = f"building {step['name']}"
    env = {"SETUPTOOLS_SCM_PRETEND_VERSION": step["version"], "PIP_VERBOSE": "1"}
    status, output = try_pip(stage, [*words, "--no-build-isolation"], env)
    if status and LACKS_BUILD_TOOLS.search(output):
        status, output = try_pip(stage, words, env)
    _check(stage, status, output)


def try_pip(stage: str, words: Iterable[str], env: dict[str, str]) -> tuple[int, str]:
    job.tell(stage=stage)
    quiet = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    return job.run([sys.executable, "-m", "pip", *words], {**quiet, **env})


def _check(stage: str, status: int, output: str) -> None:
    if status:
        offline = re.search(r"No matching distribution|NewConnectionError", output)
        fix = "If the host is offline, set pip.index or pip.wheels in the inventory." if offline else ""
        raise job.Problem(f"pip failed while {stage}", fix)


def site_folders() -> list[str]:
    return [folder for folder in dict.fromkeys([*sys.path, sysconfig.get_path("purelib")]) if folder]


def dist_info(name: str) -> str | None:
    """Where the package that Python would find keeps its metadata."""
    for folder in site_folders():
        for path in glob.glob(glob.escape(folder) + "/*.dist-info"):
            if re.sub(r"[-_.]+", "_", name).lower() == os.path.basename(path).split("-")[0].replace(".", "_").lower():
                return path
    return None


def versions(*names: str) -> dict[str, str]:
    found = {name: dist_info(name) for name in names}
    return {name: path[: -len(".dist-info")].rsplit("-", 1)[1] for name, path in found.items() if path}


def keep_triton(before: dict[str, str]) -> None:
    """On x86 vLLM brings in triton, which overwrites triton-ascend's files and does not work on an NPU."""
    now = versions("triton", "triton_ascend")
    if "SOC_VERSION" in os.environ and "triton" in now and "triton" not in before:
        pip("removing triton", "uninstall", "--yes", "triton")
        if "triton_ascend" in now:
            pin = f"triton-ascend=={now['triton_ascend']}"
            pip("restoring triton-ascend", "install", "--force-reinstall", "--no-deps", pin)


def sync(name: str, files: dict[str, Any], folder: str) -> None:
    """Make a folder hold these files, asking only for those that differ. What a build left there stays."""
    listing = os.path.join(os.path.dirname(folder), f".{os.path.basename(folder)}.json")
    before = (store.read_record(listing) or {}).get("files")
    if before is None:
        before = {}
        shutil.rmtree(folder, ignore_errors=True)
    else:
        os.unlink(listing)  # if we are cut off, the next run starts afresh
    for path in before:
        if files.get(path) != before[path]:
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(folder, path))
                os.removedirs(os.path.dirname(os.path.join(folder, path)))
    wanted = [path for path in files if not os.path.lexists(os.path.join(folder, path)) or path not in before]
    os.makedirs(folder, exist_ok=True)
    job.tell(need=wanted, tree=name)
    for path in wanted:
        _receive(os.path.join(folder, path), files[path][0])
    store.write_record(listing, {"files": files}, mode=0o644)


def _receive(path: str, mode: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
    if mode == "link":
        os.symlink(os.fsdecode(b"".join(job.file_chunks())), path)
        return
    with open(path, "wb") as file:
        file.writelines(job.file_chunks())
    os.chmod(path, 0o755 if mode == "program" else 0o644)
