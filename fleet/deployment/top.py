"""fleet top: what each rank is doing, from its engine's metrics and the vendor's tool."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleet.deployment.session import Session
from fleet.errors import BadInput, FleetError
from fleet.facts import Chip
from fleet.lifecycle.chips import listed_chips
from fleet.lifecycle.client import Client
from fleet.lifecycle.readings import Reading, Readings, servers_of, take_readings
from fleet.measure.activity import Activity, activities, lagging
from fleet.plan.hardware import HARDWARE
from fleet.plan.model import BACK_ENDS
from fleet.records import instance_of
from fleet.remote.types import ProcessRef, ProcessSpec

Chips = dict[tuple[str, int], Chip]  # by host and logical id


@dataclass(frozen=True)
class RankLoad:
    """A figure is None where nothing reports it."""

    rank: str  # the process, and after a slash its data-parallel rank if it has several
    role: str
    host: str
    simulated: bool
    running: int | None = None
    waiting: int | None = None
    tokens_per_s: float | None = None  # those of prompts on prefill, and of answers elsewhere
    ttft_ms: float | None = None  # means
    tpot_ms: float | None = None
    kv: float | None = None  # these three go from 0 to 1
    chip_load: float | None = None
    chip_memory: float | None = None
    lags: str = ""  # why it stands out among the ranks of its role
    problem: str = ""  # why it has no figures


def top(session: Session, seconds: float) -> Iterator[list[RankLoad]]:
    if not 0.1 <= seconds <= 3600:
        raise BadInput(f"top cannot refresh every {seconds:g} s", fix="Give from 0.1 to 3600 seconds.")
    return _refreshing(session, _client(session), seconds)


def _refreshing(session: Session, client: Client, seconds: float) -> Iterator[list[RankLoad]]:
    before = take_readings(client, servers_of(client))
    while True:
        time.sleep(seconds)
        client = _client(session)
        after = take_readings(client, servers_of(client))
        yield _rows(client, before, after, session.is_simulated)
        before = after


def _client(session: Session) -> Client:
    return session.launched().client(needs_key=False)


def _rows(client: Client, before: Readings, after: Readings, simulated: bool) -> list[RankLoad]:
    specs, ranks = client.ready_specs(), activities([before, after])
    chips, slow = _chips(client, specs), lagging(ranks)
    rows = []
    for server in client.record["processes"]:
        if server["kind"] not in BACK_ENDS or not server["port"]:
            continue
        own = [rank for rank in ranks if after[rank.label].spec["id"] == server["id"]]
        for rank in own:
            places = _places(after[rank.label], len(own), specs)
            rows.append(_row(rank, server, places, chips, slow.get(rank.label, ""), simulated))
        if not own:
            load, memory = _use([(server["host"], chip) for chip in server["devices"]], chips)
            place, problem = (server["label"], server["role"], server["host"]), _why_no_figures(client, server, after)
            rows.append(RankLoad(*place, simulated, chip_load=load, chip_memory=memory, problem=problem))
    return rows


def _row(
    rank: Activity, server: ProcessRef, places: list[tuple[str, int]], chips: Chips, lags: str, simulated: bool
) -> RankLoad:
    load, memory = _use(places, chips)
    return RankLoad(
        rank.label,
        rank.role,
        places[0][0] if places else server["host"],
        simulated,
        running=round(rank.running),
        waiting=round(rank.waiting),
        tokens_per_s=rank.tokens_per_s and round(rank.tokens_per_s, 1),
        ttft_ms=rank.ttft and round(rank.ttft * 1000, 1),
        tpot_ms=rank.tpot and round(rank.tpot * 1000, 1),
        kv=rank.kv,
        chip_load=load,
        chip_memory=memory,
        lags=lags,
    )


def _why_no_figures(client: Client, server: ProcessRef, readings: Readings) -> str:
    process = client.state.process(server)
    if client.state.connection_name(server["host"]) in client.state.errors:
        return "its host does not answer"
    if process is None or process.state != "ready":
        return process.state if process else "stopped"
    if any(reading.spec["id"] == server["id"] for reading in readings.values()):
        return "it has only just begun to report"
    is_sglang = process.spec and process.spec.get("engine") == "sglang"
    return "no metrics: SGLang needs `enable-metrics: true`" if is_sglang else "it gives no metrics"


def _places(reading: Reading, ranks: int, specs: Sequence[ProcessSpec]) -> list[tuple[str, int]]:
    """A rank's chips. A server also reports for the followers that come after it, and ranks take chips in order."""
    instance = [spec for spec in specs if instance_of(spec["id"]) == instance_of(reading.spec["id"])]
    next_servers = [spec["rank"] for spec in instance if spec["port"] and spec["rank"] > reading.spec["rank"]]
    end = min(next_servers, default=len(specs) + reading.spec["rank"])
    behind = [spec for spec in instance if reading.spec["rank"] <= spec["rank"] < end]
    places = [(spec["host"], chip) for spec in behind for chip in spec["devices"]]
    each = len(places) // ranks
    return places[reading.position * each : (reading.position + 1) * each]


def _chips(client: Client, specs: Sequence[ProcessSpec]) -> Chips:
    with_chips = {spec["host"]: spec for spec in specs if spec["devices"]}

    def on(host: str) -> list[Chip]:
        smi = HARDWARE[with_chips[host]["hardware"]].smi
        return (listed_chips(client.link_to(with_chips[host]), smi) if smi else None) or []

    listed = client.pool.each(with_chips, on)
    return {(host, chip.id): chip for host, own in listed.items() if not isinstance(own, FleetError) for chip in own}


def _use(places: list[tuple[str, int]], chips: Chips) -> tuple[float | None, float | None]:
    """The mean load of some chips, and the memory of the fullest."""
    own = [chips[place] for place in places if place in chips]
    loads = [chip.load / 100 for chip in own if chip.load is not None]
    memory = max((round(chip.used_mb / chip.total_mb, 2) for chip in own), default=None)
    return round(statistics.fmean(loads), 2) if loads else None, memory
