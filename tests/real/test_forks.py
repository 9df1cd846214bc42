"""The source releases of vLLM and vllm-ascend, put in git and installed by fleet, as far as they build without CANN.

The environment is that of scripts/install-real.sh, where numpy is 2. Packages that need an NPU or another torch are
stand-ins that have nothing but their metadata.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from fleet.errors import Failed
from tests.lab import CACHE
from tests.prepare.support import commit, git, prepare, serving, write
from tests.real import support
from tests.real.support import REAL

pytestmark = [pytest.mark.real, pytest.mark.timeout(2 * support.START_SECONDS)]

PYTHON = "/opt/env/bin/python"
STAND_INS = {
    "torch": "2.9.0",
    "torchvision": "0.24.0",
    "torchaudio": "2.9.0",
    "torch_npu": "2.9.0",
    "triton": "3.5.0",
    "triton_ascend": "3.2.0",
    "arctic_inference": "0.1.1",
}
REPORT = """
import importlib.metadata, json, os, numpy, vllm, vllm_ascend
from vllm_ascend import _build_info, _version
template = os.path.join(os.path.dirname(vllm.__file__), "transformers_utils/chat_templates/template_chatml.jinja")
print(json.dumps({
    "vllm": vllm.__version__,
    "vllm-ascend": _version.__version__,
    "device": _build_info.__device_type__,
    "plugin": [entry.value for entry in importlib.metadata.entry_points(group="vllm.platform_plugins")],
    "numpy": numpy.__version__.split(".")[0],
    "chat template": os.path.exists(template),
    "edits": [getattr(module, "EDIT", None) for module in (vllm, vllm_ascend)],
    "built": os.stat(_build_info.__file__).st_mtime if "/vllm-workspace/" in vllm.__file__ else None,
}))
"""
EXPECTED = {
    "vllm": "0.14.1",
    "vllm-ascend": "0.16.0rc1",
    "device": "A3",
    "plugin": ["vllm_ascend:register"],
    "numpy": "1",
    "chat template": True,
}


@pytest.fixture(scope="module")
def releases():
    """Fetched before the lab cuts this thread off from the network."""
    support.installed("vllm_packages")
    script = Path(__file__).parents[2] / "scripts/fetch-releases.sh"
    env = {**os.environ, "FLEET_TEST_CACHE": str(CACHE)}
    return Path(subprocess.run([script], env=env, check=True, stdout=subprocess.PIPE, text=True).stdout.strip())


@pytest.fixture
def forks(releases, tmp_path):
    """Repositories as a clone would be: without the lists of files that a source release carries."""
    found = {}
    for name, tag in {"vllm": "v0.14.1+npu", "vllm-ascend": "v0.16.0rc1"}.items():
        found[name] = fork = tmp_path / name
        packaging = shutil.ignore_patterns("PKG-INFO", "*.egg-info", "_version.py")
        shutil.copytree(releases / name.replace("-", "_"), fork, symlinks=True, ignore=packaging)
        git(fork, "init", "--initial-branch=main")
        git(fork, "add", "--all", "--force")
        commit(fork, {})
        git(fork, "tag", tag)
    return found


def environment():
    """The files of a virtual environment that also sees the real one's packages, but for vLLM, and changes none."""
    interpreter = (REAL / "venv/bin/python").resolve()
    (packages,) = (REAL / "venv").glob("lib/python3*/site-packages")
    own = Path("/opt/env") / packages.relative_to(REAL / "venv")
    files = {PYTHON: interpreter, "/opt/env/pyvenv.cfg": f"home = {interpreter.parent}\n"}
    files[f"{own}/real.pth"] = "/opt/packages"
    files |= {f"/opt/packages/{path.name}": path for path in packages.iterdir() if not path.name.startswith("vllm")}
    for name, version in STAND_INS.items():
        files[f"{own}/{name}-{version}.dist-info/METADATA"] = (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
    return files


def inventory(lab, host, forks, releases, env=None, **keys):
    """vLLM comes from git, and vllm-ascend from its work tree."""
    install = {name: {"git" if name == "vllm" else "path": str(fork)} for name, fork in forks.items()}
    keys |= {"python": PYTHON, "install": install, "pip": {"wheels": str(releases / "wheels")}}
    env = {"COMPILE_CUSTOM_KERNELS": 0, "PIP_COMPILE": 0, **(env or {})}
    return serving(lab, "forks", [host], hardware="ascend-a3", env=env, **keys)


def edit(forks):
    for name, fork in forks.items():
        module = name.replace("-", "_") + "/__init__.py"
        write(fork, {module: (fork / module).read_text() + f"\nEDIT = 'in {name}'\n"})
    commit(forks["vllm"], {})


def stages(done):
    return {event.text for event in done.events if event.kind == "progress"}


def test_an_image_gets_both_and_then_an_edit_without_a_build(forks, releases, lab):
    host = lab.add("a", docker=True, share=support.folders())
    host.load_image("lab/vendor:1", [environment()])
    mounts = ["/usr", *map(str, support.folders())]  # the lab's image has no libraries of its own
    path_variable = {"PATH": ":".join(["$PATH", *(f"{folder}/bin" for folder in mounts)])}
    keys = {"image": "lab/vendor:1", "container": {"mounts": mounts}}

    def report(done):
        volumes = [f"--volume={folder}:{folder}:ro" for folder in mounts]
        said = host.docker("run", "--rm", *volumes, done.runtime("a").image, PYTHON, "-c", REPORT, timeout=600)
        return json.loads(said.splitlines()[-1])

    path = inventory(lab, host, forks, releases, path_variable, **keys)
    first = report(prepare(path, "image", "install"))
    assert first == {**EXPECTED, "edits": [None, None], "built": first["built"]}

    edit(forks)
    edited = prepare(path, "image", "install", update=True)
    assert report(edited) == {**first, "edits": ["in vllm", "in vllm-ascend"]}
    heads = {name: git(fork, "rev-parse", "--short=12", "HEAD") for name, fork in forks.items()}
    assert edited.runtime("a").checkouts == {"vllm": heads["vllm"], "vllm-ascend": f"{heads['vllm-ascend']} with edits"}


def test_a_live_environment_gets_both_and_an_edit_and_the_kernels_stop_at_cann(forks, releases, lab):
    host = lab.add("a", share=support.folders())
    for name, content in environment().items():
        if isinstance(content, Path):
            host.path(name).parent.mkdir(parents=True, exist_ok=True)
            host.path(name).symlink_to(content)
        else:
            host.write(name, content)

    def report():
        return json.loads(host.out([PYTHON, "-c", REPORT], timeout=600).splitlines()[-1])

    path = inventory(lab, host, forks, releases)
    assert "building vllm-ascend" in stages(prepare(path, "install", "live"))
    assert report() == {**EXPECTED, "edits": [None, None], "built": None}

    edit(forks)
    assert not {"building vllm", "building vllm-ascend"} & stages(prepare(path, "install", "live", update=True))
    assert report() == {**EXPECTED, "edits": ["in vllm", "in vllm-ascend"], "built": None}

    # The release lacks this submodule, which the build only looks for before it turns to CANN.
    write(forks["vllm-ascend"], {"csrc/third_party/catlass/include/empty.h": ""})
    git(forks["vllm-ascend"], "add", "--force", "csrc/third_party")
    kernels = inventory(lab, host, {"vllm-ascend": forks["vllm-ascend"]}, releases, {"COMPILE_CUSTOM_KERNELS": 1})
    with pytest.raises(Failed, match=r"(?s)building vllm-ascend.*cannot find moe_distribute_base\.h file in CANN"):
        prepare(kernels, "install")
