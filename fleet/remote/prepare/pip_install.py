"""Installs forks into an environment that outlives us: a host's interpreter, or the user's own container.

`prepare` makes wheels and touches no package. `install` then only has to unpack them. Both run in an inner helper.
They keep their files inside the environment, so deleting it also deletes the record of what is installed.
"""

from __future__ import annotations

import base64
import contextlib
import csv
import glob
import hashlib
import io
import json
import os
import re
import shutil
import site
import sys
import sysconfig
import tempfile
import zipfile
from typing import TYPE_CHECKING

from fleet.remote import store
from fleet.remote.channel.calls import Problem
from fleet.remote.prepare import distributions, forks, job, pip, trees
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.prepare.types import Files, LiveEnvironment, PreparedStep, Step, TreeStep

PLAIN_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(\[[^\]]*\])?\s*([<>=!~;].*)?$")


def _home(*parts: str) -> str:
    top = sysconfig.get_path("data")
    if sys.prefix == sys.base_prefix and not os.access(top if os.path.isdir(top) else sys.prefix, os.W_OK):
        top = site.getuserbase()  # where pip installs, too
    return os.path.join(top, "share", "fleet", "python{}.{}".format(*sys.version_info), *parts)


@work("looking at what is installed", limit=None)
def inspect_environment(ids: dict[str, str]) -> LiveEnvironment:
    return {"missing": [name for name in ids if not _holds(name, ids[name])], "sources": _home("src")}


@work("looking at what is installed", limit=None)
def installed_ids(names: list[str]) -> dict[str, object]:
    """The step that we installed under each name, or None."""
    return {name: _installed(name, "id") for name in names}


@work("building the forks", limit=None)
def prepare(deployment: str, steps: list[Step], wheels: Files) -> None:
    os.makedirs(_home(), exist_ok=True)
    with job.locked(_home("lock"), "waiting for another install"):
        _refuse_if_used(except_by=deployment)
        _fail_if_externally_managed()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(_home("prepared.json"))
        pip.use_wheels(wheels, _home("links"))
        packages: dict[str, str] = {}
        pins: dict[str, str] = {}
        for step in steps:
            packages[step["name"]] = package = _package(step, pins)
            if step["kind"] != "tree":
                pins[distributions.project_name(_project(package))] = package
        kept = [_to_keep(step) for step in steps]
        _rehearse([step for step in kept if not _holds(step["name"], step["id"])], packages, pins)
        record = {"deployment": deployment, "steps": kept, "packages": packages, "links": bool(wheels)}
        store.write_record(_home("prepared.json"), record, mode=0o644)


@work("installing the forks", limit=None)
def install(deployment: str) -> None:
    with job.locked(_home("lock"), "waiting for another install"):
        prepared = store.read_record(_home("prepared.json")) or {}
        if prepared.get("deployment") != deployment:
            raise Problem("another deployment is installing into the same environment", "Run it again.", refused=True)
        _refuse_if_used(except_by="")
        if prepared["links"]:
            pip.add_links(_home("links"))
        _install(prepared["steps"], prepared["packages"])


def _to_keep(step: Step) -> PreparedStep:
    native = step["native"] if step["kind"] == "tree" else None
    return {"name": step["name"], "kind": step["kind"], "id": step["id"], "native": native}


def _installed(name: str, key: str) -> object:
    """The `id` or `native` of what we installed under this name. None if somebody has installed over it since."""
    record = store.read_record(_home(f"installed-{name}.json"))
    return record.get(key) if record and record["stamp"] == _stamp(record["package"]) else None


def _holds(name: str, wanted: str) -> bool:
    return _installed(name, "id") == wanted


def _is_python_edit(step: PreparedStep) -> bool:
    """Whether the same build of this tree is installed, and so are its requirements."""
    return step["kind"] == "tree" and _installed(step["name"], "native") == step["native"]


def _project(package: str) -> str:
    pin = PLAIN_PIN.match(package)
    return pin.group(1) if pin else os.path.basename(package).split("-")[0]


def _stamp(package: str) -> list[str | int]:
    path = distributions.dist_info(package)
    return [path, os.stat(os.path.join(path, "METADATA")).st_mtime_ns] if path else []


def _package(step: Step, pins: dict[str, str]) -> str:
    """A wheel, or a pin that pip can find."""
    name = step["name"]
    if step["kind"] == "pin" and PLAIN_PIN.match(step["requirement"]):
        return step["requirement"]
    if step["kind"] == "tree":
        trees.sync(step["files"], _home("staged", name))
    folder = _home("wheels", name, step["native"] if step["kind"] == "tree" else step["id"])
    if not os.path.isdir(folder):
        _compile(step, folder, pins)
    pip.add_links(folder)
    (wheel,) = glob.glob(glob.escape(folder) + "/*.whl")
    return _with_new_python(step, wheel) if step["kind"] == "tree" else wheel


