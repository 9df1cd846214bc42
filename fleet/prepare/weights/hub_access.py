"""Which endpoint a download asks, and which token it may show there. Pure."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from fleet.remote.prepare.weights import ENDPOINTS, TOKENS

HUBS = {"hf": "https://huggingface.co", "modelscope": "https://modelscope.cn"}


@dataclass(frozen=True)
class Login:
    """What one environment holds for a hub. Its tokens are meant for its endpoint, or else for the hub itself."""

    endpoint: str = ""
    exported: str = field(default="", repr=False)
    saved: str = field(default="", repr=False)  # by `hf auth login`


@dataclass(frozen=True)
class Access:
    mirror: str  # "" for the hub itself
    token: str | None = field(repr=False)  # None: the client uses its own login, and can renew it. "": none at all
    credential: str  # for messages


def choose_access(hub: str, stated: Collection[str], controller: Login, host: Login, engine: Login) -> Access:
    """`stated` are the names under `env`. `engine` is where the client runs, with `env` laid over it."""
    variable = TOKENS[hub]
    if variable in stated and engine.exported:
        return Access(_mirror(hub, engine.endpoint), engine.exported, f"{variable} under `env`")
    mirror = _mirror(hub, engine.endpoint or host.endpoint or controller.endpoint)
    named = any(name in stated for name in ENDPOINTS[hub])
    # An endpoint under `env` hides the one that the engine's own tokens were meant for.
    engines_endpoint = "" if named else engine.endpoint
    # Exporting a token for the command is the way to give one to the inventory's endpoint.
    exported_for = controller.endpoint or (mirror if named else "")
    offers: list[tuple[str, str, str | None, str]] = [
        (controller.exported, exported_for, controller.exported, f"the controller's {variable}"),
        (engine.exported, engines_endpoint, engine.exported, f"{variable} of the engine's environment"),
        (engine.saved, engines_endpoint, None, "the token saved in the engine's environment"),
        (host.exported, host.endpoint, host.exported, f"the host's {variable}"),
        (host.saved, host.endpoint, host.saved, "the token saved on the host"),
        (controller.saved, controller.endpoint, controller.saved, "the token saved on the controller"),
    ]
    for held, meant_for, token, credential in offers:
        if held and _mirror(hub, meant_for) == mirror:
            return Access(mirror, token, credential)
    if any(held for held, *_ in offers):
        return Access(mirror, "", "no token, since those that fleet found are for another endpoint")
    # ModelScope's saved login is a pickle, which fleet does not open.
    return Access(mirror, None if _mirror(hub, engines_endpoint) == mirror else "", "no token from fleet")


def _mirror(hub: str, endpoint: str) -> str:
    url = endpoint.strip().rstrip("/")
    if url and "://" not in url:
        url = f"https://{url}"
    return "" if url.lower().replace("://www.", "://") == HUBS[hub] else url
