"""From vllm-ascend 0.15, Mooncake imports only with /usr/local/lib on the loader's path."""

from pathlib import Path

import pytest

from tests.lab.furnished import furnish_host, standin_layer

pytestmark = pytest.mark.slow


def test_mooncake_imports_in_an_image_that_names_its_folder_only_in_bashrc(lab):
    layer = standin_layer()
    (engine,) = [path for path in layer if path.endswith("mooncake/engine.py")]
    layer[engine] = "import ctypes; ctypes.CDLL('ascend_transport.so')\n"
    layer["usr/local/lib/ascend_transport.so"] = next(Path("/usr/lib").glob("*/libutil.so.1")).read_bytes()
    furnish_host(lab.add("h1", docker=True)).load_image("lab/engine:1", [layer])
    roles = {role: {"hosts": ["h1"]} for role in ("prefill", "decode")}
    inventory = lab.inventory(hardware="ascend-a3", image="lab/engine:1", model="/weights/model", roles=roles)

    lab.fleet("check", inventory)
    refused = lab.fleet("check", inventory, "--set", "env={LD_LIBRARY_PATH: null}", expect=3)
    assert "ascend_transport.so" in refused.stdout + refused.stderr
