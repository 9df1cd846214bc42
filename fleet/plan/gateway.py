"""`gateway: true`: fleet's own front takes the endpoint's port, and the proxy moves behind it.

The proxy has two slots, so that a new one can start beside the one that serves. Its slot and its back ends reach it
at each start, outside its command line's fingerprint.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fleet.inventory import Inventory
from fleet.plan import flags, ports
from fleet.plan.addresses import is_loopback
from fleet.plan.engines import program_of, proxy_named
from fleet.plan.engines.common import listening
from fleet.plan.engines.proxies import Proxy
from fleet.plan.instances import PlacedInstance
from fleet.plan.model import PROXY_ARGS, Expanding, Gate, Instance, Process, ShellWords
from fleet.plan.placement import BackEnds, Placement
from fleet.plan.ports import PortRequest

GATEWAY = "gateway"
SLOTS = (0, 1)
START_SECONDS = 60


def proxy_behind_gateway(inventory: Inventory, placed: Sequence[PlacedInstance]) -> PlacedInstance | None:
    """None without a gateway."""
    if not inventory.gateway:
        return None
    if GATEWAY in inventory.role_names:
        problem = f"it runs as the role '{GATEWAY}', and that name is taken"
        raise inventory.error(("gateway",), problem, fix="Rename your role.")
    proxies = [instance for instance in placed if instance.role.kind == "proxy"]
    if not proxies:
        raise inventory.error(("gateway",), "needs a proxy behind it", fix="Add proxy to one host's roles.")
    role = proxies[-1].role
    if len(proxies) > 1 or len(proxies[0].ranks) > 1:
        raise role.error("a gateway stands in front of one proxy, and there are more", "Keep one proxy, on one host.")
    if role.bridged:
        problem = "behind a gateway, the proxy needs the host's network"
        raise role.error(problem, "Remove container.ports for this role.", "container")
    program = program_of(proxies[0], placed)
    if not (isinstance(program, Proxy) and proxy_named(program.name)):
        problem = "a gateway needs a proxy whose list of back ends fleet can write"
        raise role.error(problem, "Remove command. For your own copy of a known proxy, use entrypoint.", "command")
    return proxies[0]


def slot_requests(requests: Sequence[PortRequest]) -> Iterator[PortRequest]:
    """The proxy's own port goes to the gateway. It gets a private one, and it needs each port once for each slot."""
    for request in requests:
        if request.use == "http":
            yield request
            pair = ports.PROXY_SLOTS[(request.requested or request.default) % len(ports.PROXY_SLOTS)]
            yield PortRequest("slot", None, pair, {0: SLOTS})
        else:
            yield replace(request, binds={0: SLOTS})


def add_gateway(instances: Sequence[Instance], placement: Placement, proxy: PlacedInstance) -> Iterator[Instance]:
    """The gateway comes last, so that it is the first to stop."""
    for instance in instances:
        if instance.id == proxy.id:
            yield replace(instance, processes=(_in_first_slot(instance.processes[0], placement, proxy),))
        else:
            yield instance
    yield Instance(f"{GATEWAY}.0", GATEWAY, (_gateway(placement, proxy),))


def proxy_args(name: str, slot: Mapping[str, str | int], back_ends: BackEnds) -> str:
    """The value of PROXY_ARGS. It holds only flags, addresses and ports, so no word has a space."""
    proxy = proxy_named(name)
    assert proxy, "the plan has refused any other"
    return " ".join(flags.words({**proxy.back_end_flags(back_ends), **slot}, negates=False, spellings={}))


def _in_first_slot(process: Process, placement: Placement, instance: PlacedInstance) -> Process:
    proxy, role = proxy_named(process.engine), instance.role
    assert proxy
    listing = proxy.back_end_flags(placement.back_ends)
    for flag in listing.keys() & role.args(process.host).keys():
        problem = "behind a gateway, fleet writes the proxy's list of back ends"
        raise role.flag_error(flag, process.host, problem, "Remove this flag.")

    address, port = role.address(process.host), placement.ports.of(instance, "slot")
    assert port
    private = address if is_loopback(address) else "127.0.0.1"
    host = str(process.args["host"]) if proxy.is_called_back else private
    first_ports = {"port": port}
    if metrics := placement.ports.of(instance, "metrics"):
        first_ports["prometheus-port"] = metrics
    slots: list[dict[str, str | int]] = [
        {"host": host, **{flag: first + slot for flag, first in first_ports.items()}} for slot in SLOTS
    ]

    program = process.argv[: len(process.argv) - len(flags.words(process.args, negates=False, spellings={}))]
    fixed = {flag: value for flag, value in process.args.items() if flag not in {*listing, *slots[0]}}
    argv = (*program, *flags.words(fixed, negates=False, spellings=role.spellings(process.host)))
    by_hand = proxy_args(process.engine, slots[0], placement.back_ends)
    return replace(
        process,
        address=address,
        port=port,
        ports={port: use for port, use in process.ports.items() if use != "http"},
        gate=replace(process.gate, port=port) if process.gate.port == process.port else process.gate,
        argv=argv,
        start_argv=(*argv, ShellWords(f"${{{PROXY_ARGS}:-{by_hand}}}")),
        args={**process.args, **slots[0]},
        slots=tuple(slots),
    )


def _gateway(placement: Placement, proxy: PlacedInstance) -> Process:
    """It runs on the host itself, with the Python that fleet uses there. No setting of the inventory reaches it."""
    role, host = proxy.role, proxy.head.host
    bound, port = str(listening(placement, proxy, proxy.head)["host"]), placement.ports.of(proxy, "http")
    assert port
    program = (Expanding("$FLEET_PYTHON"), "-I", "-B", Expanding("$FLEET_ATTEMPT/gateway"))
    return Process(
        id=f"{GATEWAY}.0.0",
        role=GATEWAY,
        kind="gateway",
        engine=GATEWAY,
        instance=0,
        rank=0,
        host=host,
        address=bound if is_loopback(bound) else role.address(host),
        hardware=role.hardware(host).name,
        argv=(*program, "--host", bound, "--port", str(port), "--control", Expanding("$FLEET_ATTEMPT/control")),
        env={},
        gate=Gate("tcp", port, timeout=START_SECONDS),
        port=port,
        ports={port: "http"},
        source=(),
        key_variables=("FLEET_GATEWAY_KEY",) if role.inventory.api_key_env else (),
    )
