"""Every key of an inventory. docs/inventory.md describes them for users."""

# ruff: noqa: RUF012  (pydantic copies a default for each instance)
from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, PlainValidator, PrivateAttr, WithJsonSchema, model_validator

from fleet.errors import BadInput, suggest
from fleet.inventory import registry
from fleet.inventory.document import KeyPath, Places
from fleet.inventory.fields import (
    Address,
    Args,
    Argv,
    Content,
    Count,
    Data,
    Devices,
    Env,
    Interface,
    Knob,
    Latency,
    Line,
    Many,
    Name,
    OneOf,
    Pattern,
    Port,
    Present,
    Problem,
    RoleName,
    Seconds,
    Section,
    Text,
    Variable,
    Word,
)
from fleet.inventory.values import typed

EngineName = Annotated[str, OneOf(registry.ENGINES)]
HardwareName = Annotated[str, OneOf(registry.HARDWARE)]
RoleKind = Literal["encode", "prefill", "decode", "serve", "proxy"]
KINDS: tuple[RoleKind, ...] = ("encode", "prefill", "decode", "serve", "proxy")
STEPS = ("check", "prepare", "tune", "launch", "verify", "down")
# A role's keys, and the flags under `args` that say the same with any engine.
SAME_AS = {
    "tp": ("tensor-parallel-size", "tp-size", "tp", "-tp"),
    "dp": ("data-parallel-size", "dp-size", "dp", "-dp"),
    "pp": ("pipeline-parallel-size", "pp-size", "pp", "-pp"),
    "port": ("port",),
}
MAX_CONCURRENCY = 8192
MAX_RATE = 2000
_S = TypeVar("_S", bound=Section)


def overlay(base: _S, over: _S | None) -> _S:
    """`base` with the keys that `over` states."""
    return base.model_copy(update={key: getattr(over, key) for key in over.model_fields_set}) if over else base


class Ssh(Section):
    host: Word | None = None
    user: Word | None = None
    port: Port | None = None
    key: Line | None = None
    jump: Word | None = None
    known_hosts: Line | None = None
    password_env: Variable | None = None
    python: Line | None = None


class Nic(Section):
    shorthand = ("hccl", "gloo")
    hccl: Interface | None = None
    gloo: Interface | None = None


class Image(Section):
    shorthand = ("name",)
    name: Word | None = None
    build: Line | None = None
    archive: Line | None = None


class Container(Section):
    mounts: Many[Line] = ()
    devices: Many[Line] = ()
    ports: Many[Word] = ()
    shm_size: Word | None = None
    privileged: bool | None = None
    args: Many[Text] = ()
    existing: Word | None = None


class Install(Section):
    git: Line | None = None
    ref: Word | None = None
    path: Line | None = None
    pip: Line | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Install:
        if sum(source is not None for source in (self.git, self.path, self.pip)) != 1:
            raise Problem("needs exactly one of git, path and pip", "Set the one that you are replacing to null.")
        if self.ref and not self.git:
            raise Problem("goes only with git", "Set it to null.", "ref")
        if (self.git or self.pip or "").startswith("-"):
            raise Problem("starts with a dash", "Give a URL, a path or a requirement.")
        return self


class Pip(Section):
    index: Word | None = None
    extra_index: Many[Word] = ()
    wheels: Line | None = None


class Tuning(Section):
    governor: Name | None = None
    sysctl: Annotated[dict[Knob, Line], Present] = {}


class Model(Section):
    shorthand = ("path",)
    path: Line | None = None
    name: Line | None = None
    draft: Line | None = None
    source: Line | None = None
    revision: Word | None = None
    exclude: Many[Line] = ()

    @model_validator(mode="after")
    def _known_source(self) -> Model:
        if self.source and not re.fullmatch(
            r"(modelscope|hf):\w[\w.-]*/\w[\w.-]*|dir:.+|host:[^:]+(:/.*)?", self.source
        ):
            fix = "Write modelscope:ORG/NAME, hf:ORG/NAME, dir:PATH, host:NAME or host:NAME:/PATH."
            raise Problem(f"'{self.source}' names no hub, folder or host", fix, "source")
        return self


