"""vLLM's KV connectors: their settings, ports and messages. Each request's cache really goes from prefill to decode.

They fail as vllm-ascend 0.14 and vLLM 0.14 do. A failed transfer is logged, the request is answered all the same, and
the decoder has counted its tokens as received before it tries.
"""

from __future__ import annotations

import json
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from . import answers, host, life, services, web

LAYERWISE = "MooncakeLayerwiseConnector"
NIXL = "NixlConnector"
MOONCAKE = ("MooncakeConnectorV1", "MooncakeHybridConnector", LAYERWISE)
# Real connectors whose own wiring is not imitated: they move KV over a port that the system picks, and log nothing.
OTHERS = re.compile(
    r"(Mooncake|LLMDataDistCMgr|LMCache\w*|UCM|P2pNccl|SharedStorage|Example|\w*Offload(ing)?|MoRIIO)Connector(V1)?"
)
STORES = ("AscendStoreConnector", "MooncakeConnectorStoreV1")
BYTES_A_TOKEN = 1024
_FAILED = "transfer failed, ret: -1"


class Outcome(NamedTuple):
    params: Any = None  # the reply's `kv_transfer_params`
    garbled: bool = False  # decode went on with blocks that were never filled


@dataclass
class _Blocks:
    reachable: bool
    filled: bool = False
    done: bool = False


