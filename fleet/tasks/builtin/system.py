"""setup, sysctl, uri and wait_for."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import tenacity

from fleet.errors import BadInput, Failed
from fleet.playbook.options import as_list
from fleet.playbook.task import Call, Result, Task
from fleet.tasks.builtin.files import change


def _setup(call: Call) -> Result:
    facts = call.connect().call("builtin.system.facts")
    facts["env"].update(call.environment)
    return {"ansible_facts": {"ansible_facts": facts, **{f"ansible_{key}": value for key, value in facts.items()}}}


def _sysctl(call: Call) -> Result:
    arguments = dict(call.args)
    value = arguments.get("value", "")
    arguments["value"] = str(int(value) if isinstance(value, bool) else value)
    return change(call, "builtin.edits.sysctl", **arguments)


def _number(call: Call, option: str, default: float) -> float:
    try:
        return max(round(float(call.args.get(option, default)) * 1000), 0) / 1000  # round refuses nan and inf
    except (TypeError, ValueError, OverflowError):
        raise Failed(f"{option} must be a number, not '{call.args[option]}'") from None


def _uri(call: Call) -> Result:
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
    result: Result = call.connect().call(
        "builtin.uri.request",
        url=str(args["url"]),
        method=str(args.get("method", "GET")).upper(),
        body=body,
        headers=headers,
        timeout=_number(call, "timeout", 30),
        verify=args.get("validate_certs", True),
        proxies=call.environment if args.get("use_proxy", True) else None,
    )
    if "json" in result.get("content_type", ""):
        with contextlib.suppress(ValueError):
            result["json"] = json.loads(result["content"])
    if not args.get("return_content"):
        result.pop("content", None)
    wanted = [word.strip() for code in as_list(args.get("status_code", 200)) for word in str(code).split(",")]
    if str(result["status"]) not in wanted:
        result.update(
            failed=True, msg=f"Status code was {result['status']} and not [{', '.join(wanted)}]: {result['msg']}"
        )
    return result


def _wait_for(call: Call) -> Result:
    if call.check:
        return {"skipped": True, "msg": "wait_for does not run with --check"}
    args, began = call.args, time.monotonic()
    timeout, state = _number(call, "timeout", 300), args.get("state", "started")
    host, port, path = str(args.get("host", "127.0.0.1")), int(_number(call, "port", 0)), args.get("path")
    time.sleep(_number(call, "delay", 0) if port or path else timeout)
    wanted = state in ("started", "present")
    probe = {"host": host, "port": port, "path": path, "pattern": args.get("search_regex") if wanted else None}

    def reached() -> Any:
        seen = call.connect().call("builtin.uri.look", timeout=_number(call, "connect_timeout", 5), **probe)
        return seen if wanted else {} if seen is None else None

    seen = {}
    if port or path:
        seen = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda found: found is None),
            stop=lambda _: time.monotonic() - began >= timeout,
            wait=tenacity.wait_fixed(_number(call, "sleep", 1)),
            retry_error_callback=lambda _: None,
        )(reached)
    elapsed = int(time.monotonic() - began)
    if seen is None:
        message = f"Timeout when waiting for {path or f'{host}:{port}'} to be {state}"
        return {"failed": True, "elapsed": elapsed, "msg": args.get("msg", message)}
    return {"state": state, "port": port or None, "path": path, "elapsed": elapsed, **seen}


def _check_wait(args: Mapping[str, Any], folder: Path) -> None:
    if "port" in args and "path" in args:
        raise BadInput("wait_for takes port or path, not both", fix="Keep one.")


def _check_sysctl(args: Mapping[str, Any], folder: Path) -> None:
    if args.get("state", "present") == "present" and args.get("value") is None:
        raise BadInput("sysctl needs a value", fix="Add it.")


SETUP = Task(_setup)
SYSCTL = Task(
    _sysctl,
    options=("name", "value", "state", "sysctl_file", "reload", "sysctl_set"),
    required=("name",),
    choices={"state": ("present", "absent")},
    flags=("reload", "sysctl_set"),
    validate=_check_sysctl,
)
_URI_FLAGS = ("return_content", "validate_certs", "use_proxy")
URI = Task(
    _uri,
    options=("url", "method", "body", "body_format", "headers", "status_code", "timeout", *_URI_FLAGS),
    required=("url",),
    choices={"body_format": ("raw", "json", "form-urlencoded")},
    flags=_URI_FLAGS,
)
WAIT_FOR = Task(
    _wait_for,
    options=("host", "port", "path", "search_regex", "state", "timeout", "delay", "sleep", "connect_timeout", "msg"),
    choices={"state": ("started", "stopped", "present", "absent")},
    validate=_check_wait,
)
