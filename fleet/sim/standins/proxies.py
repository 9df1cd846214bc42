"""Stand-ins for vllm-ascend's example proxies, with their habit of answering 200 when decode has failed."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from typing import Any

from . import answers, host, life, web
from .flags import Flags, refuse


def prefilled(prefill: str, request: web.Request) -> web.Request:
    """Run a request's prefill. Returns the request for decode, which says where the cache is."""
    first = {"stream": False, "max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
    reply = web.fetch(prefill, request._replace(body={**request.body, **first}))
    return request._replace(body={**request.body, "kv_transfer_params": reply.get("kv_transfer_params")})


def run(address: str, port: int, app: Callable[[web.Request], web.Reply]) -> None:
    life.load()
    web.serve(host.bind(address, port), app)
    life.say(f"INFO:     Application startup complete.\nINFO:     Uvicorn running on http://{address}:{port}")
    life.ready()


def _back_ends(flags: Flags, side: str) -> list[str]:
    hosts, ports = flags.values(f"{side}-hosts", f"{side}-host"), flags.values(f"{side}-ports", f"{side}-port")
    if len(hosts) != len(ports):
        life.fail(f"ValueError: Number of {side} hosts must match number of {side} ports")
    return list(map("{}:{}".format, hosts, ports))


def _encode(encoder: str, request: web.Request) -> None:
    if answers.parts(request.body, "image_url"):
        web.fetch(encoder, request._replace(body={**request.body, "stream": False, "max_tokens": 1}))


class _Balancer:
    """What the standard and the layerwise proxy share."""

    def __init__(self, flags: Flags) -> None:
        life.begin("proxy")
        self.address, self.port = flags.text("host", default="localhost"), flags.number("port", default=8000)
        prefills = _back_ends(flags, "prefiller") or ["localhost:8001"]
        decodes = _back_ends(flags, "decoder") or _back_ends(flags, "pd") or ["localhost:8002"]
        self.health = {"status": "ok", "prefill_instances": len(prefills), "decode_instances": len(decodes)}
        self.prefills, self.decodes = itertools.cycle(prefills), itertools.cycle(decodes)

    def answer(self, request: web.Request, prepare: Callable[[web.Request], web.Request]) -> web.Reply:
        if request.path == "/healthcheck":
            return web.document(self.health)
        if request.path not in answers.COMPLETIONS:
            return web.NOT_FOUND
        request = prepare(request._replace(authorization=f"Bearer {os.environ.get('OPENAI_API_KEY')}"))
        decode = next(self.decodes)
        try:
            reply = web.call(decode, request)
        except OSError as error:
            reply = web.error(502, str(error))
        if reply.status != 200:
            life.say(f"ERROR Error during streaming from decoder {decode}: {reply.body.decode(errors='replace')}")
        return (
            reply._replace(kind=reply.kind if reply.parts else "application/json")
            if reply.status == 200
            else web.Reply()
        )


def standard(flags: Flags) -> None:
    proxy = _Balancer(flags)

    def prepare(request: web.Request) -> web.Request:
        return prefilled(next(proxy.prefills), request)

    run(proxy.address, proxy.port, lambda request: proxy.answer(request, prepare))


def layerwise(flags: Flags) -> None:
    """Decode is asked first, and calls back to have prefill push the cache to it."""
    proxy = _Balancer(flags)
    if proxy.address in host.WILDCARDS:
        life.fail(f"ValueError: Wildcard Address {proxy.address} is not allowed for proxy")
    encoders = itertools.cycle(_back_ends(flags, "encoder"))
    waiting: dict[str, web.Request] = {}

    def prepare(request: web.Request) -> web.Request:
        if flags.has("encoder-hosts"):
            _encode(next(encoders), request)
        waiting[answers.request_id(request)] = request
        asked = {"do_remote_prefill": True, "metaserver": f"http://{proxy.address}:{proxy.port}/v1/metaserver"}
        return request._replace(body={**request.body, "kv_transfer_params": asked})

    def app(request: web.Request) -> web.Reply:
        if request.path != "/v1/metaserver":
            return proxy.answer(request, prepare)
        original = waiting.pop(request.body["request_id"])
        body: Any = {**original.body, "stream": False, "max_tokens": 1, "kv_transfer_params": request.body}
        return web.document(web.fetch(next(proxy.prefills), original._replace(body=body)))

    run(proxy.address, proxy.port, app)


def epd(flags: Flags) -> None:
    life.begin("EPD proxy")
    urls = {}
    for stage in ("encode", "prefill", "decode"):
        given = flags.text(f"{stage}-servers-urls") or refuse(f"--{stage}-servers-urls is required")
        urls[stage] = [] if given in ("disable", "none") else given.split(",")
    turns = {stage: itertools.cycle(each) for stage, each in urls.items()}

    def app(request: web.Request) -> web.Reply:
        if request.path == "/health":
            for url in itertools.chain(*urls.values()):
                web.fetch(url, request)
            return web.document({"proxy": "healthy"})
        if request.path not in (answers.CHAT, "/v1/models"):
            return web.NOT_FOUND
        request = request._replace(authorization=f"Bearer {os.environ.get('OPENAI_API_KEY')}")
        if request.path == answers.CHAT:
            _encode(next(turns["encode"]), request)
            request = prefilled(next(turns["prefill"]), request) if urls["prefill"] else request
        return web.call(next(turns["decode"]), request)

    run(flags.text("host", default="0.0.0.0"), flags.number("port", default=8000), app)
