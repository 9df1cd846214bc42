"""Stand-ins for vllm-router, sglang-router and sgl-router."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable

from . import host, life, proxies, web
from .flags import Flags, refuse


def vllm_router(flags: Flags) -> None:
    life.begin("vllm-router")
    prefills, workers = _listed(flags, "vllm-pd-disaggregation")
    _route(flags, "127.0.0.1", prefills, workers, lambda words, request: proxies.prefilled(words[0], request))


def sglang_router(flags: Flags) -> None:
    life.begin("sglang-router")
    prefills, workers = _listed(flags, "pd-disaggregation")
    _route(flags, "0.0.0.0", prefills, workers, _prefilled_by_sglang)


def sgl_router(flags: Flags) -> None:
    life.begin("sgl-router")
    if not (flags.has("model-id") and flags.has("worker-urls")):
        refuse("the following required arguments were not provided: --model-id, --worker-urls")
    prefills, workers = [], []
    for url in flags.values("worker-urls"):
        info = web.fetch(url, web.Request("GET", "/server_info"))
        if info["disaggregation_mode"] == "prefill":
            prefills.append([url, str(info["disaggregation_bootstrap_port"])])
        else:
            workers.append(url)
    _route(flags, "127.0.0.1", prefills, workers, _prefilled_by_sglang)


def _prefilled_by_sglang(words: list[str], request: web.Request) -> web.Request:
    url, port = [*words, "8998"][:2]
    room = {"bootstrap_host": host.split(url)[0], "bootstrap_port": int(port)}
    request = request._replace(body={**request.body, **room, "bootstrap_room": random.getrandbits(63)})
    web.fetch(url, request._replace(body={**request.body, "stream": False}))
    return request


def _listed(flags: Flags, switch: str) -> tuple[list[list[str]], list[str]]:
    """The prefill servers and the others, once all of them listen. It also opens the metrics port."""
    prefills = flags.every("prefill") if flags.has(switch) else []
    workers = [words[0] for words in flags.every("decode")] if flags.has(switch) else flags.values("worker-urls")
    if not workers or (flags.has(switch) and not prefills):
        refuse(f"give --worker-urls, or --{switch} with --prefill and --decode")
    for url in workers + [words[0] for words in prefills]:
        host.dial(*host.split(url), host.PATIENCE).close()
    web.serve(host.bind("", flags.number("prometheus-port", default=29000)), lambda _: web.Reply())
    return prefills, workers


def _route(
    flags: Flags,
    address: str,
    prefills: list[list[str]],
    workers: list[str],
    prefilled: Callable[[list[str], web.Request], web.Request],
) -> None:
    next_prefill, next_worker = itertools.cycle(prefills), itertools.cycle(workers)

    def app(request: web.Request) -> web.Reply:
        if request.path in ("/health", "/liveness", "/readiness"):
            return web.Reply()
        if prefills and request.method == "POST":
            request = prefilled(next(next_prefill), request)
        return web.call(next(next_worker), request)

    proxies.run(flags.text("host", default=address), flags.number("port", default=30000), app)
