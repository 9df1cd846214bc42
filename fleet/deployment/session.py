"""What every verb stands on: the connections, the controller's record, and the lock."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from fleet import records
from fleet.errors import BadInput, Failed, FleetError, Refused
from fleet.events import Listener, ignore
from fleet.inventory import Inventory, Ssh
from fleet.lifecycle.state import DeploymentState, entries_of
from fleet.records import DeploymentRecord, HostEntry
from fleet.ssh import Pool


class NothingUp(Failed):
    pass


class Session:
    def __init__(self, name: str, inventory: Inventory | None, path: Path | None, bookmark: str | None = None) -> None:
        self.name, self.bookmark = name, bookmark or name
        self.path = str(path.resolve()) if path else None
        self.loaded = inventory
        self.become_password: str | None = None
        self.pause: Callable[[], AbstractContextManager[object]] = nullcontext  # entered around a prompt
        self.listener: Listener = ignore  # hears which host is slow to answer
        self._pool: Pool | None = None

    def inventory(self, emit: Listener) -> Inventory:
        if self.loaded is None:
            raise BadInput(
                f"{self.name} was found by its record alone", fix="Load its inventory with fleet.load(path)."
            )
        return self.loaded

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def sites(self, hosts: dict[str, HostEntry], bookmark: DeploymentRecord | None) -> DeploymentState:
        """Connections last from verb to verb; those that died in between are made afresh."""
        if self._pool is None:
            self._pool = Pool({}, become_password=self.become_password)
        self._pool.pause = self.pause
        self._pool.patience.listener = self.listener
        self._pool.revive()
        for host, entry in hosts.items():
            self._pool.add(host, Ssh(**entry["ssh"]))
        self._pool.refuse_samples(hosts)
        return DeploymentState(self._pool, self.name, hosts, bookmark)

    def sites_to_launch(self, inventory: Inventory, hosts: list[str], claiming: bool = True) -> DeploymentState:
        entries = entries_of(inventory, hosts)
        sites = self.sites(entries, self._own_bookmark(entries))
        other = records.read_bookmark(self.bookmark)
        if claiming and other and not other["down"] and not sites.bookmark:
            raise Refused(
                f"another {self.name} is up, from {other['path']}, on {', '.join(other['hosts'])}",
                fix=f"Give this one its own --name, or first run `fleet down -i {self.name}`.",
            )
        return sites

    def sites_as_launched(self) -> DeploymentState:
        """The recorded hosts, however the inventory has changed since. Without a record, the inventory's."""
        entries = {}
        if inventory := self.loaded:
            with_roles = [
                host for host in inventory.hosts if any(host in inventory.hosts_in(r) for r in inventory.role_names)
            ]
            entries = entries_of(inventory, with_roles or inventory.hosts)
        bookmark = self._own_bookmark(entries)
        if not (bookmark or entries):
            raise NothingUp(f"{self.name} is not up")
        sites = self.sites(dict(bookmark["hosts"]) if bookmark else entries, bookmark)
        # Where the recorded way to log in no longer works, the inventory may hold a newer one.
        newer = {
            host: new
            for host, old in sites.hosts.items()
            if (new := entries.get(host, old)) != old and new["address"] == old["address"]
        }
        for host, result in sites.pool.each(newer, sites.pool.link).items():
            if isinstance(result, FleetError):
                sites.hosts[host] = newer[host]
                sites.pool.add(host, Ssh(**newer[host]["ssh"]))
        return sites

    def all_sites(self) -> DeploymentState:
        """Every host of the inventory, with a role or without."""
        return self.sites(entries_of(self.loaded, self.loaded.hosts), None) if self.loaded else self.sites_as_launched()

    def _own_bookmark(self, entries: dict[str, HostEntry]) -> DeploymentRecord | None:
        """Two files can share a name. The record is this one's if it came from this file or has a host in common."""
        bookmark = records.read_bookmark(self.bookmark)
        if bookmark is None or not entries or (self.path and bookmark["path"] == self.path):
            return bookmark
        addresses = {entry["address"] for entry in entries.values()}
        return bookmark if any(entry["address"] in addresses for entry in bookmark["hosts"].values()) else None

    def look(self) -> tuple[DeploymentState, DeploymentRecord]:
        sites = self.sites_as_launched().survey()
        return sites, self.record_of(sites)

    def record_of(self, sites: DeploymentState) -> DeploymentRecord:
        record = sites.record
        if record is None:
            raise next(iter(sites.errors.values()), NothingUp(f"{self.name} is not up on {', '.join(sites.hosts)}"))
        if record["down"] and not sites.errors:
            self.mark_down(sites)
        return record

    def mark_down(self, sites: DeploymentState) -> None:
        if sites.bookmark and not sites.bookmark["down"]:
            records.write_bookmark(self.bookmark, {**sites.bookmark, "down": True})
        records.drop_if_damaged(self.bookmark)

    @contextmanager
    def changing(self, sites: DeploymentState, longest: float | None = None) -> Iterator[None]:
        """Frees the locks afterwards. An interrupt closes the connections, which also ends the work in flight.

        With `longest`, even a user's own command is given up after that many seconds of quiet.
        """
        sites.pool.patience.longest = longest
        try:
            yield
        except Exception:
            _release(sites)
            raise
        except BaseException:
            self.close()
            raise
        _release(sites)


def _release(sites: DeploymentState) -> None:
    sites.pool.patience.longest = None
    sites.pool.end_stuck_helpers()
    sites.unlock()


def api_key(variable: str | None, needed: bool = True) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and needed and not (key and key.isascii() and key.isprintable()):
        problem = "holds more than one line of ASCII" if key else "is not set"
        raise BadInput(f"api_key_env names {variable}, which {problem}", fix=f"Run `export {variable}=...` first.")
    return key


def secrets_of(sites: DeploymentState, record: DeploymentRecord) -> list[str]:
    return [api_key(record["api_key_env"], needed=False), *sites.pool.secrets]
