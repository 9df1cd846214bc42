"""A role that runs the user's own command."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fleet.plan.engines.base import Launch, Site
from fleet.plan.model import Gate
from fleet.plan.ports import Wish, http_wishes
from fleet.plan.topology import Rank, Unit


def wishes(unit: Unit, units: Sequence[Unit]) -> Iterable[Wish]:
    own = [wish for wish in http_wishes(unit, 0) if wish.stated]
    if not own and (probed := unit.role.own.ready.tcp):
        return [Wish("ready", probed, probed, {rank.number: [0]}) for rank in unit.ranks]
    return own


def launch(site: Site, unit: Unit, rank: Rank) -> Launch:
    port = site.ports.of(unit, "http", rank.number)
    flagged = unit.role.args(rank.host).get("port") is not None
    return Launch(
        "command",
        unit.role.own.command or (),
        Gate("tcp", port) if port else Gate("alive"),
        settled={"port": port} if flagged else {},
        key_variables=() if unit.role.kind == "helper" else ("VLLM_API_KEY", "OPENAI_API_KEY"),
    )
