"""Stand-ins for the KV pools' services, and the stub that replaces a user's own program."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path

from . import answers, host, life, web
from .flags import Flags


def read_config(path: Path) -> str:
    """A file's text. Under --sim, one that exists only on the real hosts reads as empty."""
    return "" if host.ADDRESS and not path.exists() else path.read_text(encoding="utf-8")


def join(url: str, patience: float = 0) -> None:
    """Register with a service, unless it is outside the simulation."""
    if url and host.is_simulated(host.split(url)[0]):
        host.ask(*host.split(url), {}, patience)
        life.say(f"Connected to {url}")


def _listen(urls: list[str]) -> None:
    for url in urls:
        host.answer(*host.split(url), lambda _: {})
        life.say(f"Listening on {url}")


def mooncake_master(flags: Flags) -> None:
    life.begin("mooncake_master")
    life.load()
    web.serve(host.bind("", flags.number("metrics-port", default=9003)), lambda _: web.Reply())
    _listen([f"{flags.text('rpc-address', default='0.0.0.0')}:{flags.number('port', 'rpc-port', default=50051)}"])
    life.say("Master service started")
    life.ready()


def meta_service(flags: Flags) -> None:
    life.begin("memcache meta service")
    path = flags.text("config-path") or os.environ.get("MMC_META_CONFIG_PATH")
    text = read_config(Path(path)) if path else ""
    given = json.loads(text or "{}") if flags.has("config-path") else dict(re.findall(r"(\w+_url)\s*=\s*(\S+)", text))
    life.load()
    defaults = {"metrics_url": 8000, "config_store_url": 6000, "meta_service_url": 5000}
    _listen([given.get(key, f"127.0.0.1:{port}") for key, port in defaults.items()])
    life.ready()


class MetaService:
    @staticmethod
    def main() -> None:
        meta_service(Flags([]))


def stub(flags: Flags) -> None:
    """Answers anything on each of `--ports`."""

    def app(request: web.Request) -> web.Reply:
        reply = answers.models(["stub"]) if request.path == "/v1/models" else answers.infer(request, "a command")
        return web.document({"text": "simulated"}) if reply is web.NOT_FOUND else reply

    life.begin("command")
    life.say(f"Not run: {' '.join(sys.argv[1:]).partition('-- ')[2]}")
    life.load()
    for port in sorted(set(flags.values("ports"))):
        web.serve(host.bind("", int(port)), app)
    life.ready()
