"""A stand-in for `sglang serve`."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import socket
import time
from pathlib import Path
from typing import Any

from . import READY, answers, capacity, host, life, profiler, ranks, services, web
from .flags import Flags, refuse

_COUNTS = {
    "running": "num_running_reqs",
    "waiting": "num_queue_reqs",
    "held": "token_usage",
    "tokens": "realtime_tokens_total",
    "cache_queries": "prompt_tokens_total",
    "cache_hits": "cached_tokens_total",
}


def main(flags: Flags) -> None:
    if flags.words[:1] != ["serve"]:
        refuse(f"unrecognized arguments: {' '.join(flags.words)}")
    serve(flags)


def serve(flags: Flags) -> None:
    life.begin("sglang")
    model = flags.text("model-path", "model") or refuse("the following arguments are required: --model-path")
    tp = flags.number("tp-size", "tp", "tensor-parallel-size", default=1)
    dp = flags.number("dp-size", "dp", "data-parallel-size", default=1)
    pp = flags.number("pp-size", "pipeline-parallel-size", default=1)
    nodes, node = flags.number("nnodes", default=1), flags.number("node-rank", default=0)
    divides = flags.has("enable-dp-attention")
    if tp * pp % nodes:
        life.fail("AssertionError: tp_size must be divisible by number of nodes")
    if divides and tp % dp:
        life.fail("AssertionError: tp_size must be divisible by dp_size")
    if nodes > 1 and not flags.has("dist-init-addr"):
        life.fail("AssertionError: --nnodes above 1 needs --dist-init-addr")
    life.check_model(model)
    life.check_nics()
    world = tp * pp * (1 if divides else dp)
    count = world // nodes
    life.start_worker("sglang::scheduler", count, dies_with_parent=True)
    _log("Init parallel begin.")
    meeting = host.split(flags.text("dist-init-addr", default="127.0.0.1:0"))
    peers = ranks.meet(*meeting, range(node * count, (node + 1) * count), world, {"tp": tp, "dp": dp, "pp": pp})
    _log("Load weight begin.")
    life.load(1, shows_bar=True)
    for line in ("Load weight end.", "Memory pool end.", "Capture npu graph begin.", "Capture npu graph end."):
        _log(line)
    _join_stores(flags, node)
    _log("max_total_num_tokens=131072")
    listener = host.bind(flags.text("host", default="127.0.0.1"), flags.number("port", default=30000))
    if node:
        _follow(listener, peers)
    web.serve(listener, _Api(flags, flags.text("served-model-name", default=model), peers).answer)
    _log("The server is fired up and ready to roll!")
    life.ready()
    _log("Received sigquit from a child process. It usually means the child failed.")
    life.leave(1)


def _log(text: str) -> None:
    life.say(f"[{time.strftime('%Y-%m-%d %H:%M:%S')}] {text}")


def _join_stores(flags: Flags, node: int) -> None:
    if flags.text("hicache-storage-backend-extra-config").startswith("{"):
        pool = flags.document("hicache-storage-backend-extra-config")
        for key in ("meta_service_url", "config_store_url", "master_server_address"):
            services.join(pool.get(key, ""))
    if flags.has("disaggregation-mode") and flags.text("disaggregation-transfer-backend") == "ascend":
        store = os.environ.get("ASCEND_MF_STORE_URL") or life.fail("ValueError: ASCEND_MF_STORE_URL is not set")
        if flags.text("disaggregation-mode") == "prefill" and node == 0:
            with contextlib.suppress(OSError):  # only the first prefill gets this port
                host.answer(*host.split(store), lambda _: {})
        services.join(store, host.PATIENCE)


def _follow(listener: socket.socket, peers: list[socket.socket]) -> None:
    """A follower answers 200 whatever the state of its instance, and leaves only when rank 0 does."""
    healthy = ("/health", "/health_generate", "/ping")
    web.serve(listener, lambda request: web.Reply() if request.path in healthy else web.NOT_FOUND)
    signal.signal(signal.SIGTERM, lambda *_: _log("SIGTERM received; waiting for rank 0 to shut down"))
    _log("Dummy health check server started")
    life.say(READY)
    ranks.lost(peers, wait=None)
    life.leave(0)


class _Api:
    def __init__(self, flags: Flags, name: str, peers: list[socket.socket]) -> None:
        config = services.read_config(Path(flags.text("config"))) if flags.has("config") else ""
        keys = [key.replace("''", "'") for key in re.findall(r"(?m)^api-key: '(.*)'$", config)]
        self.name, self.peers, self.key = name, peers, flags.text("api-key", default="".join(keys))
        self.mode = flags.text("disaggregation-mode", default="null")
        self.bootstrap_port = flags.number("disaggregation-bootstrap-port", default=8998)
        self.rooms: dict[int, Any] = {}
        self.has_metrics, self.profiler = flags.has("enable-metrics"), profiler.Profiler("/tmp")
        self.engine = capacity.Engine(
            flags.size("max-running-requests", default=256),
            flags.size("chunked-prefill-size", default=8192),
            copies=flags.number("dp-size", "dp", "data-parallel-size", default=1),
            caches=not flags.has("disable-radix-cache"),
        )
        if self.mode == "prefill":
            host.answer(flags.text("host"), self.bootstrap_port, lambda asked: self.rooms.pop(asked["room"], {}))

    def answer(self, request: web.Request) -> web.Reply:
        if ranks.lost(self.peers):
            return web.error(503, "a rank of this instance is gone")
        if request.path == "/health_generate" or request.method == "POST":
            life.wait_for_worker()
        if request.path in ("/health", "/health_generate", "/ready"):
            return web.Reply()
        if request.path == "/metrics" and self.has_metrics:
            labels = 'tp_rank="0",mode="decode"'
            lines = (f"sglang:{name}{{{labels}}} {count}\n" for name, count in self.engine.metrics(_COUNTS).items())
            return web.Reply(200, "".join(lines).encode(), "text/plain")
        if self.key and request.authorization != f"Bearer {self.key}":
            return web.UNAUTHORIZED
        if request.path == "/v1/models":
            return answers.models([self.name])
        if request.path in profiler.ROUTES:
            return self.profiler.answer(request)
        if request.path == "/server_info":
            return web.document(
                {"disaggregation_mode": self.mode, "disaggregation_bootstrap_port": self.bootstrap_port}
            )
        refusal = self._transfer(request) if self.mode != "null" and request.method == "POST" else None
        if refusal:
            return refusal
        if answers.is_benchmark(request):
            asked = {**request.body, "max_tokens": 1} if self.mode == "prefill" else request.body
            return answers.under_load(request._replace(body=asked), self.engine, self.mode == "decode", garbled=False)
        return answers.infer(request, self.name)

    def _transfer(self, request: web.Request) -> web.Reply | None:
        """The reply if it fails."""
        if "bootstrap_room" not in request.body:
            return web.error(400, "Disaggregated request received without bootstrap room id")
        room = request.body["bootstrap_room"]
        if self.mode == "prefill":
            self.rooms[room] = {"sent": not life.kv_link_is_down(0)}
        elif not _received(request.body) or life.kv_link_is_down(0):
            problem = f"Decode transfer failed for request rank=0 decode_req.req.bootstrap_room={room}"
            _log(f"{problem} with exception KVTransferError(bootstrap_room={room}): Failed to get kvcache")
            return web.error(500, problem)
        return None


def _received(body: Any) -> bool:
    """Prefill and decode get a request at the same time, so decode waits for prefill's part."""
    cache: dict[str, bool] = {}

    def arrived() -> bool:
        cache.update(host.ask(body["bootstrap_host"], body["bootstrap_port"], {"room": body["bootstrap_room"]}))
        return bool(cache)

    life.wait_until(arrived, "prefill")
    return cache["sent"]
