"""setup, sysctl, uri and wait_for."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import tenacity

from fleet.errors import BadInput, Failed
from fleet.playbook.options import as_list
from fleet.playbook.task import Call, Result, Task
from fleet.remote.builtin import edits, system
from fleet.tasks.builtin.files import number_of, text_of, with_diff

if TYPE_CHECKING:
    from fleet.remote.builtin.types import Match

# A response's headers become keys of the result. The server must not be able to set these.
_OWN_KEYS = ("failed", "changed", "skipped", "unreachable", "json", "diff", "ansible_facts", "_shown", "_included")


def _setup(call: Call) -> Result:
    facts = call.connect().call(system.facts, environment=dict(call.environment))
    patterns = [str(pattern) for pattern in as_list(call.args.get("filter")) if pattern] or ["*"]
    patterns = [f"ansible_{one.strip().removeprefix('ansible_')}" for pattern in patterns for one in pattern.split(",")]
    named = {f"ansible_{key}": value for key, value in facts.items()}
    return {"ansible_facts": {name: named[name] for name in named if any(fnmatchcase(name, one) for one in patterns)}}


def _sysctl(call: Call) -> Result:
    value = call.args.get("value", "")
    result = call.connect().call(
        edits.sysctl,
        name=text_of(call, "name"),
        value=str(int(value) if isinstance(value, bool) else value),
        check=call.check,
        diff=call.diff,
        state=call.args.get("state", "present"),
        sysctl_file=str(call.args.get("sysctl_file", "/etc/sysctl.conf")),
        reload=call.args.get("reload", True),
        sysctl_set=call.args.get("sysctl_set", False),
    )
    return dict(with_diff(result))


def _uri(call: Call) -> Result:
    from fleet.remote.builtin import uri  # slow to import, and most playbooks do not need it

    if call.check:
        return {"skipped": True, "msg": "uri does not run with --check"}
    args, kind = call.args, call.args.get("body_format", "raw")
    if not isinstance(args.get("headers", {}), dict):
        raise Failed("headers must be a map")
    headers = {str(key).title(): str(value) for key, value in args.get("headers", {}).items()}
    body = args.get("body")
    if kind != "raw":
        headers.setdefault(
            "Content-Type", "application/json" if kind == "json" else "application/x-www-form-urlencoded"
        )
    if body is not None and not isinstance(body, str):
        body = urlencode(body, doseq=True) if kind == "form-urlencoded" else json.dumps(body, default=str)
    reply = call.connect().call(
        uri.request,
        url=str(args["url"]),
        method=str(args.get("method", "GET")).upper(),
        body=body,
        headers=headers,
        timeout=number_of(call, "timeout", 30),
        verify=args.get("validate_certs", True),
        proxies=dict(call.environment) if args.get("use_proxy", True) else None,
    )
    result: Result = {name: value for name, value in reply["headers"].items() if name not in _OWN_KEYS}
    result.update({key: value for key, value in reply.items() if key != "headers"})
    if "json" in reply["headers"].get("content_type", ""):
        with contextlib.suppress(ValueError):
            result["json"] = json.loads(reply["content"])
    if not args.get("return_content"):
        result.pop("content", None)
    wanted = [word.strip() for code in as_list(args.get("status_code", 200)) for word in str(code).split(",")]
    if str(reply["status"]) not in wanted:
        result.update(
            failed=True, msg=f"Status code was {reply['status']} and not [{', '.join(wanted)}]: {reply['msg']}"
        )
    return result


def _wait_for(call: Call) -> Result:
    from fleet.remote.builtin import uri  # slow to import, and most playbooks do not need it

    if call.check:
        return {"skipped": True, "msg": "wait_for does not run with --check"}
    args, began = call.args, time.monotonic()
    timeout, state = number_of(call, "timeout", 300), args.get("state", "started")
    host, port, path = str(args.get("host", "127.0.0.1")), int(number_of(call, "port", 0)), args.get("path")
    time.sleep(number_of(call, "delay", 0) if port or path else timeout)
    must_be_there = state in ("started", "present")

    def probe() -> Match | None:
        return call.connect().call(
            uri.find_match,
            host=host,
            port=port,
            path=path,
            pattern=args.get("search_regex") if must_be_there else None,
            timeout=number_of(call, "connect_timeout", 5),
        )

    match: Match | None = None
    if port or path:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda found: (found is not None) != must_be_there),
            stop=lambda _: time.monotonic() - began >= timeout,
            wait=tenacity.wait_fixed(number_of(call, "sleep", 1)),
        )
        try:
            match = retrying(probe)
        except tenacity.RetryError:
            message = f"Timeout when waiting for {path or f'{host}:{port}'} to be {state}"
            return {"failed": True, "elapsed": int(time.monotonic() - began), "msg": args.get("msg", message)}
    result: Result = {"state": state, "port": port or None, "path": path, "elapsed": int(time.monotonic() - began)}
    return {**result, **match} if match else result


def _check_wait(args: Mapping[str, Any], folder: Path) -> None:
    if "port" in args and "path" in args:
        raise BadInput("wait_for takes port or path, not both", fix="Keep one.")


def _check_sysctl(args: Mapping[str, Any], folder: Path) -> None:
    if args.get("state", "present") == "present" and args.get("value") is None:
        raise BadInput("sysctl needs a value", fix="Add it.")


SETUP = Task(_setup, ("filter",), module="ansible.builtin.setup")
SYSCTL = Task(
    _sysctl,
    options=("name", "value", "state", "sysctl_file", "reload", "sysctl_set"),
    required=("name",),
    choices={"state": ("present", "absent")},
    flags=("reload", "sysctl_set"),
    validate=_check_sysctl,
    module="ansible.posix.sysctl",
)
_URI_FLAGS = ("return_content", "validate_certs", "use_proxy")
URI = Task(
    _uri,
    options=("url", "method", "body", "body_format", "headers", "status_code", "timeout", *_URI_FLAGS),
    required=("url",),
    choices={"body_format": ("raw", "json", "form-urlencoded")},
    flags=_URI_FLAGS,
    module="ansible.builtin.uri",
)
WAIT_FOR = Task(
    _wait_for,
    options=("host", "port", "path", "search_regex", "state", "timeout", "delay", "sleep", "connect_timeout", "msg"),
    choices={"state": ("started", "stopped", "present", "absent")},
    validate=_check_wait,
    module="ansible.builtin.wait_for",
)
