"""Get a Deployment: from an inventory, or from the records of one that was launched."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from fleet import records
from fleet.deployment.deployment import Deployment
from fleet.deployment.exec import ExecTarget, in_deployment, on_hosts
from fleet.deployment.session import NothingUp, Session, secrets_of
from fleet.errors import BadInput, Failed, FleetError, suggest
from fleet.events import Listener, ignore
from fleet.inventory import Inventory, inventory_from_data, load_inventory
from fleet.inventory.schema import KINDS
from fleet.lifecycle.state import DeploymentState
from fleet.ssh import Pool

if TYPE_CHECKING:
    from fleet.playbook.hosts import Hosts

_SIM = "@sim"  # ends the controller's name for a simulated deployment, so that it never meets the real one


def load(path: str | Path, *, set: Iterable[str] = (), name: str | None = None, sim: bool = False) -> Deployment:
    """The deployment that an inventory describes. `set` holds KEY=VALUE overrides. No host is touched yet."""
    return Deployment(load_session(path, [set] if isinstance(set, str) else list(set), name, sim))


def load_session(path: str | Path, overrides: list[str], name: str | None, sim: bool) -> Session:
    inventory = load_inventory(Path(path), overrides + [f"name={json.dumps(name)}"] * bool(name))
    return (_Simulated if sim else Session)(inventory.name, inventory, Path(path))


def find(which: str | Path | None = None, *, name: str | None = None) -> Deployment:
    """A launched deployment, by its name, its inventory, or its hosts ("a,b"). With one up, by nothing at all."""
    return Deployment(find_session(None if which is None else str(which), name))


def nothing_is_up(name: str | None) -> bool:
    """By this controller's records. One that is damaged, or a name that is mistyped, is never taken for nothing."""
    marks = records.bookmarks()
    up = [key for key, record in marks.items() if not record["down"]]
    named = [key for key, record in marks.items() if name in (None, key, record["name"])]
    if up and not named:
        raise BadInput(f"no deployment of yours is named '{name}'", fix=suggest(str(name), up))
    if set(up) & set(named):
        return False
    for path in records.damaged_bookmarks():
        raise Failed(f"{path} is damaged", fix="Name the inventory with -i: the hosts have their own records.")
    return True


def find_session(which: str | None, name: str | None = None) -> Session:
    marks = {key: record for key, record in records.bookmarks().items() if name in (None, key, record["name"])}
    if which is None:
        if nothing_is_up(name) and not marks:
            raise NothingUp(f"{name or 'nothing'} is {'not ' * bool(name)}up", fix="Start with `fleet up INVENTORY`.")
        return _one_of(marks)
    if which in marks and not marks[which]["down"]:
        return recorded_session(which)
    path = str(Path(which).resolve())
    found = {key: record for key, record in marks.items() if which in (key, record["name"]) or path == record["path"]}
    ended = all(record["down"] and not key.endswith(_SIM) for key, record in found.items())
    if found and not (ended and Path(which).is_file()):  # once ours has ended, the file's hosts may run a colleague's
        session = _one_of(found)
        if Path(which).is_file() and not isinstance(session, _Simulated):
            with suppress(BadInput):  # it may have been edited into anything since
                return hosts_session(which, session.name)
        return session
    if not Path(which).exists() and "," not in which and not which.endswith((".yaml", ".yml")):
        known = suggest(which, marks)
        raise BadInput(
            f"'{which}' is neither a file nor a deployment of yours", fix=known or f"For a host, write {which},"
        )
    return _on_hosts(which, name, found)


def _one_of(marks: dict[str, records.DeploymentRecord]) -> Session:
    """The one that is up, or else the last that was, whose logs are still there."""
    up = [key for key, record in marks.items() if not record["down"]]
    if len(up) > 1:
        listed = "\n".join(f"{key} on {', '.join(marks[key]['hosts'])}" for key in up)
        raise BadInput("several deployments are up", evidence=listed, fix=f"Choose one, as in -i {up[0]}.")
    return recorded_session(up[0] if up else list(marks)[-1])


