"""Stand-ins for vllm-router and sglang-router."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable

from . import host, life, proxies, web
from .flags import Flags, refuse


def vllm_router(flags: Flags) -> None:
    life.begin("vllm-router")
    _route(flags, "127.0.0.1", "vllm-pd-disaggregation", lambda words, request: proxies.prefilled(words[0], request))


def sglang_router(flags: Flags) -> None:
    def prefilled(words: list[str], request: web.Request) -> web.Request:
        url, port = [*words, "8998"][:2]
        room = {"bootstrap_host": host.split(url)[0], "bootstrap_port": int(port)}
        request = request._replace(body={**request.body, **room, "bootstrap_room": random.getrandbits(63)})
        web.fetch(url, request._replace(body={**request.body, "stream": False}))
        return request

    life.begin("sglang-router")
    _route(flags, "0.0.0.0", "pd-disaggregation", prefilled)


def _route(flags: Flags, address: str, switch: str, prefilled: Callable[[list[str], web.Request], web.Request]) -> None:
    prefills = flags.every("prefill") if flags.has(switch) else []
    workers = [words[0] for words in flags.every("decode")] if flags.has(switch) else flags.values("worker-urls")
    if not workers or (flags.has(switch) and not prefills):
        refuse(f"give --worker-urls, or --{switch} with --prefill and --decode")
    for url in workers + [words[0] for words in prefills]:
        host.dial(*host.split(url), host.PATIENCE).close()
    web.serve(host.bind("", flags.number("prometheus-port", default=29000)), lambda _: web.Reply())
    next_prefill, next_worker = itertools.cycle(prefills), itertools.cycle(workers)

    def app(request: web.Request) -> web.Reply:
        if request.path in ("/health", "/liveness", "/readiness"):
            return web.Reply()
        if prefills and request.method == "POST":
            request = prefilled(next(next_prefill), request)
        return web.call(next(next_worker), request)

    proxies.run(flags.text("host", default=address), flags.number("port", default=30000), app)
