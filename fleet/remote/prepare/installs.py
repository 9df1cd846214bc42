"""What each deployment has installed on this host: the commits that its refs are pinned to, and its images."""

from __future__ import annotations

import glob
import os
from typing import TYPE_CHECKING

from fleet.remote import shell, store
from fleet.remote.revisions import files
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.prepare.types import InstallRecord, Installs

KEPT_IMAGES = 3  # of each kind, compiled and ready to run, so that going back a step costs nothing


def _path(name: str, create: bool = False) -> str:
    return os.path.join(store.user_dir(".installs", create=create), f"{name}.json")


def _record(name: str) -> InstallRecord:
    stored = store.read_record(_path(name)) or {"pins": {}, "images": [], "current": []}
    return {"pins": stored["pins"], "images": stored["images"], "current": stored["current"]}


@work("looking at what is installed", limit="slow")
def inspect_installs(name: str, paths: list[str]) -> Installs:
    """The record, and a stamp for each of these wheels or trees that is here."""
    return {**_record(name), "stamps": {path: _stamp(path) for path in paths if os.path.exists(path)}}


def _stamp(path: str) -> str:
    files = [os.path.join(top, file) for top, _, names in os.walk(path) if "/.git" not in top for file in names]
    found = [os.stat(file) for file in files or [path] if os.path.exists(file)]
    return f"{sum(each.st_size for each in found)}-{max(each.st_mtime for each in found):.0f}"


@work("looking at what is installed", limit="slow")
def note_images(name: str, images: list[str]) -> None:
    """Call this before the images are made, so that we know them to be ours even after an interrupted run."""
    record = _record(name)
    record["images"] = [*(image for image in record["images"] if image not in images), *images]
    store.write_record(_path(name, create=True), dict(record))


@work("removing old images", limit=None, hung="docker")
def record_and_prune(name: str, pins: dict[str, str], current: list[str], docker: list[str]) -> None:
    """Record what worked, and remove our old images. Docker itself keeps any that a container uses."""
    record = _record(name)
    if record["images"]:
        listed = shell.run([*docker, "images", "--format", "{{.Repository}}:{{.Tag}}"], timeout=120)
        # Builds that failed must not push good ones out.
        record["images"] = [image for image in record["images"] if listed.rc or image in listed.stdout.split()]
    compiled = [image for image in record["images"] if ":compiled-" in image]
    ready = [image for image in record["images"] if image not in compiled]
    others = [store.read_record(path) for path in glob.glob(_path("*")) if path != _path(name)]
    wanted_by_others = {image for other in others if other for image in other["images"]}
    needed = {*current, *record["current"], *files.needed_images()}
    for image in [*ready[:-KEPT_IMAGES], *compiled[:-KEPT_IMAGES]]:
        if image in needed:
            continue
        if image in wanted_by_others or "conflict" not in shell.run([*docker, "rmi", image], timeout=300).stderr:
            record["images"].remove(image)
    store.write_record(_path(name, create=True), {**record, "pins": pins, "current": current})
