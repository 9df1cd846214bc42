"""The real proxies, on loopback in front of the mock engine."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.real.support import PROXIES, REAL, START_SECONDS, http

PYTHON = REAL / "venv/bin/python"
SCRIPT = "disaggregated_prefill_v1/load_balance_proxy_server_example.py"
SCRIPTS = {
    "0.14.0rc1": REAL / "upstream/0.14.0rc1/examples" / SCRIPT,
    "0.23.0.post1": PROXIES / SCRIPT,
    "0.35.0rc1": REAL / "upstream/0.35.0rc1/examples" / SCRIPT,
}


@contextlib.contextmanager
def running(argv, **options):
    with subprocess.Popen(argv, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def engine():
    """Yields its port."""
    with running([sys.executable, Path(__file__).with_name("engine.py")], stdout=subprocess.PIPE) as process:
        yield int(process.stdout.readline())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def proxy(release, engine_port):
    """vllm-ascend's proxy of that release, or vllm-router. Yields its port and its pid."""
    port = free_port()
    if release == "vllm-router":
        argv = [PYTHON, "-m", "vllm_router.launch_router", "--worker-urls", f"http://127.0.0.1:{engine_port}"]
        argv += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    else:
        argv = [PYTHON, SCRIPTS[release]]
        for role in ("prefiller", "decoder"):
            argv += [f"--{role}-hosts", "127.0.0.1", f"--{role}-ports", engine_port]
    argv = [*map(str, argv), "--host", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        env = {"PATH": os.environ["PATH"], "HOME": folder, "TMPDIR": folder}
        with running(argv, env=env, stdout=log, stderr=log) as process:
            deadline = time.monotonic() + START_SECONDS
            while http(f"http://127.0.0.1:{port}/health")[0] is None:
                assert process.poll() is None and time.monotonic() < deadline, Path(log.name).read_text()
                time.sleep(0.2)
            yield port, process.pid
