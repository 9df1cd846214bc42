"""Where fleet's own files are on the controller."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).parent


def shipped(folder: Literal["inventories", "playbooks", "templates"]) -> Path:
    """A folder that sits at the top of a checkout, and inside the package once installed."""
    in_checkout = _PACKAGE.parent / folder
    return (
        in_checkout
        if (_PACKAGE.parent / "pyproject.toml").exists() and in_checkout.is_dir()
        else _PACKAGE / "data" / folder
    )


def playbook(name: str | Path) -> Path:
    """The user's file. `prepare-hosts` stands for the one that ships with fleet, unless a file has that name."""
    is_ours = str(name) == "prepare-hosts" and not os.path.exists(name)
    return shipped("playbooks") / f"{name}.yaml" if is_ours else Path(name)


def remote_source(module: str) -> str:
    """The text of a module of fleet/remote, such as "logs.reader". This is how it travels to a host."""
    return (_PACKAGE / "remote" / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")


def is_remote_package(name: str) -> bool:
    return (_PACKAGE / "remote" / name.replace(".", "/")).is_dir()


def home() -> Path:
    """The controller's own files: FLEET_HOME, or ~/.fleet."""
    return Path(os.environ.get("FLEET_HOME") or "~/.fleet").expanduser().absolute()
