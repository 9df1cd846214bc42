"""One process: what its engine derives, with the user's settings laid over it."""

from __future__ import annotations

from dataclasses import replace

from fleet.inventory import Container, Nic
from fleet.inventory.schema import overlay
from fleet.inventory.values import without_nulls
from fleet.plan import flags
from fleet.plan.addresses import ip_on_host, is_ip, is_loopback
from fleet.plan.chips import listed
from fleet.plan.engines import ENGINES, program_of
from fleet.plan.engines.base import Engine
from fleet.plan.instances import PlacedInstance, Rank
from fleet.plan.model import Expanding, Gate, Process
from fleet.plan.placement import Placement
from fleet.plan.references import References
from fleet.plan.roles import RoleView


def make_process(placement: Placement, instance: PlacedInstance, rank: Rank) -> Process:
    role, host = instance.role, rank.host
    engine, hardware = ENGINES[role.inventory.engine], role.hardware(host)
    if role.is_engine:
        _refuse_what_it_cannot_do(engine, role)
        _refuse_shared_rank(instance, rank)
    program = program_of(instance, placement.instances)
    command = program.command(placement, instance, rank)
    files = {**command.files, **role.own.files}
    references = References(placement, instance, rank, files)

    written = {flag: value for flag, value in role.args(host).items() if flag not in command.forced_args}
    args = without_nulls(command.forced_args) | flags.combine(command.args, written)
    args = {flag: references.in_data(value, role.flag_path(flag, host)) for flag, value in args.items()}
    here = ("roles", role.name)
    first_words = [flags.word(word) for word in references.in_data(command.program, (*here, "command"))]
    if (python := role.setting("python", host)) and first_words[0] in ("python", "python3"):
        first_words[0] = from_home(python)

    # The user's own flags keep their spelling, since a change of argv would restart the process.
    spellings = {flag: spelt for flag, spelt in role.spellings(host).items() if flag in written}
    argv = (*first_words, *flags.words(args, command.negates, spellings))
    start_argv = (*first_words, *flags.words(command.at_start(args), command.negates, spellings))
    port = placement.ports.of(instance, "http", rank.number) if rank.serves else None
    bound = str(args.get("host", ""))
    derived_env = {**_network(role, rank, program.address_variable), **command.env}
    return Process(
        id=f"{instance.id}.{rank.number}",
        role=role.name,
        kind=role.kind,
        engine=command.engine,
        instance=instance.number,
        rank=rank.number,
        host=host,
        address=bound if port and is_loopback(bound) else role.address(host),
        hardware=hardware.name,
        argv=argv,
        env=_env(placement, role, rank, derived_env, references) | command.forced_env,
        gate=_gate(role, rank, command.gate),
        port=port,
        ports=placement.ports.bound_by(instance, rank.number),
        devices=rank.devices,
        milestones=command.milestones,
        python=python or "python3",
        source=role.setting("source", host),
        workdir=role.setting("workdir", host),
        files={name: flags.word(references.in_data(data, (*here, "files", name))) for name, data in files.items()},
        key_variables=command.key_variables if role.inventory.api_key_env else (),
        key_file=command.key_file,
        image=role.image,
        container=_container(role, command.mounts),
        model=role.model,
        args=args,
        sizes=instance.sizes,
        proxy_script=command.proxy_script,
        build_env={**engine.build_env(hardware), **hardware.build_env},
        compile_caches=engine.compile_caches,
        default_env=command.default_env,
        start_argv=() if start_argv == argv else start_argv,
    )


def _refuse_what_it_cannot_do(engine: Engine, role: RoleView) -> None:
    if role.kind not in engine.kinds:
        able = next(other for other in ENGINES.values() if role.kind in other.kinds)
        article = "an" if role.kind == "encode" else "a"
        problem = f"{article} {role.kind} role needs {able.title}"
        raise role.error(problem, f"Set engine: {able.name}, or run it with command.")
    if role.pool and not engine.pools:
        raise role.inventory.error(("kv", "pool"), f"{engine.title} cannot use a pool", fix="Remove it.")
    if role.pool and role.pool.backend not in engine.pools:
        problem = f"with {engine.title} the pool is {' or '.join(engine.pools)}"
        raise role.inventory.error(("kv", "pool"), problem, fix=f"Write pool: {engine.pools[0]}.")


def _refuse_shared_rank(instance: PlacedInstance, rank: Rank) -> None:
    """A rank number that is written for a whole role would give every process the same one."""
    role, host = instance.role, rank.host
    if len(instance.ranks) == 1:
        return
    alone_on_host = sum(other.host == host for other in instance.ranks) == 1
    for flag in role.flags.ranks:
        if role.args(host).get(flag) is not None and not (alone_on_host and role.is_set_per_host(flag, host)):
            problem = f"would give all {len(instance.ranks)} processes of {instance.id} the same rank"
            raise role.flag_error(flag, host, problem, "Remove it: it is derived.")


def from_home(path: str) -> str:
    """A path on a host, where a leading ~/ is the home folder."""
    return Expanding("$HOME" + path[1:].replace("$", "$$")) if path == "~" or path.startswith("~/") else path


def _env(
    placement: Placement, role: RoleView, rank: Rank, derived: dict[str, str], references: References
) -> dict[str, str | None]:
    written = role.env(rank.host)
    chips = ",".join(map(str, rank.devices))
    visible = dict.fromkeys(role.hardware(rank.host).visible, chips) if chips else {}
    env: dict[str, str | None] = {name: value for name, value in (derived | visible).items() if name not in written}
    for name, value in written.items():
        env[name] = references.in_env(value, role.variable_path(name, rank.host))
    for name in visible:
        typed = listed(written.get(name))
        if typed and (sorted(typed[: rank.chips]) != list(rank.devices) or _has_neighbours(placement, rank)):
            env[name] = chips  # the user's list was for the whole host, and this process has a part of it
    return env


def _has_neighbours(placement: Placement, rank: Rank) -> bool:
    return any(
        one.devices and one.host == rank.host and one is not rank
        for instance in placement.instances
        for one in instance.ranks
    )


def _network(role: RoleView, rank: Rank, address_variable: str) -> dict[str, str]:
    """The address and NICs on which ranks reach each other."""
    if role.program in ("proxy", "pool") or role.bridged:
        return {}
    hardware, address = role.hardware(rank.host), role.address(rank.host)
    needs_nic = role.is_engine or rank.chips > 0
    if not (needs_nic or is_ip(address)):
        return {}
    env = {name: ip_on_host(address) for name in (address_variable, *hardware.address_variables) if name}
    nic = overlay(role.inventory.nic or Nic(), role.inventory.hosts[rank.host].nic)
    for variables, name in ((hardware.collective_variables, nic.hccl), (hardware.gloo_variables, nic.gloo)):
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
    inside = [_path_inside(mount).rstrip("/") + "/" for mount in container.mounts]
    missing = [f"{path}:{path}" for path in needed if not f"{path}/".startswith(tuple(inside))]
    if not (missing and role.image) or container.existing:
        return role.container
    return container.model_copy(update={"mounts": (*container.mounts, *missing)})


def _path_inside(mount: str) -> str:
    """A mount is PATH, or OUTSIDE:INSIDE with perhaps a mode after it."""
    parts = mount.split(":")
    return parts[1] if len(parts) > 1 else mount
