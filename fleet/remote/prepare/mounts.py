"""What this host really has to give a container."""

from __future__ import annotations

import glob
import os
from typing import Any

from fleet.remote import store


def look(patterns: list[str], models: list[str], caches: list[str], create: bool) -> dict[str, Any]:
    """The paths that match, the folders that each model needs, and the user's download caches."""
    root = store.host_path("")
    present = [path[len(root) :] for pattern in patterns for path in glob.glob(glob.escape(root) + pattern)]
    folders = {cache: os.path.expanduser(f"~/.cache/{cache}") for cache in caches}
    for folder in folders.values() if create else ():
        os.makedirs(folder, exist_ok=True)
    needs = {path: _folders_of(path) for path in models if os.path.exists(path)}
    return {"present": present, "models": needs, "caches": folders}


def _folders_of(model: str) -> dict[str, str]:
    """Inside -> outside. Links must lead somewhere inside too: a hub cache's snapshot is nothing but links."""
    folders = {model: model}
    for name in sorted(os.listdir(model)) if os.path.isdir(model) and os.access(model, os.R_OK) else ():
        link = os.path.join(model, name)
        if os.path.islink(link) and os.path.exists(link):
            inside = os.path.dirname(os.path.normpath(os.path.join(model, os.readlink(link))))
            outside = os.path.realpath(os.path.dirname(os.path.join(model, os.readlink(link))))
            if inside != "/" and not (inside + "/").startswith(model + "/"):
                folders[inside] = outside
    return folders
