"""What fleet stores about a deployment. The hosts hold the truth; the controller's local record only finds them."""

from __future__ import annotations

import getpass
import os
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import cast

from fleet import assets
from fleet.errors import Failed
from fleet.remote import store
from fleet.remote.types import DeploymentRecord, ProcessRef

WEIGHTS = "the weights"  # a key of a process's identity, beside "image" and the names of the forks


def instance_of(process: str) -> str:
    return process.rpartition(".")[0]


def role_of(process: str) -> str:
    return process.rsplit(".", 2)[0]


def select(processes: Iterable[ProcessRef], target: str) -> list[ProcessRef]:
    """The processes of a role, of an instance (ROLE.N), or the one named ROLE.N.RANK."""
    return [process for process in processes if target in (process["role"], instance_of(process["id"]), process["id"])]


def has_gateway(record: DeploymentRecord) -> bool:
    return any(process["kind"] == "gateway" for process in record["processes"])


def whoami() -> str:
    if owner := os.environ.get("FLEET_OWNER"):
        return owner
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


def as_record(stored: Mapping[str, object] | None) -> DeploymentRecord | None:
    """None if it lacks a key, as a damaged record may."""
    return cast(DeploymentRecord, stored) if stored and DeploymentRecord.__required_keys__ <= stored.keys() else None


def _local_path(key: str) -> Path:
    return assets.home() / "deployments" / f"{key}.json"


def read_local(key: str) -> DeploymentRecord | None:
    try:
        return as_record(store.read_record(str(_local_path(key))))
    except RuntimeError as error:
        raise Failed(str(error)) from None


def local_records() -> dict[str, DeploymentRecord]:
    """The deployments launched from this controller, oldest first."""
    found = {path.stem: read_local(path.stem) for path in _local_path("").parent.glob("*.json")}
    return dict(sorted(((key, record) for key, record in found.items() if record), key=lambda pair: pair[1]["time"]))


def damaged_local_records() -> list[Path]:
    return [path for path in _local_path("").parent.glob("*.json") if not read_local(path.stem)]


def drop_if_damaged(key: str) -> None:
    if not read_local(key):
        _local_path(key).unlink(missing_ok=True)


def write_local(key: str, record: DeploymentRecord) -> None:
    path = _local_path(key)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        store.write_record(str(path), dict(record))
    except OSError as error:
        raise Failed(f"{path}: {error.strerror}", fix="Point FLEET_HOME at a folder that you can write.") from None
