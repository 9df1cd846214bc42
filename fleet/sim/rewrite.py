"""The one rewrite behind `--sim`: the same wiring on loopback, without any of the user's code. Pure."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from fleet.inventory import Host, Inventory, Nic, Raw, Role, Ssh
from fleet.plan.model import Process
from fleet.sim import standins

_M = TypeVar("_M", bound=BaseModel)

# Keys that run the user's code, change a host, or name what only the real hosts have.
SKIPPED = (
    *("image", "container", "install", "pip", "tuning", "hooks", "templates", "source", "python", "workdir"),
    *("revision", "exclude"),  # they go only with model.source
)
# Variables that load code, or that lead out of a host's folder.
LOADERS = re.compile(
    r"(LD|BASH|OPENSSL|GCONV)_\w+|PYTHON(?!HASHSEED|UNBUFFERED)\w+|FLEET_(?!SIM_)\w+"
    r"|PATH|LOCPATH|ENV|SHELLOPTS|BASHOPTS|PS4|HOME|TMPDIR"
)
# Keys whose values are free text, in which users write addresses.
FREE_TEXT = ("args", "env", "files", "command", "entrypoint", "vars", "options", "extra", "master", "config", "body")


def rewrite(
    inventory: Inventory,
    processes: Sequence[Process],
    ssh: Ssh,
    addresses: Mapping[str, str],
    environ: Mapping[str, str],
) -> tuple[Inventory, list[str]]:
    """The simulated inventory, and a note on each thing that it leaves out."""
    rewriter = _Rewriter(addresses)
    simulated = rewriter.section(inventory, "")
    if inventory.api_key_env and not environ.get(inventory.api_key_env):
        simulated = rewriter.without(simulated, "api_key_env", "", f"{inventory.api_key_env} is not set")
    if simulated.verify and simulated.verify.expect is not None:
        verify = rewriter.without(simulated.verify, "expect", "verify.", "no model writes the answer")
        simulated = simulated.model_copy(update={"verify": verify})
    listening = {process.role for process in processes if process.port}
    roles = {name: rewriter.role(name, role, name in listening) for name, role in simulated.roles.items()}
    hosts = {name: _moved(name, host, addresses[host.address]) for name, host in simulated.hosts.items()}
    changes = {"hosts": hosts, "roles": roles, "ssh": ssh, "nic": Nic(hccl="lo", gloo="lo")}
    return simulated.model_copy(update=changes), rewriter.notes


def _moved(name: str, host: Host, address: str) -> Host:
    return host.model_copy(update={"address": address, "ssh": Ssh(user=name), "nic": None})


class _Rewriter:
    def __init__(self, addresses: Mapping[str, str]) -> None:
        self.notes: list[str] = []
        self.addresses = {address.lower(): simulated for address, simulated in addresses.items()}
        names = [re.escape(address) for address in addresses if ":" not in address] or ["(?!)"]
        ipv6 = [re.escape(address) for address in addresses if ":" in address] or ["(?!)"]
        self.pattern = re.compile(
            r"\{\{.*?\}\}"  # a reference is left alone
            rf"|(?:(?<=//)|(?<![\w./-]))(?:{'|'.join(names)})(?![\w-]|\.\w)"
            rf"|\[(?:{'|'.join(ipv6)})\]|(?<![\w:])(?:{'|'.join(ipv6)})(?![\w:])",
            re.IGNORECASE,
        )

    def section(self, section: _M, path: str) -> _M:
        """Rewrite a section and all below it. `path` is its place in the inventory, for the notes."""
        for key in sorted(section.model_fields_set):
            value = getattr(section, key)
            if key in SKIPPED and value is not None:
                section = self.without(section, key, path)
                continue
            if key == "args" and value.get("host") in ("localhost", "127.0.0.1", "::1"):
                value = {**value, "host": "{{ host.address }}"}  # the machine's own loopback is no host's
            if key in FREE_TEXT:
                value = self._readdressed(self._env(value, path) if key == "env" else value)
            elif isinstance(value, BaseModel):
                value = self.section(value, f"{path}{key}.")
            elif key in ("hosts", "roles", "per_host") and isinstance(value, dict):
                value = {name: self.section(each, f"{path}{key}.{name}.") for name, each in value.items()}
            section = section.model_copy(update={key: value})
        if entrypoint := getattr(section, "entrypoint", None):
            known = _standin_for(entrypoint)
            section = section.model_copy(update={"entrypoint": known})
            section = section if known else self.without(section, "entrypoint", path)
        return section

    def without(self, section: _M, key: str, path: str, why: str = "") -> _M:
        reason = f" ({why})" if why else ""
        self.notes.append(f"simulated: skipped {path}{key}{reason}")
        bare = section.model_copy(update={key: type(section).model_fields[key].default})
        bare.model_fields_set.discard(key)
        return bare

    def _env(self, env: Mapping[str, str | None], path: str) -> dict[str, str | None]:
        if loaders := list(filter(LOADERS.fullmatch, env)):
            self.notes.append(f"simulated: skipped {', '.join(loaders)} in {path}env")
        kept = {name: value for name, value in env.items() if name not in loaders}
        return {name: "lo" if value and name.endswith("_SOCKET_IFNAME") else value for name, value in kept.items()}

    def role(self, name: str, role: Role, has_port: bool) -> Role:
        path = f"roles.{name}."
        changes: dict[str, Any] = {}
        if role.ready.log:
            self.notes.append(f"simulated: {path}ready.log waits for the stand-in's own line")
            changes["ready"] = role.ready.model_copy(update={"log": standins.READY})
        if role.command:
            changes["command"] = _standin_for(role.command)
        if role.command and not changes["command"]:
            self.notes.append(f"simulated: a stub runs in place of {path}command")
            ports = ["{{ " + path + "port }}"] if has_port else []
            ports += [str(role.ready.tcp)] if role.ready.tcp not in (None, role.port) else []
            changes["command"] = ("fleet-stub", "--ports", *ports, "--", *role.command)
        return role.model_copy(update=changes)

    def _readdressed(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._readdressed(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._readdressed, value))
        if not isinstance(value, str):
            return value
        text = self.pattern.sub(lambda found: self.addresses.get(found[0].strip("[]").lower(), found[0]), value)
        return Raw(text) if isinstance(value, Raw) else text


def _standin_for(words: Sequence[str]) -> tuple[str, ...] | None:
    """The same command on the stand-in of its program, if there is one."""
    program, first, second = posixpath.basename(words[0]), *[*words[1:], "", ""][:2]
    if program in standins.PROGRAMS:
        return (program, *words[1:])
    if not re.fullmatch(r"python[\d.]*", program):
        return None
    if first == "-m" and second in standins.MODULES:
        return ("python3", *words[1:])
    scripts = {posixpath.basename(script): entry for script, entry in standins.SCRIPTS.items()}
    entry = scripts.get(posixpath.basename(first))
    return ("python3", "-m", "fleet_standins", entry, *words[2:]) if entry else None
