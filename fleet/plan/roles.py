"""Each role with its layers put together: top level, host, role, per_host."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fleet.errors import BadInput, suggest
from fleet.inventory import Container, Image, Inventory, KvPool, Model, PerHost, Role, RoleKv
from fleet.inventory.document import KeyPath
from fleet.inventory.schema import KINDS, SAME_AS, overlay
from fleet.inventory.values import merged
from fleet.plan.flags import fold, opposite
from fleet.plan.hardware import HARDWARE, Hardware
from fleet.plan.model import Kind

POOL = "pool"
_ORDER = ("helper", *KINDS)


@dataclass(frozen=True)
class RoleView:
    inventory: Inventory
    name: str
    own: Role
    kind: Kind
    program: str  # vllm, sglang, proxy, pool or command
    hosts: tuple[str, ...]

    @property
    def is_engine(self) -> bool:
        return self.program == self.inventory.engine

    def error(self, problem: str, fix: str, *keys: str, evidence: str = "") -> BadInput:
        path: KeyPath = ("kv", "pool") if self.program == "pool" else ("roles", self.name, *keys)
        if self.name not in self.inventory.roles and self.hosts and self.program != "pool":
            path, problem = ("hosts", self.hosts[0], "roles"), f"{self.name}: {problem}"
        return self.inventory.error(path, problem, fix=fix, evidence=evidence)

    def layers(self, key: str, host: str) -> Iterator[tuple[KeyPath, Any]]:
        """What each layer says for a key, weakest first."""
        here = ("roles", self.name)
        sections: list[tuple[KeyPath, Any]] = [
            ((), self.inventory if self.is_engine or key not in ("args", "env", "entrypoint") else None),
            (("hosts", host), self.inventory.hosts[host]),
            (here, self.own),
            ((*here, "per_host", host), self.per_host(host)),
        ]
        for path, section in sections:
            if section is not None and key in section.model_fields_set and getattr(section, key) is not None:
                yield (*path, key), getattr(section, key)

    def setting(self, key: str, host: str) -> Any:
        return next((value for _, value in reversed(list(self.layers(key, host)))), None)

    def path_of(self, key: str, name: str, host: str) -> KeyPath:
        """Where one flag or variable was last written."""
        written = [(*path, name) for path, values in self.layers(key, host) if name in values]
        return written[-1] if written else ("roles", self.name)

    def per_host(self, host: str) -> PerHost:
        return self.own.per_host.get(host, _NOTHING)

    def args(self, host: str) -> dict[str, Any]:
        return self._args[host]

    @cached_property
    def _args(self) -> dict[str, dict[str, Any]]:
        return {host: self._merge_args(host) for host in self.hosts}

    def _merge_args(self, host: str) -> dict[str, Any]:
        args: dict[str, Any] = {}
        for _, layer in self.layers("args", host):
            kept = {flag: value for flag, value in args.items() if opposite(flag) not in layer}
            args = merged(kept, fold(layer, "kv-transfer-config"))
        return args

    def env(self, host: str) -> dict[str, str | None]:
        env: dict[str, str | None] = {}
        for _, layer in self.layers("env", host):
            for name, value in layer.items():
                if "$" in (value or ""):
                    env.pop(name, None)  # it may use any variable set so far, so it goes last
                env[name] = value
        return env

    def number(self, flag: str, host: str, limit: int = 65535) -> int | None:
        value = self.args(host).get(flag)
        if value is None:
            return None
        if not re.fullmatch(r"[0-9]{1,5}", str(value)) or not 1 <= int(value) <= limit:
            problem = f"must be a whole number from 1 to {limit}, not '{value!s:.80}'"
            raise self.inventory.error(self.path_of("args", flag, host), problem, fix="The layout depends on it.")
        return int(value)

    def stated(self, key: str, host: str) -> int | None:
        """tp, dp, pp or port, whether it was written as our key or as the engine's flag."""
        said = [(self.path_of("args", flag, host), self.number(flag, host)) for flag in SAME_AS[key]]
        said.append((("roles", self.name, key), getattr(self.own, key)))
        said.append((("roles", self.name, "per_host", host, key), getattr(self.per_host(host), key, None)))
        ranked = sorted((("roles" in path) + ("per_host" in path), value, path) for path, value in said if value)
        if len(ranked) > 1 and ranked[-1][0] == ranked[-2][0] and ranked[-1][1] != ranked[-2][1]:
            problem = f"says {ranked[-1][1]}, but {'.'.join(map(str, ranked[-2][2]))} says {ranked[-2][1]}"
            raise self.inventory.error(ranked[-1][2], problem, fix="Keep one of them.")
        return ranked[-1][1] if ranked else None

    def address(self, host: str) -> str:
        return self.inventory.hosts[host].address

    def hardware(self, host: str) -> Hardware:
        name = self.inventory.hosts[host].hardware or self.inventory.hardware
        if name is None and self.is_engine:
            raise self.inventory.error(("hardware",), f"is missing, for {host}", fix=suggest("", HARDWARE))
        return HARDWARE[name or "cpu"]

    def _over_top(self, key: str, identity: str = "", tied: tuple[str, ...] = ()) -> Any:
        """A role's section over the top level's. Naming another image or model drops where the first came from."""
        top, own = getattr(self.inventory, key), getattr(self.own, key)
        if key not in self.own.model_fields_set:
            return top
        if top is None or own is None:
            return own
        if identity and getattr(top, identity) and getattr(own, identity) not in (None, getattr(top, identity)):
            top = top.model_copy(update={name: type(top).model_fields[name].default for name in tied})
        return overlay(top, own)

    @cached_property
    def image(self) -> Image | None:
        image: Image | None = self._over_top("image", "name", ("build", "archive"))
        if image and not image.name:
            path = ("roles", self.name, "image") if self.own.image else ("image",)
            raise self.inventory.error(path, "has no name", fix="Add name: REPOSITORY:TAG.")
        return image

    @cached_property
    def container(self) -> Container | None:
        container: Container | None = self._over_top("container")
        return container

    @cached_property
    def model(self) -> Model | None:
        model: Model | None = self._over_top("model", "path", ("source", "revision", "exclude"))
        if not self.is_engine:
            return model if self.program == "command" and model and model.path else None
        args = self.args(self.hosts[0])
        flagged = next((flag for flag in ("model", "model-path") if args.get(flag)), None)
        if flagged and (not (self.own.model and self.own.model.path) or flagged in self.own.args):
            model = overlay(model or Model(), Model.model_construct(path=str(args[flagged])))
        if not (model and model.path):
            raise self.inventory.error(
                ("model",), f"has no path, for {self.name}", fix="Add model: {path: /weights/NAME}"
            )
        return model

    @cached_property
    def kv(self) -> RoleKv:
        top, own = self.inventory.kv, self.own.kv
        pool: KvPool | None = own.pool if "pool" in own.model_fields_set else top.pool
        return RoleKv.model_construct(
            connector=own.connector or top.connector,
            options=merged(top.options, own.options),
            extra=merged(top.extra, own.extra),
            pool=overlay(top.pool, own.pool) if top.pool and own.pool else pool,
            port=own.port,
        )

    @property
    def pool(self) -> KvPool | None:
        return self.kv.pool if self.is_engine and self.kind != "encode" else None

    @property
    def bridged(self) -> bool:
        """A container that publishes ports has a network of its own, without the host's address or NICs."""
        return bool(self.image and self.container and self.container.ports and not self.container.existing)

    @property
    def published(self) -> dict[int, int]:
        """The host's port for each of the container's."""
        specs = self.container.ports if self.container and self.bridged else ()
        pairs = (re.search(r"(?:^|:)([0-9]{1,5}):([0-9]{1,5})(?:/tcp)?$", spec) for spec in specs)
        return {int(pair[2]): int(pair[1]) for pair in pairs if pair}


