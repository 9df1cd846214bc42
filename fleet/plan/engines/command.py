"""A role that runs the user's own command."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fleet.plan.engines.base import Engine, EngineCommand, Program
from fleet.plan.instances import PlacedInstance, Rank
from fleet.plan.model import Gate
from fleet.plan.placement import Placement
from fleet.plan.ports import PortRequest, http_requests


class OwnCommand(Program):
    def __init__(self, engine: Engine) -> None:
        self.address_variable = engine.command_address_variable
        self._key_variables = (*engine.command_key_variables, "OPENAI_API_KEY")

    def port_requests(self, instance: PlacedInstance, instances: Sequence[PlacedInstance]) -> Iterable[PortRequest]:
        own = [request for request in http_requests(instance, 0) if request.requested]
        if not own and (probed := instance.role.own.ready.tcp):
            return [PortRequest("ready", probed, probed, {rank.number: [0]}) for rank in instance.ranks]
        return own

    def command(self, placement: Placement, instance: PlacedInstance, rank: Rank) -> EngineCommand:
        port = placement.ports.of(instance, "http", rank.number)
        has_port_flag = instance.role.args(rank.host).get("port") is not None
        return EngineCommand(
            "command",
            instance.role.own.command or (),
            Gate("tcp", port) if port else Gate("alive"),
            forced_args={"port": port} if has_port_flag else {},
            key_variables=() if instance.role.kind == "helper" else self._key_variables,
        )
