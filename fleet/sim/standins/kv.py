"""vLLM's KV connectors. Decode really gets each request's cache from prefill, over the KV ports."""

from __future__ import annotations

import json
import os
import re
import uuid
from pathlib import Path
from typing import Any

from . import answers, host, life, services, web

LAYERWISE = "MooncakeLayerwiseConnector"
NIXL = "NixlConnector"
MOONCAKE = ("MooncakeConnectorV1", "MooncakeHybridConnector", LAYERWISE)
# Real connectors whose own wiring is not imitated: they move KV over a port that the system picks.
OTHERS = re.compile(
    r"(Mooncake|LLMDataDistCMgr|LMCache\w*|UCM|P2pNccl|SharedStorage|Example|\w*Offload(ing)?|MoRIIO)Connector(V1)?"
)
STORES = ("AscendStoreConnector", "MooncakeConnectorStoreV1")


class Connector:
    def __init__(self, config: Any, sizes: dict[str, int], workers: range) -> None:
        self.name = ""
        self.hits = 0
        self._sizes = sizes
        self._caches: dict[str, Any] = {}
        self._engine_id = str(config.get("engine_id", uuid.uuid4()))
        several = config.get("kv_connector") == "MultiConnector"
        for part in config["kv_connector_extra_config"]["connectors"] if several else filter(None, [config]):
            if part["kv_connector"] in STORES:
                _join_pool(part.get("kv_connector_extra_config", {}).get("backend", "mooncake"))
            else:
                self._open(part, workers)

    def _open(self, config: Any, workers: range) -> None:
        self.name, self._role = config["kv_connector"], config["kv_role"]
        self._blocks = config.get("kv_connector_extra_config", {})
        if self.name not in (*MOONCAKE, NIXL) and not (
            OTHERS.fullmatch(self.name) or "kv_connector_module_path" in config
        ):
            life.fail(f"ValueError: Unsupported connector type: {self.name}")
        if self.name == NIXL:
            self._address = os.environ.get("VLLM_NIXL_SIDE_CHANNEL_HOST", "localhost")
            base = int(os.environ.get("VLLM_NIXL_SIDE_CHANNEL_PORT", "5600"))
            per_rank = self._sizes["tp_size"] * self._sizes["pp_size"]
            ports = [base + worker // per_rank for worker in workers if worker % per_rank == 0]
        else:
            self._address = os.environ.get("VLLM_HOST_IP", "0.0.0.0")
            ports = [0]
        if self.name in MOONCAKE:
            self._check_sizes()
            ports = [int(config.get("kv_port", 14579)) + worker for worker in workers]
        if self.name == NIXL or self._role != ("kv_producer" if self.name == LAYERWISE else "kv_consumer"):
            self._ports = [host.answer(self._address, port, self._on_message) for port in ports]

    def _check_sizes(self) -> None:
        if not all({"tp_size", "dp_size"} <= set(self._blocks.get(side, ())) for side in ("prefill", "decode")):
            life.fail("AssertionError: kv_connector_extra_config needs tp_size and dp_size for prefill and decode")
        conflict = self._conflict("prefill" if self._role == "kv_producer" else "decode", self._sizes)
        if conflict:
            life.fail(f"ValueError: {conflict}")
        prefill, decode = self._blocks["prefill"]["tp_size"], self._blocks["decode"]["tp_size"]
        if self.name != LAYERWISE and prefill < decode:
            life.fail(f"ValueError: prefill_tp_size: {prefill} must be greater than or equal to the decode_tp_size")

    def _conflict(self, side: str, sizes: dict[str, int]) -> str:
        for key, kind in (("tp_size", "tensor"), ("dp_size", "data"), ("pp_size", "pipeline")):
            stated = self._blocks.get(side, {}).get(key, 1)
            if self.name in MOONCAKE and stated != sizes[key]:
                return f"KV transfer '{side}' config has a conflicting {kind} parallel size: {stated}, not {sizes[key]}"
        return ""

    def _on_message(self, message: Any) -> Any:
        if "cache" in message:
            self._caches[message["request"]] = message["cache"]
            return {}
        return self._caches.pop(message["request"], {"error": "Mooncake transfer failed: no such request here"})

    def transfer(self, body: Any) -> Any:
        """Do this side's part for a request. Returns the reply's `kv_transfer_params`."""
        asked = body.get("kv_transfer_params") or {}
        if self.name and asked.get("do_remote_decode") and self._role != "kv_consumer":
            return self._produce(asked, answers.tokens(body))
        if self.name and asked.get("do_remote_prefill") and self._role != "kv_producer":
            self._consume(asked)
        return None

    def _whereabouts(self, request: str) -> dict[str, Any]:
        return {"remote_host": self._address, "remote_port": self._ports[0], "remote_request_id": request}

    def _produce(self, asked: Any, tokens: int) -> Any:
        cache = {"tokens": tokens, "engine_id": self._engine_id, "sizes": self._sizes, "connector": self.name}
        if self.name == LAYERWISE:
            host.ask(
                asked["remote_host"], asked["remote_port"], {"request": asked["remote_request_id"], "cache": cache}
            )
            return None
        request = uuid.uuid4().hex
        self._caches[request] = cache
        return {"do_remote_prefill": True, "do_remote_decode": False, **self._whereabouts(request)}

    def _consume(self, asked: Any) -> None:
        if self.name == LAYERWISE:
            call_back = {"do_remote_decode": True, **self._whereabouts(asked["request_id"])}
            web.fetch(asked["metaserver"], web.Request("POST", "/v1/metaserver", call_back))
            cache = self._caches.pop(asked["request_id"], None)
        else:
            cache = host.ask(asked["remote_host"], asked["remote_port"], {"request": asked["remote_request_id"]})
        if not cache or cache["connector"] != self.name:
            raise ConnectionError(f"KV transfer failed: prefill does not use {self.name}")
        if cache["engine_id"] == self._engine_id:
            raise ConnectionError(f"Conflict engine id {self._engine_id} with local engine id")
        if self._conflict("prefill", cache["sizes"]):
            raise ConnectionError(self._conflict("prefill", cache["sizes"]))
        self.hits += cache["tokens"]
        life.say(f"INFO KV cache transfer of {cache['tokens']} tokens from engine {cache['engine_id']} succeeded")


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
