"""One process: what its engine derives, with the user's settings laid over it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from fleet.inventory import Container, Nic
from fleet.inventory.schema import overlay
from fleet.inventory.values import without_nulls
from fleet.plan import flags
from fleet.plan.chips import listed
from fleet.plan.engines import ENGINES
from fleet.plan.engines.base import Launch, Site, is_ip, is_loopback
from fleet.plan.model import Expanding, Gate, Process
from fleet.plan.references import References
from fleet.plan.roles import RoleView
from fleet.plan.topology import Rank, Unit


def make_process(site: Site, unit: Unit, rank: Rank) -> Process:
    role, host = unit.role, rank.host
    launch = ENGINES[role.program].launch(site, unit, rank)
    files = {**launch.files, **role.own.files}
    references = References(site, unit, rank, files)

    written = {flag: value for flag, value in role.args(host).items() if flag not in launch.settled}
    args = without_nulls(launch.settled) | flags.combine(launch.args, written)
    args = {flag: references.in_data(value, role.path_of("args", flag, host)) for flag, value in args.items()}
    here = ("roles", role.name)
    program = [flags.word(word) for word in references.in_data(launch.program, (*here, "command"))]
    if (python := role.setting("python", host)) and program[0] in ("python", "python3"):
        program[0] = from_home(python)

    port = site.ports.of(unit, "http", rank.number) if rank.serves else None
    argv = (*program, *flags.words(args, launch.negates))
    start_argv = (*program, *flags.words(launch.at_start(args), launch.negates))
    bound = str(args.get("host", ""))
    return Process(
        id=f"{unit.id}.{rank.number}",
        role=role.name,
        kind=role.kind,
        engine=launch.engine,
        instance=unit.number,
        rank=rank.number,
        host=host,
        address=bound if port and is_loopback(bound) else role.address(host),
        hardware=role.hardware(host).name,
        argv=argv,
        env=_env(site, launch, unit, rank, references),
        gate=_gate(role, rank, launch.gate),
        port=port,
        ports=site.ports.bound_by(unit, rank.number),
        devices=rank.devices,
        milestones=launch.milestones,
        python=python or "python3",
        source=role.setting("source", host),
        workdir=role.setting("workdir", host),
        files={name: flags.word(references.in_data(data, (*here, "files", name))) for name, data in files.items()},
        key_variables=launch.key_variables if role.inventory.api_key_env else (),
        key_file=launch.key_file,
        image=role.image,
        container=_container(role, launch.mounts),
        model=role.model,
        args=args,
        sizes=unit.sizes,
        default_env=launch.default_env,
        start_argv=() if start_argv == argv else start_argv,
    )


def from_home(path: str) -> str:
    """A path on a host, where a leading ~/ is the home folder."""
    return Expanding("$HOME" + path[1:].replace("$", "$$")) if path == "~" or path.startswith("~/") else path


def _env(site: Site, launch: Launch, unit: Unit, rank: Rank, references: References) -> dict[str, str | None]:
    role = unit.role
    written = role.env(rank.host)
    derived: dict[str, Any] = {**_network(role, rank), **launch.env}
    settled = dict(launch.settled_env)
    for name in role.hardware(rank.host).visible if rank.devices else ():
        derived[name] = ",".join(map(str, rank.devices))
        typed = listed(written.get(name))
        if typed and (sorted(typed[: rank.chips]) != list(rank.devices) or _has_neighbours(site, rank)):
            settled[name] = derived[name]  # the list was for the whole host, and this process has a part of it
    env = {name: value for name, value in derived.items() if name not in written}
    for name, value in written.items():
        env[name] = references.in_env(value, role.path_of("env", name, rank.host))
    return env | settled


def _has_neighbours(site: Site, rank: Rank) -> bool:
    return any(one.devices and one.host == rank.host and one is not rank for unit in site.units for one in unit.ranks)


def _network(role: RoleView, rank: Rank) -> dict[str, str]:
    """The address and NICs on which ranks reach each other."""
    if role.program in ("proxy", "pool") or role.bridged:
        return {}
    hardware, address = role.hardware(rank.host), role.address(rank.host)
    own = "SGLANG_HOST_IP" if role.program == "sglang" else "VLLM_HOST_IP"
    needs_nic = role.is_engine or rank.chips > 0
    if not (needs_nic or is_ip(address)):
        return {}
    env = dict.fromkeys((own, *hardware.address_variables), address if is_ip(address) else "$FLEET_ADDRESS")
    nic = overlay(role.inventory.nic or Nic(), role.inventory.hosts[rank.host].nic)
    for variables, name in ((hardware.hccl_variables, nic.hccl), (hardware.gloo_variables, nic.gloo)):
        if name or needs_nic:
            env |= dict.fromkeys(variables, name or "$FLEET_NIC")
    return env


def _gate(role: RoleView, rank: Rank, default: Gate) -> Gate:
    ready, gate = role.own.ready, default
    if not rank.serves:
        pass  # a follower is ready when its head is
    elif ready.http:
        if default.port is None:
            raise role.error("needs the role's port", "Add port: N to the role.", "ready", "http")
        gate = Gate("http", default.port, ready.http)
    elif ready.tcp:
        gate = Gate("tcp", default.port if ready.tcp == role.own.port else ready.tcp)
    elif ready.log:
        gate = Gate("log", target=ready.log)
    return replace(gate, timeout=ready.timeout or gate.timeout)


def _container(role: RoleView, needed: tuple[str, ...]) -> Container | None:
    """The role's container, with the folders that its engine needs and that no mount covers."""
    container = role.container or Container()
    inside = [(mount.split(":")[1:] or [mount])[0].rstrip("/") + "/" for mount in container.mounts]
    missing = [f"{path}:{path}" for path in needed if not f"{path}/".startswith(tuple(inside))]
    if not (missing and role.image) or container.existing:
        return role.container
    return container.model_copy(update={"mounts": (*container.mounts, *missing)})
