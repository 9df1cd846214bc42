"""Installs forks with pip. It runs as a job, in the container that becomes the derived image.

A step is {name, kind, id}, and `requirement` for a pin, or `files` ({path: [mode, hash]}) for a tree or a wheel.
A tree also has `version`; `native`, which changes only when it has to be compiled again; `project`, the folder in it
that pip builds; and `pyproject`, a file there that takes the place of pyproject.toml, or None.
"""

from __future__ import annotations

import contextlib
import email
import glob
import hashlib
import importlib.util
import json
import os
import platform
import re
import shutil
import sys
import sysconfig
import tempfile
from typing import Any, Iterable
from urllib.parse import urlsplit

from fleet.remote import store
from fleet.remote.prepare import job

WORKSPACE = "/vllm-workspace"
# Vendors' images hold these as editable installs, which pip would otherwise leave in the way.
REPLACED = ("vllm", "vllm-ascend")
_UMASK = 0o022  # openEuler's Docker sets 0027, which would close the forks to any other user in the image
LACKS_BUILD_TOOLS = re.compile(r"ModuleNotFoundError|BackendUnavailable|invalid (command|pyproject)|'build_editable'")
# What vllm-ascend's build downloads into its tree, each with the file that decides its version.
DOWNLOADS = {
    "csrc/third_party/json": "csrc/cmake/third_party/json.cmake",
    "csrc/third_party/makeself": "csrc/cmake/third_party/makeself-fetch.cmake",
    "csrc/third_party/pkg": None,  # archives, which have their versions in their names
}


def compile_image(steps: list[dict[str, Any]], wheels: dict[str, Any]) -> None:
    """Install everything. Trees are editable, so that `refresh_image` only has to copy files."""
    os.umask(_UMASK)
    _use_driver_stubs()
    with tempfile.TemporaryDirectory() as scratch:
        use_wheels(wheels, os.path.join(scratch, ".wheels"))
        triton = versions("triton", "triton_ascend")
        replaced = [step["name"] for step in steps if step["name"] in REPLACED]
        if replaced:
            pip("removing the image's " + " and ".join(replaced), "uninstall", "--yes", *replaced)
        pins: list[str] = []
        for step in steps:
            before, folder = installed(), os.path.join(scratch, step["name"])
            if step["kind"] == "tree":
                _install_tree(step, pins, folder)
            else:
                pins.append(_install_package(step, folder))
            if step["name"] == "vllm":
                restore_for_vllm_ascend(before)
        if len(steps) > 1:
            _restore_pins(pins)
        keep_triton(triton)


def _use_driver_stubs() -> None:
    """A build's container has no NPU driver, which `import torch` needs. CANN's devlib stands in, for this job only."""
    toolkit = os.environ.get("ASCEND_HOME_PATH") or "/usr/local/Ascend/ascend-toolkit/latest"
    stubs = os.path.join(toolkit, f"{platform.machine()}-linux", "devlib")
    if os.path.isdir(stubs):
        os.environ["LD_LIBRARY_PATH"] = search_path(os.environ.get("LD_LIBRARY_PATH"), stubs)


def search_path(*parts: str | None) -> str:
    return ":".join(part for part in parts if part)


def _install_tree(step: dict[str, Any], pins: list[str], scratch: str) -> None:
    name, tree = step["name"], os.path.join(WORKSPACE, step["name"])
    downloads = reusable_downloads(step)
    copy_folders(downloads, tree, scratch)
    sync(name, step["files"], tree)
    copy_folders(downloads, scratch, tree)
    project = project_folder(step, tree)
    if not pip_has_reports():
        pip_tree(step, project, ["install", "--editable"], {})
        return
    # pip would compile first and install the requirements afterwards, so with whatever numpy the last tree left.
    requirements = tree_requirements(step, project)
    if requirements:
        pip(f"installing the requirements of {name}", "install", *requirements)
        _restore_pins(pins)
    pip_tree(step, project, ["install", "--no-deps", "--editable"], {})


def _install_package(step: dict[str, Any], scratch: str) -> str:
    """Install a pin or a wheel, and return what pip needs to install it again."""
    stage, package = f"installing {step['name']}", package_of(step, os.path.join(scratch, "source"))
    if os.path.isdir(package):
        pip(f"building {step['name']}", "wheel", "--no-deps", "--wheel-dir", scratch, package)
        (package,) = glob.glob(glob.escape(scratch) + "/*.whl")
    if os.path.exists(package):  # its version may be the same as the image's
        pip(stage, "install", "--force-reinstall", "--no-deps", package)
    pip(stage, "install", package)
    return package


def _restore_pins(pins: list[str]) -> None:
    """A pin wins over the requirements of the other entries."""
    if pins:
        pip("restoring the pins", "install", "--no-deps", *pins)


def restore_for_vllm_ascend(before: dict[str, str]) -> None:
    """vLLM and vllm-ascend want different versions of numpy and more. Upstream lets vllm-ascend win."""
    now = installed()
    moved = {name for name in before if now.get(name) != before[name]}
    requirements = [each for each in installed_requirements("vllm-ascend") if project_name(each) in moved]
    if requirements:
        pip("restoring the requirements of vllm-ascend", "install", *requirements)


def reusable_downloads(step: dict[str, Any]) -> list[str]:
    """The folders that the vendor's build of this tree downloaded, if the fork would download the same."""
    found = []
    for folder, versioned_by in DOWNLOADS.items():
        if not os.path.isdir(os.path.join(WORKSPACE, step["name"], folder)):
            continue
        if versioned_by is None or _vendor_has_same(step, versioned_by):
            found.append(folder)
    return found