_NOTHING = PerHost()


def roles_of(inventory: Inventory) -> list[RoleView]:
    """The roles in starting order, with the pool's master if there is a pool."""
    if not inventory.role_names:
        raise inventory.error(("roles",), "there is nothing to run", fix="Give a host a role: roles: [serve]")
    roles = sorted((_view(inventory, name) for name in inventory.role_names), key=lambda role: _ORDER.index(role.kind))
    users = [(role, role.pool) for role in roles if role.pool]
    if not users:
        return roles
    first, pool = users[0]
    host = pool.host or first.hosts[0]
    master = RoleView(inventory, POOL, Role(kv=RoleKv(pool=pool)), "helper", "pool", (host,))
    if POOL in inventory.role_names:
        raise master.error(f"its master runs as the role '{POOL}', and that name is taken", "Rename your role.")
    if host not in inventory.hosts:
        raise master.error(f"there is no host '{host}'", suggest(host, inventory.hosts))
    if any(other.backend != pool.backend for _, other in users):
        raise master.error("roles name different back ends", "A deployment has one pool.")
    return [master, *roles]


def _view(inventory: Inventory, name: str) -> RoleView:
    own, hosts = inventory.roles.get(name, Role()), tuple(inventory.hosts_in(name))
    kind: Kind = own.kind or next((kind for kind in KINDS if kind == name), "helper")
    program = "command" if own.command else "proxy" if kind == "proxy" else inventory.engine
    role = RoleView(inventory, name, own, kind, program, hosts)
    for host in hosts:
        if host not in inventory.hosts:
            raise role.error(f"there is no host '{host}'", suggest(host, inventory.hosts), "hosts")
    if name not in inventory.roles and kind == "helper":
        raise role.error("there is no such role", suggest(name, [*KINDS, *inventory.roles]))
    if kind == "helper" and not own.command:
        raise role.error("has neither a kind nor a command", f"Add kind, or name it after one. {suggest(name, KINDS)}")
    if not hosts:
        raise role.error("has no host", f"Add {name} to a host's roles, or give the role hosts: [NAME].")
    if len(set(hosts)) < len(hosts):
        raise role.error("names a host twice", "To run several on one host, set instances.", "hosts")
    for host in own.per_host:
        if host not in hosts:
            raise role.error(f"{host} is not one of this role's hosts", suggest(host, hosts), "per_host", host)
    return role
