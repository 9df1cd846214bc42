"""What this host really has to give a container."""

from __future__ import annotations

import glob
import os

from fleet.remote import store
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.remote.prepare.types import Mountable


@work("looking at the paths to mount", shows="models")
def find_mountable(patterns: list[str], models: list[str], caches: list[str], create: bool) -> Mountable:
    """The paths that match, the folders that each model needs, and the user's download caches."""
    root = store.host_path("")
    present = [path[len(root) :] for pattern in patterns for path in glob.glob(glob.escape(root) + pattern)]
    folders = {cache: os.path.expanduser(f"~/.cache/{cache}") for cache in caches}
    if create:
        for folder in folders.values():
            os.makedirs(folder, exist_ok=True)
    needs = {path: _folders_of(path) for path in models if os.path.exists(path)}
    return {"present": present, "models": needs, "caches": folders}


def _folders_of(model: str) -> dict[str, str]:
    """The folders to mount, inside -> outside. A hub cache's snapshot holds only links, so their targets count too."""
    folders = {model: model}
    if not (os.path.isdir(model) and os.access(model, os.R_OK)):
        return folders
    for name in sorted(os.listdir(model)):
        link = os.path.join(model, name)
        if os.path.islink(link) and os.path.exists(link):
            inside = os.path.dirname(os.path.normpath(os.path.join(model, os.readlink(link))))
            outside = os.path.realpath(os.path.dirname(os.path.join(model, os.readlink(link))))
            if inside != "/" and not (inside + "/").startswith(model + "/"):
                folders[inside] = outside
    return folders
