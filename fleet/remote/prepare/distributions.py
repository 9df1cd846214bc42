"""Which packages this interpreter has. Python 3.7 lacks importlib.metadata, so this reads their folders."""

from __future__ import annotations

import email
import glob
import os
import re
import sys
import sysconfig

from fleet.remote.prepare import trees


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
    return requirements_in(trees.read(os.path.join(path, "METADATA"))) if path else []


def requirements_in(metadata: bytes) -> list[str]:
    return [str(each) for each in email.message_from_bytes(metadata).get_all("Requires-Dist", [])]


def versions(*names: str) -> dict[str, str]:
    found = {name: dist_info(name) for name in names}
    return {name: path[: -len(".dist-info")].rsplit("-", 1)[1] for name, path in found.items() if path}
