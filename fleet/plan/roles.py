"""Each role with its layers put together: top level, host, role, per_host."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from fleet.errors import BadInput, suggest
from fleet.inventory import Container, Image, Inventory, KvPool, Model, PerHost, Role, RoleKv
from fleet.inventory.document import KeyPath
from fleet.inventory.fields import Section
from fleet.inventory.schema import KINDS, SAME_AS, overlay
from fleet.inventory.values import merged
from fleet.plan.command_line import KV_CONFIG, long_name
from fleet.plan.flags import FlagNames, fold, opposite
from fleet.plan.hardware import HARDWARE, Hardware
from fleet.plan.model import Kind

POOL = "pool"
ProgramType = Literal["engine", "proxy", "pool", "command"]
_ORDER = ("helper", *KINDS)
_ONLY_FOR_ENGINES = ("args", "env", "entrypoint")  # other roles do not inherit these from the top level
# These spellings of a size reach the command line as they were written, so they are not merged. `stated` reads all.
_LONG_SIZE_FLAGS = {flag for flags in SAME_AS.values() for flag in flags if not flag.startswith("-")}


@dataclass(frozen=True)
class RoleView:
    inventory: Inventory
    name: str
    own: Role
    kind: Kind
    program: ProgramType
    hosts: tuple[str, ...]
    flags: FlagNames = field(default_factory=FlagNames)  # the engine's, if it runs the engine

    @property
    def is_engine(self) -> bool:
        return self.program == "engine"

    def error(self, problem: str, fix: str, *keys: str, evidence: str = "") -> BadInput:
        path: KeyPath = ("kv", "pool") if self.program == "pool" else ("roles", self.name, *keys)
        if self.name not in self.inventory.roles and self.hosts and self.program != "pool":
            path, problem = ("hosts", self.hosts[0], "roles"), f"{self.name}: {problem}"
        return self.inventory.error(path, problem, fix=fix, evidence=evidence)

    def layers(self, key: str, host: str) -> Iterator[tuple[KeyPath, Any]]:
        """What each layer says for a key, weakest first."""
        here = ("roles", self.name)
        inherits = self.is_engine or key not in _ONLY_FOR_ENGINES
        sections: list[tuple[KeyPath, Section | None]] = [
            ((), self.inventory if inherits else None),
            (("hosts", host), self.inventory.hosts[host]),
            (here, self.own),
            ((*here, "per_host", host), self.per_host(host)),
        ]
        for path, section in sections:
            if section is not None and key in section.model_fields_set and getattr(section, key) is not None:
                yield (*path, key), getattr(section, key)

    def setting(self, key: str, host: str) -> Any:
        return next((value for _, value in reversed(list(self.layers(key, host)))), None)

    def per_host(self, host: str) -> PerHost:
        return self.own.per_host.get(host, _NOTHING)

    def args(self, host: str) -> dict[str, object]:
        """The flags that the user wrote, by their long names."""
        return self._args[host]

    @cached_property
    def _args(self) -> dict[str, dict[str, object]]:
        return {host: self._merge_args(host) for host in self.hosts}

    def _merge_args(self, host: str) -> dict[str, object]:
        args: dict[str, object] = {}
        for _, written in self.layers("args", host):
            layer = self._by_long_name(written)
            kept = {flag: value for flag, value in args.items() if opposite(flag) not in layer}
            args = merged(kept, fold(layer, KV_CONFIG))
        return args

    def _by_long_name(self, written: Mapping[str, object]) -> dict[str, object]:
        """If one layer has two spellings of a flag, the later one is laid over the earlier one."""
        args: dict[str, object] = {}
        for flag, value in written.items():
            name = self._long_name(flag)
            args[name] = merged(args.get(name), value)
        return args

    def _long_name(self, flag: str) -> str:
        return flag if flag in _LONG_SIZE_FLAGS else long_name(flag, self.flags.aliases)

    def _writings(self, flag: str, host: str) -> list[tuple[KeyPath, object]]:
        """Each place where a flag was written, in any spelling, with its value there. The last one counts."""
        return [
            ((*path, written), value)
            for path, layer in self.layers("args", host)
            for written, value in layer.items()
            if self._long_name(written) == flag
        ]

    def spellings(self, host: str) -> dict[str, str]:
        """How the user last wrote each flag, by its long name."""
        return {self._long_name(flag): flag for _, layer in self.layers("args", host) for flag in layer}

    def is_set_per_host(self, flag: str, host: str) -> bool:
        return flag in self._by_long_name(self.per_host(host).args)

    def flag_path(self, flag: str, host: str) -> KeyPath:
        """Where a flag was last written."""
        writings = self._writings(flag, host)
        return writings[-1][0] if writings else ("roles", self.name)

    def variable_path(self, name: str, host: str) -> KeyPath:
        """Where a variable was last written."""
        written = [(*path, name) for path, layer in self.layers("env", host) if name in layer]
        return written[-1] if written else ("roles", self.name)

    def flag_error(self, flag: str, host: str, problem: str, fix: str) -> BadInput:
        return self.inventory.error(self.flag_path(flag, host), problem, fix=fix)

    def env(self, host: str) -> dict[str, str | None]:
        env: dict[str, str | None] = {}
        for _, layer in self.layers("env", host):
            for name, value in layer.items():
                if "$" in (value or ""):
                    env.pop(name, None)  # it may use any variable set so far, so it goes last
                env[name] = value
        return env

    def number(self, flag: str, host: str, limit: int = 65535) -> int | None:
        """A flag that the layout depends on."""
        value = self.args(host).get(flag)
        if value is None:
            return None
        if not re.fullmatch(r"[0-9]{1,5}", str(value)) or not 1 <= int(str(value)) <= limit:
            problem = f"must be a whole number from 1 to {limit}, not '{value!s:.80}'"
            raise self.flag_error(flag, host, problem, "The layout depends on it.")
        *earlier, (path, _) = self._writings(flag, host)
        for other_path, other in earlier:
            if other_path[:-1] == path[:-1] and other is not None and str(other) != str(value):
                raise self._contradiction(path, value, other_path, other)
        return int(str(value))

    def flags_for(self, key: str) -> list[str]:
        """The flags that say the same as tp, dp, pp or port."""
        return list(dict.fromkeys([*SAME_AS[key], self.flags.sizes.get(key, key)]))

    def stated(self, key: str, host: str) -> int | None:
        """tp, dp, pp or port, whether it was written as our key or as the engine's flag."""
        said: list[tuple[KeyPath, int | None]] = []
        for flag in self.flags_for(key):
            if number := self.number(flag, host):
                said.append((self.flag_path(flag, host), number))
        said.append((("roles", self.name, key), getattr(self.own, key)))
        said.append((("roles", self.name, "per_host", host, key), getattr(self.per_host(host), key, None)))
        ranked = sorted((_strength(path), value, path) for path, value in said if value)
        if not ranked:
            return None
        strength, value, path = ranked.pop()
        if ranked:
            other_strength, other, other_path = ranked[-1]
            if other_strength == strength and other != value:
                raise self._contradiction(path, value, other_path, other)
        return value

    def _contradiction(self, path: KeyPath, value: object, other_path: KeyPath, other: object) -> BadInput:
        problem = f"says {value}, but {'.'.join(map(str, other_path))} says {other}"
        return self.inventory.error(path, problem, fix="Keep one of them.")

    @cached_property
    def nodes(self) -> int | None:
        """How many hosts one instance spans, if the engine's own flag says so."""
        return self.number(self.flags.nodes, self.hosts[0])

    def address(self, host: str) -> str:
        return self.inventory.hosts[host].address

    def hardware(self, host: str) -> Hardware:
        name = self.inventory.hosts[host].hardware or self.inventory.hardware
        if name is None and self.is_engine:
            raise self.inventory.error(("hardware",), f"is missing, for {host}", fix=suggest("", HARDWARE))
        return HARDWARE[name or "cpu"]

    def _over_top(self, key: str, identity: str = "", tied: tuple[str, ...] = ()) -> Any:
        """A role's section over the top level's.

        If the role names another image or model (`identity`), the keys that say where to get it (`tied`) are dropped.
        """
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
        flagged = next((flag for flag in self.flags.model if args.get(flag)), None)
        has_own_path = self.own.model and self.own.model.path
        if flagged and (not has_own_path or flagged in self._by_long_name(self.own.args)):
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


def _strength(path: KeyPath) -> int:
    """per_host wins over the role, and the role over the top level."""
    if "per_host" in path:
        return 2
    return 1 if "roles" in path else 0


def roles_of(inventory: Inventory, engine_flags: FlagNames) -> list[RoleView]:
    """The roles in starting order, with the pool's master if there is a pool."""
    if not inventory.role_names:
        raise inventory.error(("roles",), "there is nothing to run", fix="Give a host a role: roles: [serve]")
    roles = [_view(inventory, name, engine_flags) for name in inventory.role_names]
    roles.sort(key=lambda role: _ORDER.index(role.kind))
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


def _view(inventory: Inventory, name: str, engine_flags: FlagNames) -> RoleView:
    own, hosts = inventory.roles.get(name, Role()), tuple(inventory.hosts_in(name))
    kind: Kind = own.kind or next((kind for kind in KINDS if kind == name), "helper")
    if own.command:
        role = RoleView(inventory, name, own, kind, "command", hosts)
    elif kind == "proxy":
        role = RoleView(inventory, name, own, kind, "proxy", hosts)
    else:
        role = RoleView(inventory, name, own, kind, "engine", hosts, engine_flags)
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
