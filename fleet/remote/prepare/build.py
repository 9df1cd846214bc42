"""Installs forks with pip, in the container that becomes the derived image."""

from __future__ import annotations

import glob
import importlib.util
import os
import platform
import tempfile
from typing import TYPE_CHECKING

from fleet.remote.prepare import distributions, forks, pip, trees
from fleet.remote.prepare.forks import WORKSPACE
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.prepare.types import Files, PinStep, Step, TreeStep, WheelStep

# Vendors' images hold these as editable installs, which pip would otherwise leave in the way.
REPLACED = ("vllm", "vllm-ascend")
_UMASK = 0o022  # openEuler's Docker sets 0027, which would close the forks to any other user in the image


@work("building the forks", limit=None)
def compile_image(steps: list[Step], wheels: Files) -> None:
    """Install everything. Trees are editable, so that `refresh_image` only has to copy files."""
    os.umask(_UMASK)
    _use_driver_stubs()
    with tempfile.TemporaryDirectory() as scratch:
        pip.use_wheels(wheels, os.path.join(scratch, ".wheels"))
        triton = distributions.versions("triton", "triton_ascend")
        replaced = [step["name"] for step in steps if step["name"] in REPLACED]
        if replaced:
            pip.run("removing the image's " + " and ".join(replaced), "uninstall", "--yes", *replaced)
        pins: list[str] = []
        for step in steps:
            before, folder = distributions.installed(), os.path.join(scratch, step["name"])
            if step["kind"] == "tree":
                _install_tree(step, pins, folder)
            else:
                pins.append(_install_package(step, folder))
            if step["name"] == "vllm":
                forks.restore_for_vllm_ascend(before)
        if len(steps) > 1:
            _restore_pins(pins)
        forks.keep_triton(triton)


def _use_driver_stubs() -> None:
    """A build's container has no NPU driver, which `import torch` needs. CANN's devlib stands in, for this job only."""
    toolkit = os.environ.get("ASCEND_HOME_PATH") or "/usr/local/Ascend/ascend-toolkit/latest"
    stubs = os.path.join(toolkit, f"{platform.machine()}-linux", "devlib")
    if os.path.isdir(stubs):
        os.environ["LD_LIBRARY_PATH"] = pip.search_path(os.environ.get("LD_LIBRARY_PATH"), stubs)


def _install_tree(step: TreeStep, pins: list[str], scratch: str) -> None:
    name, tree = step["name"], os.path.join(WORKSPACE, step["name"])
    downloads = forks.reusable_downloads(step)
    trees.copy_folders(downloads, tree, scratch)
    trees.sync(step["files"], tree)
    trees.copy_folders(downloads, scratch, tree)
    project = forks.project_folder(step, tree)
    if not pip.has_reports():
        _install_with_old_pip(step, project, pins)
        return
    # pip would compile first and install the requirements afterwards, so with whatever numpy the last tree left.
    _install_requirements(name, pip.tree_requirements(step, project), pins)
    _compile(step, project)


def _install_with_old_pip(step: TreeStep, project: str, pins: list[str]) -> None:
    """A tree's requirements are known only once it is built. If they replace a package, it is built again."""
    _compile(step, project)
    compiled_with = set(distributions.installed().values())
    _install_requirements(step["name"], distributions.editable_requirements(project), pins)
    if not compiled_with <= set(distributions.installed().values()):
        _compile(step, project)


def _install_requirements(name: str, requirements: list[str], pins: list[str]) -> None:
    if requirements:
        pip.run(f"installing the requirements of {name}", "install", *requirements)
        _restore_pins(pins)


def _compile(step: TreeStep, project: str) -> None:
    """Without its requirements, since those that pip compiles would take the tree's pretended version."""
    pip.build_tree(step, project, ["install", "--no-deps", "--editable"], {})


def _install_package(step: PinStep | WheelStep, scratch: str) -> str:
    """Install a pin or a wheel, and return what pip needs to install it again."""
    stage, package = f"installing {step['name']}", forks.package_of(step, os.path.join(scratch, "source"))
    if os.path.isdir(package):
        pip.run(f"building {step['name']}", "wheel", "--no-deps", "--wheel-dir", scratch, package)
        (package,) = glob.glob(glob.escape(scratch) + "/*.whl")
    if os.path.exists(package):  # its version may be the same as the image's
        pip.run(stage, "install", "--force-reinstall", "--no-deps", package)
    pip.run(stage, "install", package)
    return package


def _restore_pins(pins: list[str]) -> None:
    """A pin wins over the requirements of the other entries."""
    if pins:
        pip.run("restoring the pins", "install", "--no-deps", *pins)


@work("copying the forks into the image", limit=None)
def refresh_image(steps: list[Step]) -> dict[str, str]:
    """Copy the files that changed. Returns, for each tree that another copy hides from Python, where that copy is."""
    os.umask(_UMASK)
    hidden = {}
    for step in steps:
        if step["kind"] == "tree":
            tree = os.path.join(WORKSPACE, step["name"])
            trees.sync(step["files"], tree)
            other = _other_copy(step, tree)
            if other:
                hidden[step["name"]] = other
    return hidden


def _other_copy(step: TreeStep, tree: str) -> str | None:
    module = distributions.project_name(step["name"])
    own = os.path.join(tree, step["project"], module, "__init__.py")
    spec = importlib.util.find_spec(module) if os.path.exists(own) else None
    if spec and spec.origin and os.path.realpath(spec.origin) != os.path.realpath(own):
        return os.path.dirname(spec.origin)
    return None
