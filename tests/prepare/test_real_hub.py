"""A real model from Hugging Face. The lab has no way out, so the host is this machine, behind an sshd on loopback."""

import getpass
import os
import socket
import subprocess
import sys

import pytest
import yaml

from tests.lab import require, wait_for
from tests.prepare.support import prepare

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]
MODEL = "timm/resnet18.a1_in1k"  # 47 MB of weights
PASSED_ON = ("HF_", "SSL_CERT_", "REQUESTS_CA_", "https_proxy", "HTTPS_PROXY")


@pytest.fixture
def login(tmp_path):
    require("sshd")
    for key in ("host_key", "key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = [f"ListenAddress=127.0.0.1:{port}", f"AuthorizedKeysFile={tmp_path}/key.pub", "StrictModes=no"]
    settings += ["PasswordAuthentication=no", "PidFile=none", f"SetEnv=HOME={tmp_path} FLEET_ROOT={tmp_path}"]
    argv = ["/usr/sbin/sshd", "-D", "-f/dev/null", f"-h{tmp_path}/host_key", *(f"-o{each}" for each in settings)]
    if os.geteuid() == 0 and not os.path.isdir("/run/sshd"):
        private_run = 'mount -t tmpfs run /run && mkdir -m 755 /run/sshd && exec "$@"'
        argv = ["unshare", "--mount", "--propagation=private", "sh", "-c", private_run, "sh", *argv]

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(argv) as sshd:
        try:
            wait_for(listening, "sshd")
            yield {"user": getpass.getuser(), "port": port, "key": "key", "known_hosts": "known_hosts"}
        finally:
            sshd.terminate()


def test_a_small_model_is_downloaded_once_and_repaired(login, tmp_path):
    folder, path = tmp_path / "model", tmp_path / "real.yaml"
    inventory = {
        "hardware": "cpu",
        "ssh": login,
        "hosts": {"here": {"address": "127.0.0.1", "roles": ["serve"], "python": sys.executable}},
        "model": {"path": str(folder), "source": f"hf:{MODEL}"},
        "env": {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)},
    }
    path.write_text(yaml.safe_dump(inventory))
    assert prepare(path, "weights").changed
    weights, config = (folder / "model.safetensors").read_bytes(), (folder / "config.json").stat()
    assert len(weights) > 40_000_000
    assert not prepare(path, "weights").changed
    (folder / "model.safetensors").unlink()
    assert prepare(path, "weights").changed
    assert (folder / "model.safetensors").read_bytes() == weights
    assert (folder / "config.json").stat().st_mtime_ns == config.st_mtime_ns