def _check_source(model: Model, sources: list[str], hosts: Collection[str], *keys: str) -> None:
    """`sources` are those that this section's other keys apply to."""
    for key in ("revision", "exclude"):
        if getattr(model, key) and not sources:
            raise Problem("goes only with model.source", "Name the weights' source there, or remove this.", *keys, key)
    if model.revision and all(source.startswith(("dir:", "host:")) for source in sources):
        raise Problem("goes only with a hub", "A folder has no revisions. Remove this.", *keys, "revision")
    kind, host, *_ = f"{model.source}:".split(":")
    if kind == "host" and host not in hosts:
        raise Problem(f"there is no host '{host}'", suggest(host, hosts), *keys, "source")


class KvPool(Section):
    shorthand = ("backend",)
    backend: Literal["mooncake", "memcache"] = "mooncake"
    host: Name | None = None
    port: Port | None = None
    master: Data = {}
    config: Data = {}
    extra: Data = {}


class Kv(Section):
    connector: Word | None = None
    options: Data = {}
    extra: Data = {}
    pool: KvPool | None = None


class RoleKv(Kv):
    port: Port | None = None


class Verify(Section):
    path: Word | None = None
    body: Data | None = None
    expect: Text | None = None

    @model_validator(mode="after")
    def _rooted(self) -> Verify:
        if self.path and not self.path.startswith("/"):
            raise Problem("must start with /", "Write it as /v1/embeddings.", "path")
        return self


class Gateway(Section):
    drain: Seconds = 300  # how long the requests on a replaced proxy may take to end


class Alerts(Section):
    url_env: Variable
    secret_env: Variable | None = None
    format: Literal["feishu", "dingtalk", "wecom", "slack", "json"] = "json"


class Slo(Section):
    ttft: Latency | None = None
    tpot: Latency | None = None
    attainment: Annotated[float, Field(ge=0.5, le=0.999)] = 0.9  # the part of the requests that must meet both

    @model_validator(mode="after")
    def _has_a_limit(self) -> Slo:
        if not (self.ttft or self.tpot):
            raise Problem("needs ttft, tpot or both", "Write them as 2s and 50ms.")
        return self


class Workload(Section):
    input_len: Annotated[int, Field(ge=16, le=2**22)] = 512
    output_len: Annotated[int, Field(ge=1, le=2**18)] = 128
    prefix: Annotated[float, Field(ge=0, le=1)] = 0
    dataset: Line | None = None
    concurrency: Many[Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]] = ()
    rate: Many[Annotated[float, Field(gt=0, le=MAX_RATE)]] = ()
    seconds: Seconds = 30
    slo: Slo | None = None

    @model_validator(mode="after")
    def _one_source_of_prompts(self) -> Workload:
        for key in ("input_len", "prefix"):
            if self.dataset and key in self.model_fields_set:
                raise Problem("does not apply to a data set, which has its own prompts", "Leave it out.", key)
        return self


class Ready(Section):
    http: Word | None = None
    tcp: Port | None = None
    log: Pattern | None = None
    timeout: Seconds | None = None

    @model_validator(mode="after")
    def _one_probe(self) -> Ready:
        if sum(probe is not None for probe in (self.http, self.tcp, self.log)) > 1:
            raise Problem("takes only one of http, tcp and log", "Keep one of them.")
        if self.http and not self.http.startswith("/"):
            raise Problem("must be a path on the role's port", "Write it as /health.", "http")
        return self


class Templates(Section):
    launch: Line | None = None


class Host(Section):
    address: Address
    roles: Many[RoleName] = ()
    ssh: Ssh = Ssh()
    hardware: HardwareName | None = None
    nic: Nic | None = None
    devices: Devices | None = None
    env: Env = {}
    source: Many[Line] | None = None
    python: Line | None = None
    vars: Data = {}


class PerHost(Section):
    args: Args = {}
    env: Env = {}
    devices: Devices | None = None
    port: Port | None = None


class Settings(Section):
    """What the top level says for all roles, and a role for itself."""

    image: Image | None = None
    container: Container | None = None
    model: Model | None = None
    devices: Devices | None = None
    source: Many[Line] | None = None
    python: Line | None = None
    workdir: Line | None = None
    entrypoint: Argv | None = None
    env: Env = {}
    args: Args = {}


class Role(Settings):
    kind: RoleKind | None = None
    hosts: Many[Name] | None = None
    instances: Count | None = None
    hosts_per_instance: Count | None = None
    tp: Count | None = None
    dp: Count | None = None
    pp: Count | None = None
    dp_mode: Literal["internal", "external", "hybrid"] | None = None
    port: Port | None = None
    kv: RoleKv = RoleKv()
    after: Many[RoleName] = ()
    ready: Ready = Ready()
    retries: Annotated[int, Field(ge=0, le=100)] = 2
    command: Argv | None = None
    files: Annotated[dict[Name, Content], Present] = {}
    per_host: Annotated[dict[Name, PerHost], Present] = {}