def _compile(step: Step, folder: str, pins: dict[str, str]) -> None:
    name, scratch = step["name"], _home("scratch")
    source, built = os.path.join(scratch, name), os.path.join(scratch, ".built")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        if step["kind"] == "tree":
            shutil.copytree(_home("staged", name), source, symlinks=True)
            trees.copy_folders(forks.reusable_downloads(step), os.path.join(forks.WORKSPACE, name), source)
            project = forks.project_folder(step, source)
            _list_all_files(project)
            env = _lend_requirements(step, project, pins, os.path.join(scratch, ".requirements"))
            pip.build_tree(step, project, ["wheel", "--no-deps", "--wheel-dir", built], env)
            store.write_record(os.path.join(built, "files.json"), {"files": step["files"]}, mode=0o644)
        else:
            pip.run(f"fetching {name}", "wheel", "--no-deps", "--wheel-dir", built, forks.package_of(step, source))
        parent = os.path.dirname(folder)
        os.makedirs(parent, exist_ok=True)
        for old in sorted(os.scandir(parent), key=lambda entry: entry.stat().st_mtime)[:-1]:
            shutil.rmtree(old.path)
        os.rename(built, folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _list_all_files(project: str) -> None:
    """setuptools-scm asks git which data files belong in a wheel. Without git, the manifest has to say: all of them."""
    settings = [os.path.join(project, name) for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    if any(re.search(rb"setuptools[-_]scm", trees.read(path)) for path in settings if os.path.exists(path)):
        manifest = os.path.join(project, "MANIFEST.in")
        own = trees.read(manifest) if os.path.exists(manifest) else b""
        trees.replace_file(manifest, b"graft .\nglobal-exclude *.pyc\n" + own)


def _lend_requirements(step: TreeStep, project: str, pins: dict[str, str], folder: str) -> dict[str, str]:
    """Put what the install will change in a folder, and return the variables with which a build finds that first."""
    if not pip.has_reports():
        return {}
    required = _would_install(pip.tree_requirements(step, project))
    packages = [package for name, package in required.items() if name not in pins]
    packages += _would_install([pin for pin in pins.values() if not os.path.isabs(pin)], "--no-deps").values()
    packages += [pin for pin in pins.values() if os.path.isabs(pin)]
    if not packages:
        return {}
    stage = f"fetching the requirements of {step['name']}"
    pip.run(stage, "install", "--no-deps", "--no-compile", "--target", folder, *packages)
    return {
        "PYTHONPATH": pip.search_path(folder, os.environ.get("PYTHONPATH")),
        "PATH": pip.search_path(os.path.join(folder, "bin"), os.environ.get("PATH")),
    }


def _with_new_python(step: TreeStep, wheel: str) -> str:
    """The compiled wheel, with the files that have changed since in place of its own."""
    before = (store.read_record(os.path.join(os.path.dirname(wheel), "files.json")) or {})["files"]
    changed = {path for path in {*before, *step["files"]} if before.get(path) != step["files"].get(path)}
    folder = _home("repacked", step["name"])
    shutil.rmtree(folder, ignore_errors=True)
    if not changed:
        return wheel
    os.makedirs(folder)
    repacked = os.path.join(folder, os.path.basename(wheel))
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(repacked, "w") as new:
        members = {info.filename: info for info in old.infolist() if not info.is_dir()}
        record = next(name for name in members if re.fullmatch(r"[^/]+\.dist-info/RECORD", name))
        edits = _members_of(changed, before, set(members))
        rows = [(record, "", "")]
        for name in sorted({*members, *edits} - {record}):
            if name in edits and edits[name] not in step["files"]:
                continue
            data = trees.read(_home("staged", step["name"], edits[name])) if name in edits else old.read(name)
            new.writestr(members.get(name, name), data, zipfile.ZIP_STORED)
            checksum = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            rows.append((name, f"sha256={checksum}", str(len(data))))
        table = io.StringIO()
        csv.writer(table).writerows(rows)
        new.writestr(record, table.getvalue())
    return repacked


def _members_of(changed: set[str], compiled: Files, members: set[str]) -> dict[str, str]:
    """Where changed files go in a wheel. Packages may sit below the top of the tree, as in src/ or python/."""
    tops = {member.split("/")[0] for member in members}
    roots = {""} | {path.split("/")[0] + "/" for path in compiled if "/" in path}
    root_of = {
        top: max(sorted(roots), key=lambda root: sum(root + m in compiled for m in members if m.split("/")[0] == top))
        for top in tops
    }
    return {
        path[len(root) :]: path
        for top, root in root_of.items()
        for path in changed
        if (path + "/").startswith(f"{root}{top}/") and (path[len(root) :] in members or path.endswith(".py"))
    }


def _fail_if_externally_managed() -> None:
    """pip knows whether the user has allowed it, so let it say so before anything is compiled."""
    if sys.prefix == sys.base_prefix and os.path.exists(sysconfig.get_path("stdlib") + "/EXTERNALLY-MANAGED"):
        pip.run("checking that pip may change this environment", "install", "--no-index", "--no-deps", "pip")


def _would_install(requirements: list[str], *options: str) -> dict[str, str]:
    """An exact pin for each package that pip would take from an index, by project name."""
    if not requirements:
        return {}
    with tempfile.NamedTemporaryFile() as report:
        pip.run("resolving requirements", "install", "--dry-run", "--report", report.name, *options, *requirements)
        found = [
            entry["metadata"] for entry in json.loads(trees.read(report.name))["install"] if not entry["is_direct"]
        ]
    return {distributions.project_name(each["name"]): "{name}=={version}".format(**each) for each in found}


def _rehearse(steps: list[PreparedStep], packages: dict[str, str], pins: dict[str, str]) -> None:
    """Fetch and build what these steps need, so that it is not found missing with the service stopped."""
    if not pip.has_reports():
        return
    shutil.rmtree(_home("needed"), ignore_errors=True)
    for step in steps:
        if _is_python_edit(step):
            continue
        moved = _would_install([packages[step["name"]]])
        # What is installed satisfies these, but it will have to come back after this step has replaced it.
        winners = [pin for pin in pins.values() if not os.path.isabs(pin)] if step["kind"] == "tree" else []
        if step["name"] == "vllm":
            winners += _vllm_ascend_requirements(packages.get("vllm-ascend", ""))
        returning = [each for each in winners if distributions.project_name(each) in moved]
        _fetch(moved)
        _fetch(_would_install(returning, "--no-deps", "--ignore-installed"))


def _fetch(pins: dict[str, str]) -> None:
    if pins:
        pip.run("fetching requirements", "wheel", "--no-deps", "--wheel-dir", _home("needed"), *pins.values())


def _vllm_ascend_requirements(package: str) -> list[str]:
    if not os.path.isabs(package):
        return distributions.installed_requirements("vllm-ascend")
    with zipfile.ZipFile(package) as wheel:
        name = next(name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        return distributions.requirements_in(wheel.read(name))


def _install(steps: list[PreparedStep], packages: dict[str, str]) -> None:
    if os.path.isdir(_home("needed")):
        pip.add_links(_home("needed"))
    triton = distributions.versions("triton", "triton_ascend")
    replaces_vllm_ascend = any(
        step["name"] == "vllm-ascend" and not _holds(step["name"], step["id"]) and not _is_python_edit(step)
        for step in steps
    )
    # Pins and wheels come again at the end, since they win over a tree's own requirements.
    for step in [*steps, *(step for step in steps if step["kind"] != "tree")]:
        name, package = step["name"], packages[step["name"]]
        if _holds(name, step["id"]):
            continue
        before, is_python_edit = distributions.installed(), _is_python_edit(step)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(_home(f"installed-{name}.json"))
        if os.path.isabs(package):
            pip.run(f"installing {name}", "install", "--force-reinstall", "--no-deps", package)
        if not is_python_edit:
            pip.run(f"installing {name}", "install", package)
        if name == "vllm" and not replaces_vllm_ascend:
            forks.restore_for_vllm_ascend(before)
        if step["kind"] == "tree":
            shutil.rmtree(_home("src", name), ignore_errors=True)
            shutil.copytree(_home("staged", name), _home("src", name), symlinks=True)
        project = _project(package)
        record = {"id": step["id"], "native": step["native"], "package": project, "stamp": _stamp(project)}
        store.write_record(_home(f"installed-{name}.json"), record, mode=0o644)
    forks.keep_triton(triton)
    shutil.rmtree(_home("needed"), ignore_errors=True)
    for step in steps:
        if not _holds(step["name"], step["id"]):
            raise Problem(f"pip replaced {step['name']} to satisfy another entry of install", "Make them agree.")


def _refuse_if_used(except_by: str) -> None:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            entries = os.fsdecode(trees.read(f"/proc/{pid}/environ")).split("\0")
            env = dict(entry.split("=", 1) for entry in entries if "=" in entry)
            other = env.get("FLEET_DEPLOYMENT", except_by)
            if "FLEET_TOKEN" in env and other != except_by and _runs_here(pid, env):
                raise Problem(
                    f"deployment {other} is running from {sys.executable} (pid {pid}), and pip would change it",
                    f"Stop it with `fleet down -i {other}`, or use another `python`, or an image.",
                    refused=True,
                )


def _runs_here(pid: str, env: dict[str, str]) -> bool:
    """Whether a process is this interpreter. Virtual environments share a binary, so the path that ran it counts."""
    if any(os.readlink(f"/proc/{pid}/{link}") != os.readlink(f"/proc/self/{link}") for link in ("exe", "ns/mnt")):
        return False
    program = shutil.which(os.fsdecode(trees.read(f"/proc/{pid}/cmdline").split(b"\0")[0]), path=env.get("PATH", ""))
    return program is not None and os.path.samefile(os.path.dirname(program), os.path.dirname(sys.executable))
