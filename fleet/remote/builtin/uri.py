"""What `uri` and `wait_for` see from a host."""

from __future__ import annotations

import contextlib
import http.client
import os
import re
import socket
import ssl
import urllib.error
import urllib.request

from fleet.remote.builtin import files
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.remote.builtin.types import Match, UriReply

MAX_BYTES = 8 * 1024 * 1024


@work("waiting for the answer to the task's request", limit=None)
def request(
    url: str,
    method: str,
    body: str | None,
    headers: dict[str, str],
    timeout: float,
    verify: bool,
    proxies: dict[str, str] | None,
) -> UriReply:
    """`proxies` is the task's environment, laid over the host's; None goes direct."""
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError(f"'{url}' must start with http:// or https://")
    wanted = urllib.request.Request(url, None if body is None else body.encode(), headers, method=method)
    variables = {} if proxies is None else {**os.environ, **proxies}
    routes = {key.lower()[:-6]: value for key, value in variables.items() if key.lower().endswith("_proxy") and value}
    if urllib.request.proxy_bypass_environment(wanted.host, routes):  # type: ignore[attr-defined]
        routes = {}
    handlers: list[urllib.request.BaseHandler] = [urllib.request.ProxyHandler(routes)]
    if not verify:
        handlers.append(urllib.request.HTTPSHandler(context=ssl._create_unverified_context()))
    try:
        try:
            response = urllib.request.build_opener(*handlers).open(wanted, timeout=timeout)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            content = response.read(MAX_BYTES + 1)
    except (OSError, http.client.HTTPException) as error:
        return {"status": -1, "url": url, "msg": f"Request failed: {error}", "content": "", "headers": {}}
    if len(content) > MAX_BYTES:
        raise ValueError(f"the answer from {url} is larger than {MAX_BYTES >> 20} MiB")
    return {
        "status": response.getcode(),
        "url": response.geturl(),
        "msg": response.reason,
        "redirected": response.geturl() != url,
        "content": content.decode(errors="replace"),
        "headers": {key.lower().replace("-", "_"): value for key, value in response.headers.items()},
    }


@work("looking at the task's port or file", limit="slow")
def find_match(host: str, port: int, path: str | None, pattern: str | None, timeout: float) -> Match | None:
    """None until the file or port is there and shows the pattern."""
    regex = re.compile(pattern or "", re.MULTILINE)
    match = None
    with contextlib.suppress(OSError):
        if path and not pattern:
            match = regex.search("") if os.path.exists(files.expand(path)) else None
        elif path:
            with open(files.expand(path), errors="replace", encoding="utf-8") as file:
                match = regex.search(file.read())
        else:
            with socket.create_connection((host, port), timeout) as connection:
                data, match = b"", regex.search("")
                while not match and len(data) < MAX_BYTES:
                    chunk = connection.recv(65536)
                    if not chunk:
                        break
                    data += chunk
                    match = regex.search(data.decode(errors="replace"))
    return {"match_groups": list(match.groups()), "match_groupdict": match.groupdict()} if match else None