def _verify(value: Any) -> Verify | bool:
    switch = typed(value)
    if isinstance(switch, bool):
        return Verify() if switch else False
    return Verify.model_validate(value)


def _gateway(value: Any) -> Gateway | bool:
    switch = typed(value)
    if isinstance(switch, bool):
        return Gateway() if switch else False
    return Gateway.model_validate(value)


def _hooks(value: Any) -> Any:
    known = [f"{when}_{step}" for step in STEPS for when in ("before", "after")]
    if not isinstance(value, Mapping):
        return value
    for key in value:
        if key not in known:
            raise Problem(f"unknown key '{key}'", suggest(key, known), key)
    return value


class Origin:
    """Where each key was written. It takes no part in comparing inventories."""

    def __init__(self, places: Places | None = None) -> None:
        self.places = places or {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin)

    def where(self, path: KeyPath) -> str:
        nearest = (path[:length] for length in range(len(path), -1, -1))
        return next((self.places[prefix] for prefix in nearest if prefix in self.places), "inventory")

    def error(self, path: KeyPath, problem: str, *, evidence: str = "", fix: str = "") -> BadInput:
        key = ".".join(map(str, path))
        return BadInput(": ".join(filter(None, [self.where(path), key, problem])), evidence=evidence, fix=fix)


class Inventory(Settings):
    version: Annotated[Literal[1], BeforeValidator(typed)] = 1
    name: Name
    hardware: HardwareName | None = None
    ssh: Ssh = Ssh()
    hosts: Annotated[dict[Name, Host], Present] = {}
    nic: Nic | None = None
    install: Annotated[dict[Name, Install], Present] = {}
    pip: Pip = Pip()
    tuning: Tuning = Tuning()
    engine: EngineName = registry.DEFAULT_ENGINE
    kv: Kv = Kv()
    verify: Annotated[
        Verify | Literal[False],
        PlainValidator(_verify, json_schema_input_type=Verify | bool),
    ] = Verify()
    api_key_env: Variable | None = None
    gateway: Annotated[
        Gateway | Literal[False],
        PlainValidator(_gateway, json_schema_input_type=Gateway | bool),
    ] = False
    alerts: Alerts | None = None
    profiling: Annotated[bool, BeforeValidator(typed)] = False
    workloads: Annotated[dict[Name, Workload], Present] = {}
    roles: Annotated[dict[RoleName, Role], Present] = {}
    hooks: Annotated[
        dict[str, Many[Line]],
        Present,
        BeforeValidator(_hooks),
        WithJsonSchema({"type": "object", "propertyNames": {"pattern": f"^(before|after)_({'|'.join(STEPS)})$"}}),
    ] = {}
    templates: Templates = Templates()
    vars: Data = {}

    _origin: Origin = PrivateAttr(default_factory=Origin)

    @model_validator(mode="after")
    def _sources_fit(self) -> Inventory:
        top = self.model or Model()
        roles = {name: role.model for name, role in self.roles.items() if role.model}
        inheriting = [model for model in roles.values() if top.path is None or model.path in (None, top.path)]
        _check_source(top, [model.source for model in [top, *inheriting] if model.source], self.hosts, "model")
        for name, model in roles.items():
            source = overlay(top, model).source if model in inheriting else model.source
            _check_source(model, [source] if source else [], self.hosts, "roles", name, "model")
        return self

    def where(self, *path: str | int) -> str:
        """`FILE:LINE` of a key, or of the nearest key above it that was written."""
        return self._origin.where(path)

    def error(self, path: KeyPath, problem: str, *, evidence: str = "", fix: str = "") -> BadInput:
        return self._origin.error(path, problem, evidence=evidence, fix=fix)

    def ssh_of(self, host: str) -> Ssh:
        ssh = overlay(self.ssh, self.hosts[host].ssh)
        return ssh.model_copy(update={"host": ssh.host or self.hosts[host].address})

    @property
    def role_names(self) -> list[str]:
        """The roles under `roles`, then those that only a host names."""
        return list(dict.fromkeys([*self.roles, *(role for host in self.hosts.values() for role in host.roles)]))

    def hosts_in(self, role: str) -> list[str]:
        if role in self.roles and (own := self.roles[role].hosts) is not None:
            return list(own)
        return [name for name, host in self.hosts.items() if role in host.roles]