def _vendor_has_same(step: dict[str, Any], path: str) -> bool:
    theirs = os.path.join(WORKSPACE, step["name"], path)
    if path not in step["files"] or not os.path.isfile(theirs):
        return False
    return hashlib.sha256(read(theirs)).hexdigest().startswith(step["files"][path][1])


def copy_folders(folders: list[str], source: str, target: str) -> None:
    """A folder that the target already has stays as it is."""
    for folder in folders:
        if not os.path.lexists(os.path.join(target, folder)):
            shutil.copytree(os.path.join(source, folder), os.path.join(target, folder), symlinks=True)


def project_folder(step: dict[str, Any], tree: str) -> str:
    """The folder for pip to build, with the pyproject.toml for this hardware in place."""
    project = os.path.normpath(os.path.join(tree, step["project"]))
    if step["pyproject"]:
        replace_file(os.path.join(project, "pyproject.toml"), read(os.path.join(project, step["pyproject"])))
    return project


def refresh_image(steps: list[dict[str, Any]]) -> dict[str, str]:
    """Copy the files that changed. Returns, for each tree that another copy hides from Python, where that copy is."""
    os.umask(_UMASK)
    hidden = {}
    for step in steps:
        if step["kind"] == "tree":
            tree = os.path.join(WORKSPACE, step["name"])
            sync(step["name"], step["files"], tree)
            other = _other_copy(step, tree)
            if other:
                hidden[step["name"]] = other
    return hidden


def _other_copy(step: dict[str, Any], tree: str) -> str | None:
    module = project_name(step["name"])
    own = os.path.join(tree, step["project"], module, "__init__.py")
    spec = importlib.util.find_spec(module) if os.path.exists(own) else None
    if spec and spec.origin and os.path.realpath(spec.origin) != os.path.realpath(own):
        return os.path.dirname(spec.origin)
    return None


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
    status, _ = try_pip(stage, words, {})
    _check(stage, status)


def pip_tree(step: dict[str, Any], project: str, words: list[str], env: dict[str, str]) -> None:
    """Build with the environment's own torch and tools, which needs no index. Isolate only if some are missing.

    `env` is for the build that is not isolated.
    """
    stage, verbose = f"building {step['name']}", {"PIP_VERBOSE": "1"}
    version = {"SETUPTOOLS_SCM_PRETEND_VERSION": step["version"]}
    status, output = try_pip(stage, [*words, project, "--no-build-isolation"], {**env, **version, **verbose})
    if status and LACKS_BUILD_TOOLS.search(output):
        # Build tools that pip compiles would take the variable's version too. Source releases state theirs like this.
        metadata = f"Metadata-Version: 2.1\nName: {step['name']}\nVersion: {step['version']}\n"
        replace_file(os.path.join(project, "PKG-INFO"), metadata.encode())
        status, output = try_pip(stage, [*words, project], verbose)
    _check(stage, status)


def pip_has_reports() -> bool:
    """Whether pip has a dry run with a stable report."""
    return int(versions("pip").get("pip", "0").split(".")[0]) >= 23


def tree_requirements(step: dict[str, Any], project: str) -> list[str]:
    """What a tree requires, without compiling it."""
    with tempfile.NamedTemporaryFile() as report:
        dry_run = ["install", "--dry-run", "--no-deps", "--ignore-installed", "--report", report.name]
        pip_tree(step, project, dry_run, {})
        (entry,) = json.loads(read(report.name))["install"]
    return list(entry["metadata"].get("requires_dist", []))


def try_pip(stage: str, words: Iterable[str], env: dict[str, str]) -> tuple[int, str]:
    job.tell(stage=stage)
    quiet = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    return job.run([sys.executable, "-m", "pip", *words, *_trust_http_indexes()], {**quiet, **env})


def _trust_http_indexes() -> list[str]:
    """pip skips an HTTP index unless it is trusted. These flags add to pip.conf's list; a variable would replace it."""
    named = " ".join(os.environ.get(name, "") for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"))
    hosts = [urlsplit(url).netloc.rpartition("@")[2] for url in named.split() if url.lower().startswith("http://")]
    return [f"--trusted-host={host}" for host in hosts]


def _check(stage: str, status: int) -> None:
    if status:
        raise job.Problem(f"pip failed while {stage}")  # tasks/install/advice.py says what to do


def site_folders() -> list[str]:
    return [folder for folder in dict.fromkeys([*sys.path, sysconfig.get_path("purelib")]) if folder]


def project_name(requirement: str) -> str:
    """The name that a requirement starts with, in one spelling."""
    return re.sub(r"[-_.]+", "_", re.split(r"[^\w.-]", requirement)[0]).lower()


def installed() -> dict[str, str]:
    """Where each package that Python would find keeps its metadata, by `project_name`."""
    found: dict[str, str] = {}
    for folder in site_folders():
        for path in glob.glob(glob.escape(folder) + "/*.dist-info"):
            found.setdefault(project_name(os.path.basename(path).split("-")[0]), path)
    return found


def dist_info(name: str) -> str | None:
    return installed().get(project_name(name))


def installed_requirements(name: str) -> list[str]:
    path = dist_info(name)
    return requirements_in(read(os.path.join(path, "METADATA"))) if path else []


def requirements_in(metadata: bytes) -> list[str]:
    return [str(each) for each in email.message_from_bytes(metadata).get_all("Requires-Dist", [])]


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


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def replace_file(path: str, content: bytes) -> None:
    """Never writes through a link, which may lead out of the tree."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "wb") as file:
        file.write(content)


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