class Connector:
    def __init__(self, config: Any, sizes: dict[str, int], workers: range) -> None:
        self.name = ""
        self.hits = self.nixl_bytes = 0
        self._sizes = sizes
        self._per_rank = sizes["tp_size"] * sizes["pp_size"]
        self._blocks_of: dict[str, _Blocks] = {}  # by request, on the side whose memory is read or written
        self._peers: dict[tuple[str, int], Any] = {}  # from the handshake, by engine id and port. Never refreshed
        self._engine_id = str(config.get("engine_id", uuid.uuid4()))
        parts = [config] if config else []
        if config.get("kv_connector") == "MultiConnector":
            parts = config["kv_connector_extra_config"]["connectors"]
        for part in parts:
            if part["kv_connector"] in STORES:
                _join_pool(part.get("kv_connector_extra_config", {}).get("backend", "mooncake"))
            else:
                self._open(part, workers)

    def _open(self, config: Any, workers: range) -> None:
        self.name, self._role = config["kv_connector"], config["kv_role"]
        self._sides = config.get("kv_connector_extra_config", {})
        if self.name not in (*MOONCAKE, NIXL) and not (
            OTHERS.fullmatch(self.name) or "kv_connector_module_path" in config
        ):
            life.fail(f"ValueError: Unsupported connector type: {self.name}")
        if self.name == NIXL:
            self._address = os.environ.get("VLLM_NIXL_SIDE_CHANNEL_HOST", "localhost")
            base = int(os.environ.get("VLLM_NIXL_SIDE_CHANNEL_PORT", "5600"))
            ports = [base + worker // self._per_rank for worker in workers if worker % self._per_rank == 0]
        else:
            self._address = os.environ.get("VLLM_HOST_IP", "0.0.0.0")
            ports = [0]
        if self.name in MOONCAKE:
            self._check_sizes()
            self._engine_id += f"-{uuid.uuid4().hex}"  # vllm-ascend does this from 0.12
            ports = [int(config.get("kv_port", 14579)) + worker for worker in workers]
        if self.name == NIXL or self._role != ("kv_producer" if self.name == LAYERWISE else "kv_consumer"):
            self._data_port = host.answer(self._address, 0, self._on_data)
            self._ports = [host.answer(self._address, port, self._on_handshake) for port in ports]

    def _check_sizes(self) -> None:
        if not all({"tp_size", "dp_size"} <= set(self._sides.get(side, ())) for side in ("prefill", "decode")):
            life.fail("AssertionError: kv_connector_extra_config needs tp_size and dp_size for prefill and decode")
        own = "prefill" if self._role == "kv_producer" else "decode"
        for key, kind in (("tp_size", "tensor"), ("dp_size", "data")):
            stated, actual = self._sides[own][key], self._sizes[key]
            if stated != actual:
                problem = f"has a conflicting {kind} parallel size. Expected {actual}, but got {stated}."
                life.fail(f"ValueError: KV transfer '{own}' config {problem}")
        if self.name == LAYERWISE:
            return
        if self._sides["decode"].get("pp_size", 1) != 1:
            life.fail("AssertionError: decode pp size must be 1")
        prefill, decode = self._sides["prefill"]["tp_size"], self._sides["decode"]["tp_size"]
        if prefill < decode:
            life.fail(f"ValueError: prefill_tp_size: {prefill} must be greater than or equal to the decode_tp_size")

    def transfer(self, request: web.Request) -> Outcome:
        """Do this side's part for a request."""
        asked = request.body.get("kv_transfer_params") or {}
        if self.name and asked.get("do_remote_decode") and self._role != "kv_consumer":
            return self._push(request, asked) if self.name == LAYERWISE else self._offer(request)
        if self.name and asked.get("do_remote_prefill") and self._role != "kv_producer":
            self.hits += answers.tokens(request.body)
            return self._await_push(request, asked) if self.name == LAYERWISE else self._pull(request, asked)
        return Outcome()

    def _remote_params(self, request: web.Request) -> dict[str, Any]:
        step = self._per_rank if self.name in MOONCAKE else 1
        port = self._ports[request.dp_rank * step % len(self._ports)]
        return {
            "remote_block_ids": [1],
            "remote_engine_id": self._engine_id,
            "remote_host": self._address,
            "remote_port": port,
        }

    def _offer(self, request: web.Request) -> Outcome:
        name = answers.request_id(request)
        self._blocks_of[name] = _Blocks(reachable=not life.kv_link_is_down(request.dp_rank))
        return Outcome(
            {
                "do_remote_prefill": True,
                "do_remote_decode": False,
                "remote_request_id": name,
                **self._remote_params(request),
            }
        )

    def _pull(self, request: web.Request, asked: Any) -> Outcome:
        name = asked["remote_request_id"]
        try:
            self._send(request, asked, name)
        except OSError as error:
            if self.name == NIXL:
                _log("ERROR", f"NIXL transfer failure: transfer_failed | Context: {{'request_id': '{name}'}} {error}")
                _log("WARNING", "Recovered from KV load failure: 1 request(s) rescheduled (1 tokens affected).")
                return Outcome()
            if self.name not in MOONCAKE:
                raise
            _log("ERROR", f"Failed to transfer KV cache for request {name}: Mooncake {error}")
            return Outcome(garbled=True)
        if self.name == NIXL:
            self.nixl_bytes += answers.tokens(request.body) * BYTES_A_TOKEN
        elif self.name in MOONCAKE:
            _log("INFO", f"KV cache transfer for request {name} took 1.00 ms (1 groups, 1 blocks).")
        return Outcome()

    def _await_push(self, request: web.Request, asked: Any) -> Outcome:
        name = answers.request_id(request)
        blocks = self._blocks_of[name] = _Blocks(reachable=not life.kv_link_is_down(request.dp_rank))
        params = {
            "request_id": name,
            "do_remote_prefill": False,
            "do_remote_decode": True,
            **self._remote_params(request),
        }
        path = "/" + asked["metaserver"].split("/", 3)[3]
        web.fetch(asked["metaserver"], web.Request("POST", path, params))
        life.wait_until(lambda: blocks.done, f"the KV cache of {name}")
        _log("INFO", "Number of completed KV cache recv requests: 0, receive requests: 1")
        return Outcome(garbled=not self._blocks_of.pop(name).filled)

    def _push(self, request: web.Request, asked: Any) -> Outcome:
        name = answers.request_id(request)
        try:
            self._send(request, asked, name)
        except OSError:
            _log("ERROR", f"Mooncake transfer failed for send requests ['{name}'] kv cache to {asked['remote_host']}")
        host.ask(asked["remote_host"], asked["remote_port"], {"done": name})  # sent after a failure too
        return Outcome()

    def _send(self, request: web.Request, asked: Any, name: str) -> None:
        """Shake hands with the peer if its engine id is new, then use the port that it named."""
        address, key = asked["remote_host"], (asked["remote_engine_id"], asked["remote_port"])
        if key not in self._peers:
            self._peers[key] = host.ask(address, asked["remote_port"], {})
        peer = self._peers[key]
        if peer["engine_id"] == self._engine_id:
            raise ConnectionError(f"Conflict engine id {self._engine_id} with local engine id")
        stated = self._sides.get("prefill" if self._role == "kv_consumer" else "decode", {})
        wrong_sizes = self.name in MOONCAKE and stated.get("tp_size") != peer["tp_size"]
        if life.kv_link_is_down(request.dp_rank) or wrong_sizes or peer["connector"] != self.name:
            raise ConnectionError(_FAILED)
        host.ask(address, peer["data_port"], {"request": name})

    def _on_handshake(self, message: Any) -> Any:
        if "done" in message:
            self._blocks_of[message["done"]].done = True
        tp_size = self._sizes["tp_size"]
        return {"engine_id": self._engine_id, "connector": self.name, "tp_size": tp_size, "data_port": self._data_port}

    def _on_data(self, message: Any) -> Any:
        name = message["request"]
        blocks = self._blocks_of.get(name) if self.name == LAYERWISE else self._blocks_of.pop(name, None)
        if not (blocks and blocks.reachable):
            return {"error": _FAILED}
        blocks.filled = True
        return {}


def _log(level: str, text: str) -> None:
    life.log_as_vllm(text, level=level, who="Worker")


def _join_pool(backend: str) -> None:
    variable = "MOONCAKE_CONFIG_PATH" if backend == "mooncake" else "MMC_LOCAL_CONFIG_PATH"
    if variable not in os.environ:
        life.fail(f"ValueError: The environment variable '{variable}' is not set.")
    text = services.read_config(Path(os.environ[variable]))
    if backend == "mooncake":
        services.join(json.loads(text or "{}").get("master_server_address", ""))
    else:
        for url in re.findall(r"(?m)^[\w.]+_url\s*=\s*(tcp://\S+)", text):
            services.join(url)
