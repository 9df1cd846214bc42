"""Where scripts/install-real.sh put the real programs, and how to talk to them."""

import json
import os
import re
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from tests.lab import CACHE

REAL = CACHE / "real"
PROXIES = REAL / "vllm-ascend/examples"
# A busy machine takes minutes over what an idle one does in half of one.
START_SECONDS = 900
# Longer than a 128-token block, so that there is a whole one to move.
LONG_QUESTION = "Here is some text to skip. " * 40 + "What is the capital of France?"


def installed(step, part="vllm"):
    """Whoever asks for the real tests wants them run, so a missing program fails them."""
    if not any(REAL.glob(f"done/{step}-*")):
        pytest.fail(f"run scripts/install-real.sh {part} first", pytrace=False)


def folders():
    """What a lab host must see of this machine to run them."""
    installed("proxies")
    prefix = Path(os.path.realpath(REAL / "venv/bin/python")).parents[1]
    return [REAL] if prefix == Path("/usr") else [REAL, prefix]


def ray_example():
    page = (Path(__file__).parents[2] / "docs/ray.md").read_text(encoding="utf-8")
    return page.split("```yaml\n")[1].split("```")[0]


def http(url, body=None, timeout=300):
    """The status and text of a reply, or (None, "") where nothing listens."""
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=timeout) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except (urllib.error.URLError, ConnectionError):
        return None, ""


def chat(server, question="What is the capital of France?", **more):
    body = {"model": "smol", "messages": [{"role": "user", "content": question}], "max_tokens": 16, "temperature": 0}
    return http(f"{server}/v1/chat/completions", {**body, **more})


def answer(server, *question):
    status, text = chat(server, *question)
    assert status == 200, text
    return json.loads(text)["choices"][0]["message"]["content"]


def metric(server, name):
    """Each labelled value of a metric."""
    _, text = http(f"{server}/metrics")
    return [float(value) for value in re.findall(rf"^{re.escape(name)}{{.*}} (\S+)$", text, re.MULTILINE)]
