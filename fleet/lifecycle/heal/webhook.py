"""Post a text to a chat's webhook. Its URL is a secret, so no error here quotes it, or what the server said."""

from __future__ import annotations

import base64
import hmac
import http.client
import json
import os
import time
import urllib.error
import urllib.request
from concurrent.futures import wait
from dataclasses import dataclass, field
from urllib.parse import urlencode, urlsplit

from fleet.errors import BadInput, Failed
from fleet.inventory import Alerts
from fleet.lifecycle.client import parsed
from fleet.ssh.threads import in_background

SECONDS = 10
TEXT_BYTES = 3000  # even if JSON escapes every byte, this is within Feishu's 20 KB
WECOM_BYTES = 2048
_CODES = {"feishu": "code", "dingtalk": "errcode", "wecom": "errcode"}  # these report a refusal with status 200


class NotTaken(Failed):
    """The server works, and refuses this message."""


@dataclass(frozen=True)
class Webhook:
    format: str
    url: str = field(repr=False)
    secret: str = field(default="", repr=False)

    @classmethod
    def of(cls, alerts: Alerts) -> Webhook:
        url = _variable("url_env", alerts.url_env)
        if not _is_http(url):
            raise BadInput(
                f"alerts.url_env names {alerts.url_env}, which does not hold an http or https URL",
                fix="Copy the webhook's whole address into it.",
            )
        return cls(alerts.format, url, _variable("secret_env", alerts.secret_env) if alerts.secret_env else "")

    def post(self, deployment: str, text: str) -> None:
        """Raises Failed. The limit also covers a name lookup that hangs, and a reply that trickles."""
        url, body = self.request(deployment, text, time.time())
        sending = in_background(lambda: self._send(url, body))
        if not wait([sending], SECONDS).done:
            raise Failed(f"it did not answer within {SECONDS} s")
        sending.result()

    def request(self, deployment: str, text: str, now: float) -> tuple[str, dict[str, object]]:
        """The URL and the body. The text starts with `fleet`, for a robot's keyword filter."""
        text = _cut(f"fleet {deployment}: {text}", WECOM_BYTES if self.format == "wecom" else TEXT_BYTES)
        if self.format == "feishu":
            seconds = str(int(now))
            signed = {"timestamp": seconds, "sign": _sign(f"{seconds}\n{self.secret}", "")} if self.secret else {}
            return self.url, {**signed, "msg_type": "text", "content": {"text": text}}
        if self.format == "slack":  # without the escapes, a log line could mention a whole channel
            return self.url, {"text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")}
        if self.format == "json":
            return self.url, {"deployment": deployment, "text": text, "time": int(now)}
        url = urlsplit(self.url)
        if self.format == "dingtalk" and self.secret:
            stamp = str(int(now * 1000))
            query = urlencode({"timestamp": stamp, "sign": _sign(self.secret, f"{stamp}\n{self.secret}")})
            url = url._replace(query="&".join(filter(None, [url.query, query])))
        return url.geturl(), {"msgtype": "text", "text": {"content": text}}

    def _send(self, url: str, body: dict[str, object]) -> None:
        data = json.dumps(body, ensure_ascii=False).encode()
        request = urllib.request.Request(url, data, {"Content-Type": "application/json; charset=utf-8"})
        try:
            with urllib.request.build_opener(_NoRedirects).open(request, timeout=SECONDS) as response:
                reply = parsed(response.read(65536))
        except urllib.error.HTTPError as error:
            error.close()
            kind = NotTaken if 400 <= error.code < 500 and error.code != 429 else Failed
            raise kind(f"it answered HTTP {error.code}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            number = getattr(cause, "errno", None) if isinstance(cause, ConnectionError) else None
            raise Failed(f"it cannot be reached ({os.strerror(number) if number else type(cause).__name__})") from None
        if key := _CODES.get(self.format):
            code = reply.get(key) if isinstance(reply, dict) else None
            if not isinstance(code, int):
                raise Failed(f"its reply is not that of {self.format}")
            if code:
                raise NotTaken(f"it refused the message, with {key} {code}")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, and its 200 would pass for a delivery."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _variable(key: str, name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise BadInput(f"alerts.{key} names {name}, which is not set", fix=f"Run `export {name}=...` first.")


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return is_whole and url.isascii() and url.isprintable() and " " not in url


def _sign(key: str, message: str) -> str:
    return base64.b64encode(hmac.digest(os.fsencode(key), os.fsencode(message), "sha256")).decode()


def _cut(text: str, limit: int) -> str:
    data = text.encode(errors="replace")
    return data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."
