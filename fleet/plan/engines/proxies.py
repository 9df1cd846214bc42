"""The programs that can stand in front of the servers. An engine's `proxy_for` chooses one."""

from __future__ import annotations

import posixpath
from abc import abstractmethod
from collections.abc import Iterable, Sequence

from fleet.plan import ports
from fleet.plan.addresses import WILDCARDS, is_loopback
from fleet.plan.engines.base import EngineCommand, Program
from fleet.plan.engines.common import listening
from fleet.plan.instances import PlacedInstance, Rank
from fleet.plan.model import BACK_ENDS, Expanding, Gate
from fleet.plan.placement import BackEnds, Placement
from fleet.plan.ports import PortRequest


class Proxy(Program):
    """A program that takes --host and --port, and flags that name the servers behind it."""

    is_called_back = False  # by the servers, so it cannot hide on loopback behind a gateway

    def __init__(self, name: str, program: Sequence[str], health: str = "/health") -> None:
        self.name, self.program, self.health = name, program, health

    @abstractmethod
    def back_end_flags(self, back_ends: BackEnds) -> dict[str, object]: ...

    def command(self, placement: Placement, instance: PlacedInstance, rank: Rank) -> EngineCommand:
        for behind in placement.of_kind(*BACK_ENDS):
            if not placement.ports.of(behind, "http"):
                raise behind.role.error("has no port for the proxy to call", "Add port: N.")
        return EngineCommand(
            self.name,
            instance.role.own.entrypoint or self.program,
            Gate("http", placement.ports.of(instance, "http", rank.number), self.health),
            args=self.back_end_flags(placement.back_ends),
            forced_args=listening(placement, instance, rank),
            key_variables=("OPENAI_API_KEY",),
        )


class Router(Proxy):
    """sglang-router, and vllm-router, which is a fork of it and takes the same flags."""

    def __init__(self, name: str, program: Sequence[str], port: int = ports.HTTP["proxy"]) -> None:
        super().__init__(name, program)
        self.port = port

    def port_requests(self, instance: PlacedInstance, instances: Sequence[PlacedInstance]) -> Iterable[PortRequest]:
        yield from ports.http_requests(instance, self.port)
        yield ports.head_request(instance, "prometheus-port", "metrics", ports.ROUTER_METRICS)

    def back_end_flags(self, back_ends: BackEnds) -> dict[str, object]:
        if replicas := back_ends.urls("serve"):
            return {"worker-urls": replicas}
        prefill = [[server.url, server.bootstrap_port or ports.BOOTSTRAP] for server in back_ends.servers("prefill")]
        return {"pd-disaggregation": True, "prefill": prefill, "decode": [[url] for url in back_ends.urls("decode")]}

    def command(self, placement: Placement, instance: PlacedInstance, rank: Rank) -> EngineCommand:
        command = super().command(placement, instance, rank)
        command.forced_args["prometheus-port"] = placement.ports.of(instance, "metrics")
        return command


class ExampleProxy(Proxy):
    """A script among vllm-ascend's examples. `script` is its place in that source tree."""

    def __init__(self, name: str, script: str, health: str = "/healthcheck") -> None:
        super().__init__(name, ("python", Expanding(f"$FLEET_PROXY_DIR/{posixpath.basename(script)}")), health)
        self.script = script

    def back_end_flags(self, back_ends: BackEnds) -> dict[str, object]:
        flags: dict[str, object] = {}
        for kind, prefix in zip(BACK_ENDS, ("encoder", "prefiller", "decoder", "pd"), strict=True):
            if servers := back_ends.servers(kind):
                flags[f"{prefix}-hosts"] = [server.address for server in servers]
                flags[f"{prefix}-ports"] = [server.port for server in servers]
        return flags

    def command(self, placement: Placement, instance: PlacedInstance, rank: Rank) -> EngineCommand:
        command = super().command(placement, instance, rank)
        command.proxy_script = self.script
        return command


class EncoderProxy(ExampleProxy):
    def back_end_flags(self, back_ends: BackEnds) -> dict[str, object]:
        return {
            "encode-servers-urls": ",".join(back_ends.urls("encode")),
            "prefill-servers-urls": ",".join(back_ends.urls("prefill")) or "disable",
            "decode-servers-urls": ",".join(back_ends.urls("decode") or back_ends.urls("serve")),
        }


class LayerwiseProxy(ExampleProxy):
    """It tells decoders to call it back at its --host, so that must be an address which they can reach."""

    is_called_back = True

    def command(self, placement: Placement, instance: PlacedInstance, rank: Rank) -> EngineCommand:
        command, role = super().command(placement, instance, rank), instance.role
        address = role.address(rank.host)
        host = role.args(rank.host).get("host") or address
        if host in WILDCARDS or (is_loopback(str(host)) and not is_loopback(address)):
            problem = f"decoders call a layerwise proxy back at this address, and cannot at {host}"
            raise role.flag_error("host", rank.host, problem, "Remove this flag.")
        command.forced_args["host"] = host if isinstance(host, str) else address
        return command
