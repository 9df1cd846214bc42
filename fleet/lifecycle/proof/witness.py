"""What the engines log and count while a request runs. The lines are those of the connectors' own source."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from fleet.errors import Failed
from fleet.lifecycle.client import Client
from fleet.lifecycle.log_sources import lines_in, source_of
from fleet.lifecycle.metrics import totals
from fleet.lifecycle.proof.handoff import in_background
from fleet.lifecycle.proof.routes import Route, is_sglang_pd
from fleet.records import instance_of
from fleet.remote.logs import kv_proof
from fleet.remote.types import LogMatches, ProcessSpec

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
POLL_SECONDS = 0.5
EVIDENCE_SECONDS = 3  # a log line or a counter can arrive after the answer
LAST_LINES_SECONDS = 0.1
ADVICE = (
    "Decode did not get the prompt's KV cache. Run `fleet check` for the links between the hosts, "
    "and see that no firewall closes the KV ports."
)


class TransferFailed(Failed):
    pass


def success_pattern(request_id: str) -> str:
    """What Mooncake logs on decode for this request. Another client's transfer proves nothing about ours.

    The layerwise connector logs its line after a failed write too, but prefill has logged that failure by then.
    Before vllm-ascend 0.15, that line has a count in place of the ids.
    """
    name = re.escape(request_id)
    return (
        rf"KV cache transfer for requests? .*{name}.* took "
        rf"|Number of completed KV cache recv requests: .*receive requests: (\d|.*{name})"
    )


class Witness:
    def __init__(self, client: Client, engines: list[ProcessSpec]) -> None:
        self._client, self._pool = client, client.pool
        self._engines = {spec["id"]: spec for spec in engines}
        self._offsets: dict[str, int] = self._pool.all(self._engines, self._log_end)
        self._patience = EVIDENCE_SECONDS
        # These three are of the latest request.
        self._offsets_before: dict[str, int] = {}
        self._counters_before: dict[str, float] = {}
        self._explanation: tuple[ProcessSpec, bytes] | None = None

    def during(self, request: Callable[[], T], route: Route | None = None) -> T:
        """Run a request, along a route or else through the front. A logged failure ends the wait for it."""
        self._counters_before = self._counters(self._decoders(route))
        self._read_logs(None)
        self._offsets_before, self._explanation = dict(self._offsets), None
        running = in_background(request)
        while not wait([running], POLL_SECONDS).done:
            self._read_logs(route)
        self._read_logs(route)
        if isinstance(running.exception(), Failed):
            self.read_last_lines(route)
            if self._explanation:
                raise self._failure(*self._explanation, route)
        return running.result()

    def doubts(self, request_id: str, route: Route | None = None) -> list[str]:
        """Why the latest request has not shown that KV moved. Empty if it has."""
        decoders, before = self._decoders(route), self._counters_before
        if decoders and all(map(is_sglang_pd, decoders)):
            return []  # its decode server cannot compute a prompt, so an answer is evidence
        deadline = time.monotonic() + self._patience
        while True:
            if request_id and self._logged_success(decoders, request_id):
                return []
            after = self._counters(decoders)
            if after.get(NIXL_BYTES, 0) > before.get(NIXL_BYTES, float("inf")):
                return []
            if time.monotonic() >= deadline:
                break
            self.read_last_lines(route)
        self._patience = 0  # the result is "not confirmed" by now, however long the other routes are given
        if PROMISED_TOKENS in before and before[PROMISED_TOKENS] == after.get(PROMISED_TOKENS):
            return ["decode computed the prompt itself. Check the connector and the proxy"]
        return ["decode reported no finished transfer. fleet reads NIXL's metrics, and Mooncake's log at level INFO"]

    def read_last_lines(self, route: Route | None = None) -> None:
        """A worker's line can take a moment longer to reach the log than the answer took to reach us."""
        time.sleep(LAST_LINES_SECONDS)
        self._read_logs(route)

    def _decoders(self, route: Route | None) -> list[ProcessSpec]:
        if route:
            return [route.decode.spec]
        return [spec for spec in self._engines.values() if spec["kind"] == "decode" and spec["port"]]

    def _logged_success(self, decoders: list[ProcessSpec], request_id: str) -> bool:
        instances = {instance_of(spec["id"]) for spec in decoders}
        ranks = [process for process in self._engines if instance_of(process) in instances]
        patterns = {"moved": success_pattern(request_id)}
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

    def _counters(self, decoders: list[ProcessSpec]) -> dict[str, float]:
        """The sum of each counter that all of these servers have."""
        by_id = {spec["id"]: spec for spec in decoders}
        pages = self._pool.all(by_id, lambda process: self._client.fetch(by_id[process], "/metrics", None, 5)["body"])
        names = (PROMISED_TOKENS, NIXL_BYTES)
        servers = [totals(page, names) for page in pages.values()]
        shared = [name for name in names if servers and all(name in server for server in servers)]
        return {name: sum(server[name] for server in servers) for name in shared}

    def _failure(self, spec: ProcessSpec, logged: bytes, route: Route | None) -> TransferFailed:
        from fleet.diagnose.signatures import load_knowledge  # slow to import, and only a failure needs it

        line = lines_in(logged, [self._client.key, *self._pool.secrets])[0]
        known = load_knowledge().match(line)
        advice = known.advice if known else ADVICE
        return TransferFailed(
            f"the KV transfer from {route or 'prefill to decode'} failed, so answers may be nonsense",
            evidence=f"{source_of(spec)}: {line}",
            fix=f"{advice}\nThe servers are still running. Full log: fleet logs {spec['role']}",
        )
