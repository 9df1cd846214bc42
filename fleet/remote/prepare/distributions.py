"""Which packages this interpreter has. Python 3.7 lacks importlib.metadata, so this reads their folders."""

from __future__ import annotations

import email
import glob
import json
import os
import re
import sys
import sysconfig
from urllib.parse import unquote, urlsplit

from fleet.remote.channel.calls import Problem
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


def editable_requirements(project: str) -> list[str]:
    """What the package requires that pip has installed from this folder, whatever its name is."""
    for site in map(glob.escape, site_folders()):
        for origin in glob.glob(site + "/*.dist-info/direct_url.json"):
            source = unquote(urlsplit(json.loads(trees.read(origin))["url"]).path)
            if os.path.realpath(source) == os.path.realpath(project):
                return requirements_in(trees.read(os.path.join(os.path.dirname(origin), "METADATA")))
        # pip before 21.3, or setuptools before 64, leaves the metadata in the tree, and a link to it here.
        for link in glob.glob(site + "/*.egg-link"):
            source, _, way_to_project = trees.read(link).decode().partition("\n")
            if os.path.realpath(os.path.join(source, way_to_project.strip())) == os.path.realpath(project):
                lists = glob.glob(glob.escape(source) + "/*.egg-info/requires.txt")
                return [each for path in lists for each in requirements_in_egg(trees.read(path).decode())]
    raise Problem(f"pip left no record of what it installed from {project}")


def requirements_in(metadata: bytes) -> list[str]:
    return [str(each) for each in email.message_from_bytes(metadata).get_all("Requires-Dist", [])]


def requirements_in_egg(text: str) -> list[str]:
    """A requires.txt has sections named [EXTRA:MARKER], where either part may be absent. Extras are left out."""
    found, extra, marker = [], "", ""
    for line in filter(None, text.splitlines()):
        if line.startswith("["):
            extra, _, marker = line[1:-1].partition(":")
        elif not extra:
            found.append(f"{line} ; {marker}" if marker else line)
    return found


def versions(*names: str) -> dict[str, str]:
    found = {name: dist_info(name) for name in names}
    return {name: path[: -len(".dist-info")].rsplit("-", 1)[1] for name, path in found.items() if path}
