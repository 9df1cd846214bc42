"""The hosts that plays run on, from either kind of inventory, and the patterns that choose among them."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fleet.errors import BadInput, Failed, suggest
from fleet.inventory import Inventory, Ssh, load_inventory
from fleet.inventory.ansible import SSH_VARIABLES, is_ansible, read_ansible
from fleet.inventory.ansible_yaml import typed


@dataclass(frozen=True)
class Hosts:
    variables: Mapping[str, Mapping[str, Any]]
    groups: Mapping[str, list[str]]
    ssh: Mapping[str, Ssh]  # lacks the hosts that are the controller itself
    inventory: Inventory | None = None
    file: Path | None = None

    def match(self, pattern: str, strict: bool = False) -> list[str]:
        """Ansible's patterns: unions first, then `&` intersections, then `!` exclusions."""
        terms = [pattern] if pattern in self.variables else _terms(pattern)
        unions = [term for term in terms if term[0] not in "&!"]
        if terms and not unions:
            unions = ["all"]
        found = list(dict.fromkeys(name for term in unions for name in self._select(term, strict)))
        for term in terms:
            if term[0] in "&!":
                chosen = set(self._select(term[1:], strict))
                if term[0] == "&":
                    found = [name for name in found if name in chosen]
                else:
                    found = [name for name in found if name not in chosen]
        return found

    def address_of(self, host: str) -> str | None:
        """Where other hosts reach it. None for the controller."""
        if self.inventory and host in self.inventory.hosts:
            return self.inventory.hosts[host].address
        return self.ssh[host].host if host in self.ssh else None

    def identity(self, host: str) -> dict[str, str | list[str]]:
        return {
            "inventory_hostname": host,
            "inventory_hostname_short": host if host.replace(".", "").isdigit() else host.partition(".")[0],
            "group_names": self._memberships.get(host, []),
        }

    @cached_property
    def _memberships(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for group in sorted(self.groups.keys() - {"all"}):
            for host in self.groups[group]:
                found.setdefault(host, []).append(group)
        return found

    def _select(self, term: str, strict: bool) -> list[str]:
        if part := re.fullmatch(r"([^~].*)\[(?:(-?\d+)|(\d*)[:-](\d*))\]", term):
            names = self._select(part[1], strict)
            if part[2]:
                index = int(part[2])
                return [names[index]] if -len(names) <= index < len(names) else []
            return names[int(part[3] or 0) : int(part[4] or len(names)) + 1]
        try:
            test = re.compile(term[1:] if term.startswith("~") else fnmatch.translate(term)).match
        except re.error as error:
            raise BadInput(f"the host pattern '{term}' is wrong: {error}", fix="Correct the expression.") from None
        groups = list(filter(test, self.groups))
        names = [name for group in groups for name in self.groups[group]]
        if not groups or re.search(r"[~.?*\[]", term):
            names += filter(test, self.variables)
        if not names and term in ("localhost", "127.0.0.1"):
            return [term]
        if strict and not (names or groups):
            raise BadInput(f"no host or group matches '{term}'", fix=suggest(term, [*self.groups, *self.variables]))
        return list(dict.fromkeys(names))


def _terms(pattern: str) -> list[str]:
    words = pattern.split(",") if "," in pattern else re.findall(r"(?:\[[^\]]*\]|[^\s:])+", pattern)
    return [word.strip() for word in words if word.strip()]


def hosts_of(inventory: Inventory, only: Iterable[str] | None = None) -> Hosts:
    """The hosts of a fleet inventory. Each role becomes a group."""
    wanted = set(inventory.hosts if only is None else only)
    names = [name for name in inventory.hosts if name in wanted]
    roles = {role: [name for name in inventory.hosts_in(role) if name in wanted] for role in inventory.role_names}
    ungrouped = [name for name in names if not any(name in members for members in roles.values())]
    ssh = {name: inventory.ssh_of(name) for name in names}
    shared = {key: typed(value, inventory.where("vars", key)) for key, value in inventory.vars.items()}
    variables = {}
    for name in names:
        host = inventory.hosts[name]
        known = {"ansible_host": ssh[name].host, "ansible_user": ssh[name].user, "ansible_port": ssh[name].port}
        own = {key: typed(value, inventory.where("hosts", name, "vars", key)) for key, value in host.vars.items()}
        variables[name] = {"address": host.address, **{k: v for k, v in known.items() if v}, **shared, **own}
    return Hosts(variables, {**roles, "all": names, "ungrouped": ungrouped}, ssh, inventory)


def read_hosts(
    path: Path | str,
    overrides: Iterable[str] = (),
    *,
    extra_vars: Mapping[str, Any] | None = None,
    folders: Iterable[Path] = (),
) -> Hosts:
    """A fleet, Ansible INI or Ansible YAML inventory."""
    path, overrides = Path(path), list(overrides)
    if not is_ansible(path):
        return replace(hosts_of(load_inventory(path, overrides)), file=path.absolute())
    if overrides:
        raise BadInput(f"{path}: --set is for fleet inventories, and this is Ansible's", fix="Use -e NAME=VALUE.")
    variables, groups = read_ansible(path, folders)
    ssh = {}
    for name, own in variables.items():
        merged = {**own, **(extra_vars or {}), "inventory_hostname": name}
        if merged.get("ansible_connection") != "local":
            ssh[name] = _ssh(name, merged, path)
    return Hosts(variables, groups, ssh, file=path.absolute())


def _ssh(name: str, variables: dict[str, Any], path: Path) -> Ssh:
    from fleet.playbook.templating import Scope, render  # `exec` on a fleet inventory needs no Jinja

    try:
        given = {
            key: render(variables[word], Scope(variables)) for word, key in SSH_VARIABLES.items() if word in variables
        }
        if "key" in given:
            given["key"] = os.path.abspath(os.path.expanduser(str(given["key"])))
        return Ssh.model_validate({"host": name, **given})
    except Failed as error:
        raise BadInput(error.message, fix=error.fix) from None
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"{path}: {name}: '{first['input']}' is no SSH {first['loc'][0]}", fix="Correct it.") from None
