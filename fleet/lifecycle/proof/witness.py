"""What the engines log and count while a request runs. The lines are those of the connectors' own source."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import partial
from typing import TypeVar

from fleet.errors import Failed
from fleet.lifecycle.client import Client
from fleet.lifecycle.log_sources import lines_in, source_of
from fleet.lifecycle.metrics import totals
from fleet.lifecycle.proof.routes import Route, is_sglang_pd
from fleet.records import instance_of
from fleet.remote.logs import kv_proof
from fleet.remote.types import LogMatches, ProcessSpec
from fleet.ssh.threads import in_background

T = TypeVar("T")

PATTERNS = {
    "failed": (
        r"Failed to transfer KV cache|Failed to reformat KV cache"
        r"|Error handling KV cache transfer|Mooncake (transfer|transfer task|batch pull) failed"
        r"|Mooncake D receive failed|Push transfer failed|KV transfer task failed"
        r"|MooncakeLayerwiseConnector transfer fail|Got FAILED_SENDING_MSG|Access metaserver fail"
        r"|Query to port and kv base addr for request.*fail"
        r"|NIXL transfer failure: (?!\w*notif|transfer_release)"
    ),
    # These also follow another client's aborted request or trouble in a KV pool, so they only explain a failure.
    "explains": (
        r"(Decode|Prefill) (transfer|handshake|bootstrap) failed for request|KV load failure"
        r"|Error in KVCacheTransferThread"
    ),
}
PROMISED_TOKENS = "vllm:external_prefix_cache_hits"  # counted before the transfer, whatever becomes of it
NIXL_BYTES = "vllm:nixl_bytes_transferred_sum"  # counted after a transfer has succeeded
POLL_SECONDS = 3
EVIDENCE_SECONDS = 3  # a log line or a counter can arrive after the answer
LAST_LINES_SECONDS = 0.1  # a worker's line can take longer to reach the log than the answer takes to reach us
ADVICE = (
    "Decode did not get the prompt's KV cache. Run `fleet check` for the links between the hosts, "
    "and see that no firewall closes the KV ports."
)


class TransferFailed(Failed):
    pass


def success_pattern(request_id: str, is_alone: bool = True) -> str:
    """What Mooncake logs on decode for this request. Another client's transfer proves nothing about ours.

    The layerwise connector logs its line after a failed write too, but prefill has logged that failure by then.
    Before vllm-ascend 0.15, that line has a count in place of the ids, which shows something only of a request
    that `is_alone`.
    """
    name = re.escape(request_id)
    count = r"\d|" if is_alone else ""
    return (
        rf"KV cache transfer for requests? .*{name}.* took "
        rf"|Number of completed KV cache recv requests: .*receive requests: ({count}.*{name})"
    )


class Witness:
    """Each look at the engines is one round trip, however many they are."""

    def __init__(self, client: Client, engines: list[ProcessSpec]) -> None:
        self._client, self._pool = client, client.pool
        self._engines = {spec["id"]: spec for spec in engines}
        counting = in_background(self._read_counters)
        self._offsets: dict[str, int] = self._pool.all(self._engines, self._log_end)
        self._counters = counting.result()  # by decode server
        self._has_looked = True  # since the latest request ended
        self._patience = EVIDENCE_SECONDS
        # These three are of the latest request.
        self._offsets_before: dict[str, int] = {}
        self._counters_before: dict[str, dict[str, float]] = {}
        self._explanation: tuple[ProcessSpec, bytes] | None = None

    def during(self, request: Callable[[], T], route: Route | None = None) -> T:
        """Run a request, along a route or else through the front. A logged failure ends the wait for it."""
        self.catch_up()
        self._offsets_before, self._counters_before, self._explanation = dict(self._offsets), self._counters, None
        self._has_looked = False
        running = in_background(request)
        while not wait([running], POLL_SECONDS).done:
            self._read_logs(route)
        if running.exception():
            self.read_last_lines(route)
            if self._explanation and isinstance(running.exception(), Failed):
                raise self._failure(*self._explanation, route)
        return running.result()

    def doubts(self, request_id: str, route: Route | None = None) -> list[str]:
        """Why the latest request has not shown that KV moved. Empty if it has."""
        decoders, deadline = self._decoders(route), time.monotonic() + self._patience
        while True:
            logged = self._look(route, [(decoders, success_pattern(request_id))] if request_id else [])
            if any(logged) or self._shows_without_a_log(decoders):
                return []
            if time.monotonic() >= deadline:
                break
        self._patience = 0  # the result is "not confirmed" by now, however long the other routes are given
        if self._growth(decoders, PROMISED_TOKENS) == 0:
            return ["decode computed the prompt itself. Check the connector and the proxy"]
        return ["decode reported no finished transfer. fleet reads NIXL's metrics, and Mooncake's log at level INFO"]

    def confirmed(self, requests: Sequence[tuple[Route, str]]) -> list[Route]:
        """Of routes whose requests ran together, those for which the evidence cannot be another's."""
        instances = Counter(instance_of(route.decode.spec["id"]) for route, _ in requests)
        servers = Counter(route.decode.spec["id"] for route, _ in requests)
        searches = [
            ([route.decode.spec], success_pattern(request_id, instances[instance_of(route.decode.spec["id"])] == 1))
            for route, request_id in requests
        ]
        return [
            route
            for (route, _), logged in zip(requests, self._look(None, searches), strict=True)
            if logged
            or is_sglang_pd(route.decode.spec)
            or (servers[route.decode.spec["id"]] == 1 and self._shows_without_a_log([route.decode.spec]))
        ]

    def read_last_lines(self, route: Route | None = None) -> None:
        time.sleep(LAST_LINES_SECONDS)
        self._read_logs(route)

    def catch_up(self) -> None:
        """See what the latest request has left, unless that has been done."""
        if not self._has_looked:
            self._look(None, [])

    def _look(self, route: Route | None, searches: Sequence[tuple[list[ProcessSpec], str]]) -> list[bool]:
        """Read the logs and the counters. Says for each search whether one of its decoders has logged its pattern."""
        time.sleep(LAST_LINES_SECONDS)
        counting = in_background(self._read_counters)
        searching = [in_background(partial(self._has_logged, *search)) for search in searches]
        self._read_logs(route)
        self._counters, self._has_looked = counting.result(), True
        return [search.result() for search in searching]

    def _shows_without_a_log(self, decoders: list[ProcessSpec]) -> bool:
        """SGLang's decode server cannot compute a prompt, so its answer is evidence."""
        return (bool(decoders) and all(map(is_sglang_pd, decoders))) or (self._growth(decoders, NIXL_BYTES) or 0) > 0

    def _growth(self, decoders: list[ProcessSpec], counter: str) -> float | None:
        """Since the latest request began. None unless all of these servers have the counter."""
        pairs = [(self._counters_before[spec["id"]], self._counters[spec["id"]]) for spec in decoders]
        if not pairs or not all(counter in before and counter in after for before, after in pairs):
            return None
        return sum(after[counter] - before[counter] for before, after in pairs)

    def _decoders(self, route: Route | None) -> list[ProcessSpec]:
        if route:
            return [route.decode.spec]
        return [spec for spec in self._engines.values() if spec["kind"] == "decode" and spec["port"]]

    def _has_logged(self, decoders: list[ProcessSpec], pattern: str) -> bool:
        instances = {instance_of(spec["id"]) for spec in decoders}
        ranks = [process for process in self._engines if instance_of(process) in instances]
        patterns = {"moved": pattern}
        results = self._pool.all(ranks, lambda rank: self._search(rank, self._offsets_before[rank], patterns))
        return any(matches["lines"] for matches in results.values())

    def _search(self, process: str, offset: int, patterns: dict[str, str]) -> LogMatches:
        link, name = self._client.link_to(self._engines[process]), self._client.state.name
        return link.call(kv_proof.first_matches, name=name, process=process, offset=offset, patterns=patterns)

    def _log_end(self, process: str) -> int:
        link = self._client.link_to(self._engines[process])
        return link.call(kv_proof.log_end, name=self._client.state.name, process=process)

    def _read_logs(self, route: Route | None) -> None:
        results = self._pool.all(self._engines, lambda process: self._search(process, self._offsets[process], PATTERNS))
        for process, matches in results.items():
            spec, found = self._engines[process], matches["lines"]
            self._offsets[process] = matches["offset"]
            if "failed" in found:
                raise self._failure(spec, found["failed"], route)
            if "explains" in found:
                self._explanation = self._explanation or (spec, found["explains"])

    def _read_counters(self) -> dict[str, dict[str, float]]:
        def read(process: str) -> dict[str, float]:
            page = self._client.fetch(self._engines[process], "/metrics", None, 5)["body"]
            return totals(page, (PROMISED_TOKENS, NIXL_BYTES))

        return self._pool.all([spec["id"] for spec in self._decoders(None)], read)

    def _failure(self, spec: ProcessSpec, logged: bytes, route: Route | None) -> TransferFailed:
        from fleet.diagnose.signatures import load_knowledge  # slow to import, and only a failure needs it

        line = lines_in(logged, [self._client.key, *self._pool.secrets])[0]
        known = load_knowledge().match(line)
        advice = known.advice if known else ADVICE
        ends = [instance_of(end.spec["id"]) for end in (route.prefill, route.decode)] if route else []
        between = route if instance_of(spec["id"]) in ends else "prefill to decode"
        return TransferFailed(
            f"the KV transfer from {between} failed, so answers may be nonsense",
            evidence=f"{source_of(spec)}: {line}",
            fix=f"{advice}\nThe servers are still running. Full log: fleet logs {spec['role']}",
        )
