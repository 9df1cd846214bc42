"""The shipped two-host inventory, from empty Docker engines to an answer. Engines and NPUs are stand-ins."""

import json
from pathlib import Path

import pytest
import yaml

from tests.lab import image_archive
from tests.lab.furnished import INVENTORIES, furnish_host, standin_layer
from tests.prepare.support import commit, git, project, traffic

pytestmark = pytest.mark.slow
JEMALLOC = "usr/lib/aarch64-linux-gnu/libjemalloc.so.2"
READ_BACK = """\
import json, os, vllm, vllm._built, vllm_ascend, vllm_ascend._built
print(json.dumps({
    "words": [vllm.WORD, vllm_ascend.WORD],
    "stamps": [vllm._built.STAMP, vllm_ascend._built.STAMP],
    "built with": vllm_ascend._built.SEEN,
    "cann": [name for name in ("ASCEND_HOME_PATH", "ATB_HOME_PATH") if os.environ.get(name)],
    "chips": len([name for name in os.listdir("/dev") if name[7:].isdigit() and name.startswith("davinci")]),
    "hccn": os.path.isfile("/etc/hccn.conf"),
}))"""


def image_and_forks(folder):
    """An image with its own vllm and vllm-ascend, as pip would have left them, and a fork of each."""
    layer = standin_layer()
    layer[JEMALLOC] = next(Path("/usr/lib").glob("*/libutil.so.1")).read_bytes()
    site = next(name for name in layer if name.endswith("/vllm/__init__.py")).removesuffix("vllm/__init__.py")
    for name, root, owned in [("vllm", site, "vllm/"), ("vllm-ascend", "vllm-workspace/vllm-ascend/", "")]:
        package = name.replace("-", "_")
        files = {path.removeprefix(root): data for path, data in layer.items() if path.startswith(root + owned)}
        files[f"{package}/__init__.py"] += b"WORD = 'fork'\n"
        commit(folder / name, {**project(package), **files})
        version = {"vllm": "0.14.1", "vllm-ascend": "0.14.0rc1"}[name]
        git(folder / name, "tag", f"v{version}")
        layer = {path: data for path, data in layer.items() if not path.startswith(f"{site}{package}-")}
        info = f"{site}{package}-{version}.dist-info/"
        layer[f"{info}METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        mine = [path for path in layer if path.startswith((f"{site}{package}/", f"{site}{package}.pth", info))]
        layer[f"{info}RECORD"] = "".join(f"{path.removeprefix(site)},,\n" for path in [*mine, f"{info}RECORD"])
    return image_archive("engine:a3", [layer])


@pytest.mark.timeout(600)
def test_two_bare_hosts_come_up_with_the_forks_and_go_back_as_they_were(lab, docker_setup, tmp_path):
    hosts = lab.add_all(["a3-0", "a3-1"], docker=docker_setup)
    for host in hosts:
        furnish_host(host, model="/weights/Kimi-K2.5-W4A8", quantization="ascend")
    untuned = hosts[1].tuning()
    roles = [["prefill", "proxy"], ["decode"]]
    archive = image_and_forks(tmp_path)
    overrides = {
        "extends": str(INVENTORIES / "a3-2node.yaml"),
        "hosts": {
            h.name: {"address": h.address, "ssh": lab.ssh(), "roles": r} for h, r in zip(hosts, roles, strict=True)
        },
        "image": {"name": "engine:a3", "archive": str(archive)},
        "install": {name: {"git": str(tmp_path / name)} for name in ("vllm", "vllm-ascend")},
    }
    path = tmp_path / "lab.yaml"
    path.write_text(yaml.safe_dump(overrides))

    def up(*flags):
        return json.loads(lab.fleet("up", path, "--json", *flags, timeout=400).stdout)["changed"]

    def read_back(role):
        return json.loads(lab.fleet("exec", role, "--once", "--", "python3", "-c", READ_BACK).stdout)

    def images():
        return [sorted(host.docker("images", "--all", "--quiet").split()) for host in hosts]

    assert images() == [[], []]
    assert up()
    assert "simulated" in lab.fleet("ask", "你好").stdout
    assert "Application startup complete" in lab.fleet("logs", "decode").stdout
    seen = read_back("decode")
    assert seen == read_back("prefill")  # the stamps too: it was built once
    assert (seen["words"], seen["chips"], seen["hccn"]) == (["fork", "fork"], 16, True)
    assert seen["cann"] == ["ASCEND_HOME_PATH", "ATB_HOME_PATH"]
    assert seen["built with"]["ASCEND_HOME_PATH"]
    assert (seen["built with"]["VLLM_TARGET_DEVICE"], seen["built with"]["SOC_VERSION"]) == ("empty", "ascend910_9391")
    changed = {value for knob, value in hosts[1].tuning().items() if value != untuned[knob]}
    assert changed == {"performance", "0", "50000"}

    before, source = images(), tmp_path / "vllm-ascend/vllm_ascend/__init__.py"
    head = commit(tmp_path / "vllm-ascend", {source: source.read_text() + "WORD = 'moved'\n"})
    assert (up(), images()) == (0, before)
    moved = traffic(hosts[1])
    assert up("--update")
    assert traffic(hosts[1]) - moved < archive.stat().st_size / 10  # the base image is not sent again
    assert read_back("decode") == {**seen, "words": ["fork", "moved"]}
    assert head in lab.fleet("status", "--json").stdout

    lab.fleet("down")
    assert hosts[1].tuning() == untuned
    assert not any(host.docker("ps", "--all", "--quiet") for host in hosts)
