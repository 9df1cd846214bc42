"""A command that the user can paste to try a service."""

from __future__ import annotations

import json
import shlex

from fleet.lifecycle.client import CHAT
from fleet.remote.types import DeploymentRecord, Verify


def curl_command(record: DeploymentRecord) -> str:
    """Empty if no role takes requests. It names the API key's variable, never the key."""
    if not record["endpoint"]:
        return ""
    verify = record["verify"] or Verify(path=None, body=None, expect=None)
    path = verify["path"] or CHAT
    words = ["curl", shlex.quote(f"{record['endpoint']}{path}")]
    if record["api_key_env"]:
        words.append(f'-H "Authorization: Bearer ${record["api_key_env"]}"')
    if body := verify["body"] or _example_body(path):
        body = {"model": record["model"], **body} if record["model"] else body
        words += ["-H 'Content-Type: application/json' -d", shlex.quote(json.dumps(body, ensure_ascii=False))]
    return " ".join(words)


def _example_body(path: str) -> dict[str, object]:
    if path.endswith("embeddings"):
        return {"input": "Hello"}
    if path.endswith("/chat/completions"):
        return {"messages": [{"role": "user", "content": "Hello"}]}
    return {}
