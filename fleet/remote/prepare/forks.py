"""What forks need before and after pip, in a derived image and in a live environment alike."""

from __future__ import annotations

import hashlib
import os
import shutil
from typing import TYPE_CHECKING

from fleet.remote.prepare import distributions, pip, trees

if TYPE_CHECKING:
    from fleet.remote.prepare.types import PinStep, TreeStep, WheelStep

WORKSPACE = "/vllm-workspace"
# What vllm-ascend's build downloads into its tree, each with the file that decides its version.
DOWNLOADS = {
    "csrc/third_party/json": "csrc/cmake/third_party/json.cmake",
    "csrc/third_party/makeself": "csrc/cmake/third_party/makeself-fetch.cmake",
    "csrc/third_party/pkg": None,  # archives, which have their versions in their names
}


def package_of(step: PinStep | WheelStep, folder: str) -> str:
    """What to hand pip for a pin or a wheel."""
    if step["kind"] == "wheel":
        trees.sync(step["files"], folder)
        (wheel,) = step["files"]
        return os.path.join(folder, wheel)
    requirement = step["requirement"]
    if requirement.startswith("/") and os.path.isdir(requirement):
        shutil.rmtree(folder, ignore_errors=True)
        return str(shutil.copytree(requirement, folder, symlinks=True))  # pip builds in the tree
    return requirement


def project_folder(step: TreeStep, tree: str) -> str:
    """The folder for pip to build, with the pyproject.toml for this hardware in place."""
    project = os.path.normpath(os.path.join(tree, step["project"]))
    if step["pyproject"]:
        chosen = trees.read(os.path.join(project, step["pyproject"]))
        trees.replace_file(os.path.join(project, "pyproject.toml"), chosen)
    return project


def reusable_downloads(step: TreeStep) -> list[str]:
    """The folders that the vendor's build of this tree downloaded, if the fork would download the same."""
    found = []
    for folder, versioned_by in DOWNLOADS.items():
        if not os.path.isdir(os.path.join(WORKSPACE, step["name"], folder)):
            continue
        if versioned_by is None or _vendor_has_same(step, versioned_by):
            found.append(folder)
    return found


def _vendor_has_same(step: TreeStep, path: str) -> bool:
    theirs = os.path.join(WORKSPACE, step["name"], path)
    if path not in step["files"] or not os.path.isfile(theirs):
        return False
    return hashlib.sha256(trees.read(theirs)).hexdigest().startswith(step["files"][path][1])


def restore_for_vllm_ascend(before: dict[str, str]) -> None:
    """vLLM and vllm-ascend want different versions of numpy and more. Upstream lets vllm-ascend win."""
    now = distributions.installed()
    moved = {name for name in before if now.get(name) != before[name]}
    required = distributions.installed_requirements("vllm-ascend")
    requirements = [each for each in required if distributions.project_name(each) in moved]
    if requirements:
        pip.run("restoring the requirements of vllm-ascend", "install", *requirements)


def keep_triton(before: dict[str, str]) -> None:
    """On x86 vLLM brings in triton, which overwrites triton-ascend's files and does not work on an NPU."""
    now = distributions.versions("triton", "triton_ascend")
    if "SOC_VERSION" in os.environ and "triton" in now and "triton" not in before:
        pip.run("removing triton", "uninstall", "--yes", "triton")
        if "triton_ascend" in now:
            pin = f"triton-ascend=={now['triton_ascend']}"
            pip.run("restoring triton-ascend", "install", "--force-reinstall", "--no-deps", pin)
