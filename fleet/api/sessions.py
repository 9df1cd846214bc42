"""The rules for -i: which deployment or hosts a name, a file or a list of hosts stands for."""

from __future__ import annotations

from contextlib import closing, suppress
from pathlib import Path

from fleet import records
from fleet.api.simulated import SUFFIX, SimulatedSession
from fleet.deployment.session import Session
from fleet.errors import BadInput, Failed, FleetError, NothingUp, suggest
from fleet.events import Listener
from fleet.inventory import inventory_from_data, load_inventory
from fleet.remote.lifecycle import report
from fleet.remote.types import DeploymentRecord

LocalRecords = dict[str, DeploymentRecord]


def find_session(which: str | None, name: str | None, emit: Listener, include_down: bool = True) -> Session:
    local = {key: record for key, record in records.local_records().items() if name in (None, key, record["name"])}
    if which is None:
        if _nothing_is_up(local, name) and not (local and include_down):
            raise NothingUp(f"{name} is not up" if name else "nothing is up", fix="Start with `fleet up INVENTORY`.")
        return _one_of(local)
    if which in local and not local[which]["down"]:
        return _recorded_session(which)
    path = str(Path(which).resolve())
    found = {key: record for key, record in local.items() if which in (key, record["name"]) or path == record["path"]}
    if not Path(which).is_file():
        return _one_of(found) if found else _on_hosts(which, name, local, emit)
    if all(record["down"] and not key.endswith(SUFFIX) for key, record in found.items()):
        # Nothing of ours runs from this file. A colleague may have launched it on the same hosts, so ask them.
        return _on_hosts(which, name, local, emit, ended=found)
    session = _one_of(found)
    if not isinstance(session, SimulatedSession):
        with suppress(BadInput):  # the file may hold a newer login, but it may also have been broken since
            return hosts_session(which, session.name)
    return session


def hosts_session(which: str, name: str | None = None) -> Session:
    """The hosts of an inventory, or of a list such as root@10.0.0.1,10.0.0.2."""
    if Path(which).exists() or "," not in which:
        inventory = load_inventory(Path(which))
        return Session(name or inventory.name, inventory, Path(which))
    logins = [word.strip().rpartition("@") for word in which.split(",") if word.strip()]
    hosts = {
        address.replace(":", "-"): {"address": address, "ssh": {"user": user} if user else {}}
        for user, _, address in logins
    }
    return Session(name or "hosts", inventory_from_data({"hosts": hosts}, "hosts"), None)


def sessions_with_hosts(which: str | None, emit: Listener) -> list[Session]:
    """For the hosts that `which` names, or else for those of every deployment that is up."""
    if which is None:
        return [_recorded_session(key) for key, record in records.local_records().items() if not record["down"]]
    if (Path(which).is_file() or "," in which) and not is_simulated(which):
        return [hosts_session(which)]
    return [find_session(which, None, emit)]


def is_simulated(which: str) -> bool:
    """Whether this file is up, and only in a simulation."""
    path = str(Path(which).resolve())
    up = [key for key, record in records.local_records().items() if record["path"] == path and not record["down"]]
    return bool(up) and all(key.endswith(SUFFIX) for key in up)


def _nothing_is_up(named: LocalRecords, name: str | None) -> bool:
    """A damaged record or a mistyped name is an error, and is never taken for nothing."""
    up = [key for key, record in records.local_records().items() if not record["down"]]
    if up and not named:
        raise BadInput(f"no deployment of yours is named '{name}'", fix=suggest(str(name), up))
    if set(up) & set(named):
        return False
    if damaged := records.damaged_local_records():
        raise Failed(f"{damaged[0]} is damaged", fix="Name the inventory with -i: the hosts have their own records.")
    return True


def _one_of(local: LocalRecords) -> Session:
    """The one that is up, or else the last that was, whose logs are still there."""
    up = [key for key, record in local.items() if not record["down"]]
    if len(up) > 1:
        listed = "\n".join(f"{key} on {', '.join(local[key]['hosts'])}" for key in up)
        raise BadInput("several deployments are up", evidence=listed, fix=f"Choose one, as in -i {up[0]}.")
    return _recorded_session(up[0] if up else list(local)[-1])


def _recorded_session(key: str) -> Session:
    if key.endswith(SUFFIX):
        return SimulatedSession(key.removesuffix(SUFFIX), None, None)
    return Session(key, None, None)


def _on_hosts(
    which: str, name: str | None, local: LocalRecords, emit: Listener, ended: LocalRecords | None = None
) -> Session:
    """`ended` are our own earlier deployments from this file."""
    if not Path(which).exists() and "," not in which and not which.endswith((".yaml", ".yml")):
        fix = suggest(which, local) or f"For a host, write {which},"
        raise BadInput(f"'{which}' is neither a file nor a deployment of yours", fix=fix)
    session = hosts_session(which, name)
    assert session.loaded
    if name or session.loaded.role_names:
        return session if not ended or session.name in ended else _one_of(ended)
    found = _stored_deployments(session, emit)
    up = {record["name"]: record["owner"] for record in found if not record["down"]}
    if session.name in up or not found:
        return session
    if len(up) > 1:
        listed = "\n".join(f"{name} of {owner}" for name, owner in up.items())
        raise BadInput("several deployments are up on these hosts", evidence=listed, fix="Choose one with --name.")
    latest = max(found, key=lambda record: record["time"])
    return hosts_session(which, next(iter(up), latest["name"]))


def _stored_deployments(session: Session, emit: Listener) -> list[DeploymentRecord]:
    """Of every name, on the hosts that answer."""
    session.listener = emit
    with closing(session):
        hosts = session.hosts_as_launched()
        stored = hosts.pool.each(hosts.entries, lambda host: hosts.pool.link(host).call(report.deployments))
    return [record for answer in stored.values() if not isinstance(answer, FleetError) for record in answer]
