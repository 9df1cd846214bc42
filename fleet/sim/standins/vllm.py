"""A stand-in for `vllm serve`."""

from __future__ import annotations

import os
import socket
import time

from . import answers, capacity, host, kv, life, profiler, ranks, web
from .flags import Flags, refuse

_COUNTS = {
    "running": "num_requests_running",
    "waiting": "num_requests_waiting",
    "held": "kv_cache_usage_perc",
    "tokens": "generation_tokens_total",
    "cache_queries": "prefix_cache_queries_total",
    "cache_hits": "prefix_cache_hits_total",
}


def main(flags: Flags) -> None:
    if flags.words[:1] != ["serve"] or len(flags.words) > 2:
        refuse(f"unrecognized arguments: {' '.join(flags.words)}")
    del flags.words[0]
    serve(flags)


def serve(flags: Flags) -> None:
    life.begin("vllm")
    model = flags.words[0] if flags.words else flags.text("model")
    names = flags.values("served-model-name") or [model]
    sizes = {
        "tp_size": flags.number("tensor-parallel-size", "tp", default=1),
        "dp_size": flags.number("data-parallel-size", "dp", default=1),
        "pp_size": flags.number("pipeline-parallel-size", "pp", default=1),
    }
    workers, world, meeting = _layout(flags, sizes)
    headless = flags.has("headless")
    if host.HARDWARE in host.ASCEND:
        _log("Platform plugin ascend is activated")
    _log("vLLM API server version simulated")
    _log(f"non-default args: {dict(flags.given, **{'api-key': ['***']} if flags.has('api-key') else {})}")
    if headless and flags.number("api-server-count", default=0) > 1:
        life.fail("ValueError: api_server_count can't be set in headless mode")
    life.check_model(model)
    life.check_nics()
    on_ray = flags.text("distributed-executor-backend") == "ray"
    core = life.start_worker("VLLM::EngineCore", 0 if on_ray else len(workers))
    address, port = flags.text("host", default="0.0.0.0"), flags.number("port", default=8000)
    # The port is bound at once and can be shared, but it listens only after the model is loaded.
    listener = None if headless else host.bind(address, port, shared=True)
    if headless:
        _log(f"Launching {len(workers) // sizes['tp_size'] or 1} data parallel engine(s) in headless mode")
    _log(f"Initializing a V1 LLM engine with config: model={model!r}", core)
    peers = ranks.meet(*meeting, workers, world, sizes)
    connector = kv.Connector(flags.document("kv-transfer-config"), sizes, workers)
    _load(flags, model, core, shows_bar=workers.start == 0)
    _check_ready_limit(sizes["dp_size"])
    if listener:
        _log(f"Starting vLLM API server 0 on http://{address}:{port}")
        web.serve(listener, _Api(flags, names, connector, peers).answer)
        life.say("INFO:     Application startup complete.")
    life.ready()
    _log("Engine core proc EngineCore_DP0 died unexpectedly, shutting down client.", level="ERROR")
    life.leave(0)  # as the real one does


def _layout(flags: Flags, sizes: dict[str, int]) -> tuple[range, int, tuple[str, int]]:
    """This process's workers, the number of all of them, and where they meet."""
    per_rank = sizes["tp_size"] * sizes["pp_size"]
    world, nodes = per_rank * sizes["dp_size"], flags.number("nnodes", "n", default=1)
    if nodes > 1:
        if world % nodes:
            life.fail(f"AssertionError: world_size={world} must be divisible by nnodes={nodes}.")
        count = world // nodes
        first = count * flags.number("node-rank", "r", default=0)
        meeting = flags.text("master-addr", default="127.0.0.1"), flags.number("master-port", default=29501)
    else:
        external = flags.has("data-parallel-rank", "dpn")
        count = per_rank * flags.number("data-parallel-size-local", "dpl", default=1 if external else sizes["dp_size"])
        first = per_rank * flags.number("data-parallel-rank", "dpn", "data-parallel-start-rank", "dpr", default=0)
        head = flags.text("data-parallel-address", "dpa", default="127.0.0.1")
        meeting = head, flags.number("data-parallel-rpc-port", "dpp", default=29550)
    return range(first, first + count), world, meeting


