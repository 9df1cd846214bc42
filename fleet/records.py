"""What fleet stores about a deployment. The hosts hold the truth; the controller's copy only finds them."""

from __future__ import annotations

import getpass
import os
import socket
from pathlib import Path
from typing import Any, TypedDict, cast

from fleet import assets
from fleet.errors import Failed
from fleet.remote import store


class ProcessRef(TypedDict):
    """One process's place in the layout."""

    id: str
    label: str  # the role alone, where that is enough
    role: str
    kind: str
    instance: int
    rank: int
    host: str
    address: str
    port: int | None
    devices: list[int]


class ProcessSpec(ProcessRef):
    """All that it takes to start a process again, stored with each attempt."""

    ports: list[int]
    hardware: str
    order: int  # of its role, in starting order
    retries: int
    gate: dict[str, Any]
    milestones: list[list[str]]
    place: dict[str, Any]
    checkouts: dict[str, str]  # by fork, for `status`; an attempt of an older release has none
    settings: dict[str, Any]  # the fingerprint: a change here, and only here, is a restart


class HostEntry(TypedDict):
    address: str
    ssh: dict[str, Any]


class DeploymentRecord(TypedDict):
    """A deployment as launched."""

    name: str
    owner: str
    serial: int  # of two records the higher is newer, whatever the clocks say
    time: float
    down: bool
    path: str | None
    inventory: str
    hosts: dict[str, HostEntry]
    processes: list[ProcessRef]
    front: str | None
    endpoint: str | None
    model: str | None
    verify: dict[str, Any] | None
    api_key_env: str | None


def instance_of(process: str) -> str:
    return process.rpartition(".")[0]


def role_of(process: str) -> str:
    return process.rsplit(".", 2)[0]


def whoami() -> str:
    if owner := os.environ.get("FLEET_OWNER"):
        return owner
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


def as_record(stored: dict[str, Any] | None) -> DeploymentRecord | None:
    return cast(DeploymentRecord, stored) if stored and DeploymentRecord.__required_keys__ <= stored.keys() else None


def _bookmark_path(key: str) -> Path:
    return assets.home() / "deployments" / f"{key}.json"


def read_bookmark(key: str) -> DeploymentRecord | None:
    try:
        return as_record(store.read_record(str(_bookmark_path(key))))
    except RuntimeError as error:
        raise Failed(str(error)) from None


def bookmarks() -> dict[str, DeploymentRecord]:
    """The deployments launched from this controller, oldest first."""
    found = {path.stem: read_bookmark(path.stem) for path in _bookmark_path("").parent.glob("*.json")}
    return dict(sorted(((key, record) for key, record in found.items() if record), key=lambda pair: pair[1]["time"]))


def damaged_bookmarks() -> list[Path]:
    return [path for path in _bookmark_path("").parent.glob("*.json") if not read_bookmark(path.stem)]


def drop_if_damaged(key: str) -> None:
    if not read_bookmark(key):
        _bookmark_path(key).unlink(missing_ok=True)


def write_bookmark(key: str, record: DeploymentRecord) -> None:
    path = _bookmark_path(key)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        store.write_record(str(path), dict(record))
    except OSError as error:
        raise Failed(f"{path}: {error.strerror}", fix="Point FLEET_HOME at a folder that you can write.") from None