def recorded_session(key: str) -> Session:
    return _Simulated(key.removesuffix(_SIM), None, None) if key.endswith(_SIM) else Session(key, None, None)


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


def _on_hosts(which: str, name: str | None, ended: dict[str, records.DeploymentRecord]) -> Session:
    session = hosts_session(which, name)
    assert session.loaded
    if name or session.loaded.role_names:
        return session if not ended or session.name in ended else _one_of(ended)
    try:  # hosts alone: ask them what they run
        sites = session.sites_as_launched()
        stored = sites.pool.each(sites.hosts, lambda host: sites.pool.link(host).call("lifecycle.control.deployments"))
    finally:
        session.close()
    found = [record for answer in stored.values() if not isinstance(answer, FleetError) for record in answer]
    up = {record["name"]: record["owner"] for record in found if not record["down"]}
    if session.name in up or not found:
        return session
    if len(up) > 1:
        listed = "\n".join(f"{name} of {owner}" for name, owner in up.items())
        raise BadInput("several deployments are up on these hosts", evidence=listed, fix="Choose one with --name.")
    return hosts_session(which, next(iter(up), max(found, key=lambda record: record["time"])["name"]))


def sessions_with_hosts(which: str | None) -> list[Session]:
    """For the hosts that `which` names, or else for those of every deployment that is up."""
    marks = records.bookmarks()
    if which is None:
        return [recorded_session(key) for key, record in marks.items() if not record["down"]]
    if (Path(which).is_file() or "," in which) and not _is_simulated(which):
        return [hosts_session(which)]
    return [find_session(which)]


def _is_simulated(which: str) -> bool:
    path = str(Path(which).resolve())
    up = [key for key, record in records.bookmarks().items() if record["path"] == path and not record["down"]]
    return bool(up) and all(key.endswith(_SIM) for key in up)


@contextmanager
def exec_targets(
    target: str, which: str | None, name: str | None, become: bool = False
) -> Iterator[tuple[Pool, dict[str, ExecTarget], Callable[[], list[str]]]]:
    """Where `exec` and `shell` run, by host: in a role's environment, or on the hosts that a pattern matches."""
    from fleet.playbook.hosts import hosts_of, read_hosts
    from fleet.playbook.local import Sandbox

    hosts = read_hosts(which) if which and Path(which).is_file() and not _is_simulated(which) else None
    if which and "," in which and not hosts:
        hosts = hosts_of(hosts_session(which).inventory(ignore))
    if hosts and not _names_a_role(target, hosts):
        with Pool(hosts.ssh) as pool:
            yield pool, on_hosts(pool, hosts.match(target, strict=True), become), lambda: list(pool.secrets)
        return
    with closing(find_session(which, name)) as session:
        sites, record = session.look()
        if isinstance(sites.pool, Sandbox):
            sites.pool = sites.pool.sandboxed()
        yield sites.pool, in_deployment(sites, record, target, become), lambda: secrets_of(sites, record)


def _names_a_role(target: str, hosts: Hosts) -> bool:
    role, inventory = target.split(".")[0], hosts.inventory
    if inventory and not inventory.role_names:  # hosts alone: it may be a role of what runs there
        return not hosts.match(target)
    return inventory is not None and role in hosts.groups and role in (*inventory.roles, *KINDS)


class _Simulated(Session):
    """The same verbs on the rewritten inventory, with the simulator's SSH server started on demand."""

    def __init__(self, name: str, inventory: Inventory | None, path: Path | None) -> None:
        super().__init__(name, None, path, name + _SIM)
        self._written = inventory

    def inventory(self, emit: Listener) -> Inventory:
        from fleet import sim

        return sim.simulate(self._written, emit) if self._written else super().inventory(emit)

    def sites(self, hosts: dict[str, records.HostEntry], bookmark: records.DeploymentRecord | None) -> DeploymentState:
        from fleet import sim

        sim.wake(self.name)
        self._pool = self._pool or sim.SimulatedPool(self.name)
        return super().sites(hosts, bookmark)

    def close(self) -> None:
        from fleet import sim

        super().close()
        record = records.read_bookmark(self.bookmark)
        if record is None or record["down"]:
            sim.retire(self.name)