def _log(text: str, core: int = 0, level: str = "INFO") -> None:
    life.log_as_vllm(text, level, "EngineCore_DP0" if core else "APIServer", core)


def _load(flags: Flags, model: str, core: int, shows_bar: bool) -> None:
    began = time.monotonic()
    _log(f"Starting to load model {model}...", core)
    life.load(1, shows_bar)
    _log(f"Loading weights took {time.monotonic() - began:.2f} seconds", core)
    _log("GPU KV cache size: 131,072 tokens", core)
    if not flags.has("enforce-eager"):
        life.say("Capturing CUDA graphs (decode, FULL):   0%| | 0/2\rCapturing CUDA graphs (decode, FULL): 100%|#| 2/2")
        _log("Graph capturing finished in 0 secs, took 0.00 GiB", core)
    _log("init engine (profile, create kv cache, warmup model) took 0.00 seconds", core)


def _check_ready_limit(dp_size: int) -> None:
    """From 0.15, each DP rank has an API server, which waits only so long for the weights."""
    limit = int(os.environ.get("VLLM_ENGINE_READY_TIMEOUT_S", "600"))
    if dp_size > 1 and float(life.knob("PRETEND_LOAD_SECONDS", "0")) > limit:
        life.fail("TimeoutError: Timed out waiting for engines to send initial message on input socket.")


class _Api:
    def __init__(self, flags: Flags, names: list[str], connector: kv.Connector, peers: list[socket.socket]) -> None:
        self.keys = flags.values("api-key") or list(filter(None, [os.environ.get("VLLM_API_KEY")]))
        self.names, self.connector, self.peers = names, connector, peers
        self.prompt_tokens = 0
        self.profiler = profiler.Profiler(os.environ.get("VLLM_TORCH_PROFILER_DIR", ""))
        all_ranks = flags.number("data-parallel-size", "dp", default=1)
        self.engine = capacity.Engine(
            flags.number("max-num-seqs", default=256),
            flags.size("max-num-batched-tokens", default=8192),
            copies=1 if flags.has("data-parallel-rank", "dpn") else all_ranks,
            caches=not flags.has("no-enable-prefix-caching"),
        )

    def answer(self, request: web.Request) -> web.Reply:
        if self.keys and request.path.startswith("/v1") and request.authorization[len("Bearer ") :] not in self.keys:
            return web.UNAUTHORIZED
        if ranks.lost(self.peers):
            return web.error(503, "EngineDeadError: a rank of this instance is gone")
        if request.path in ("/health", "/ping"):
            return web.Reply()
        if request.path == "/v1/models":
            return answers.models(self.names)
        if request.path in profiler.ROUTES:
            return self.profiler.answer(request)
        if request.path == "/metrics":
            labels = f'engine="0",model_name="{self.names[0]}"'
            counters = {
                "external_prefix_cache_hits_total": self.connector.hits,
                "prompt_tokens_total": self.prompt_tokens,
                **self.engine.metrics(_COUNTS),
            }
            if self.connector.name == kv.NIXL:
                counters["nixl_bytes_transferred_sum"] = self.connector.nixl_bytes
            page = "".join(f"vllm:{name}{{{labels}}} {float(count)}\n" for name, count in counters.items())
            return web.Reply(200, page.encode(), "text/plain")
        model = request.body.get("model") or self.names[0]
        if model not in self.names:
            return web.error(404, f"The model `{model}` does not exist.")
        if request.method == "POST":
            life.wait_for_worker()
            self.prompt_tokens += answers.tokens(request.body)
        outcome = self.connector.transfer(request)
        if answers.is_benchmark(request):
            has_kv = bool((request.body.get("kv_transfer_params") or {}).get("do_remote_prefill"))
            return answers.under_load(request, self.engine, has_kv, outcome.garbled, kv_transfer_params=outcome.params)
        return answers.infer(request, model, garbled=outcome.garbled, kv_transfer_params=outcome.params)
