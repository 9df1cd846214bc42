"""Forks are built as upstream builds them, by real pip. The projects are small stand-ins with upstream's layouts."""

import json
import platform
import shutil
import uuid

import pytest

from fleet.errors import Failed
from tests.lab import BASE_IMAGE, CACHE, wait_for
from tests.lab.support import unavailable
from tests.prepare.support import PYPROJECT, commit, git, prepare, project, serving, wheel, write

pytestmark = pytest.mark.slow
DEVLIB = f"/usr/local/Ascend/ascend-toolkit/latest/{platform.machine()}-linux/devlib"
# Like vllm-ascend's, this build compiles only after it has told pip its requirements.
COMPILES = """
from setuptools.command.build_py import build_py
run = build_py.run
def compile_and_run(self):
    import numpy
    pathlib.Path("vllm_ascend/_compiled.py").write_text(f"NUMPY = {numpy.VERSION!r}")
    run(self)
build_py.run = compile_and_run
"""
NUMPYS = "import json, numpy, vllm_ascend._compiled as c; print(json.dumps([c.NUMPY, numpy.VERSION]))"
# Like a source package that uses setuptools-scm.
SCM_SETUP = """
import os, setuptools
setuptools.setup(name="{name}", version=os.environ.get("SETUPTOOLS_SCM_PRETEND_VERSION", "5"), py_modules=["{name}"])
"""
# Like setuptools-scm without git and without its variable, this backend reads the version from PKG-INFO.
BACKEND = """
import zipfile
def build_wheel(folder, *_, **__):
    metadata = open("PKG-INFO").read()
    name = "isolated-" + metadata.split()[-1]
    with zipfile.ZipFile(f"{folder}/{name}-py3-none-any.whl", "w") as wheel:
        for file, text in {"METADATA": metadata, "WHEEL": "Wheel-Version: 1.0", "RECORD": ""}.items():
            wheel.writestr(f"{name}.dist-info/{file}", text)
    return f"{name}-py3-none-any.whl"
build_editable = build_wheel
"""


@pytest.fixture(scope="module")
def host(module_lab):
    host = module_lab.add("a", docker=True)
    host.load_image()
    return host


def venv(host, path):
    host.run(["python3", "-m", "venv", "--system-site-packages", "--without-pip", path])
    return f"{path}/bin/python"


def in_image(host, done, code):
    return json.loads(host.docker("run", "--rm", "--network=none", done.runtime("a").image, "python3", "-c", code))


def clashing(folder):
    """vLLM wants numpy 2, and vllm-ascend numpy 1."""
    for version in ("1.1", "1.2", "2"):
        wheel(folder / "wheels", "numpy", version)
    vllm = write(folder / "vllm", project("vllm", ["numpy>=2"]))
    ascend = write(folder / "vllm-ascend", {**project("vllm_ascend", ["numpy<2"]), "csrc/kernel.c": COMPILES})
    install = {"vllm": {"path": str(vllm)}, "vllm-ascend": {"path": str(ascend)}}
    return {"install": install, "pip": {"wheels": str(folder / "wheels")}}


def test_in_an_image_a_tree_is_compiled_with_its_own_requirements_and_the_pins(module_lab, host, tmp_path):
    keys = clashing(tmp_path)
    done = prepare(serving(module_lab, "clash", [host], image=BASE_IMAGE, **keys), "image", "install")
    assert in_image(host, done, NUMPYS) == ["1.2", "1.2"]

    keys["install"] = {"vllm-ascend": keys["install"]["vllm-ascend"], "numpy": {"pip": "numpy==2"}}
    done = prepare(serving(module_lab, "clash", [host], image=BASE_IMAGE, **keys), "image", "install")
    assert in_image(host, done, NUMPYS) == ["2", "2"]


def test_a_fork_of_vllm_alone_leaves_the_images_vllm_ascend_its_numpy(module_lab, host, tmp_path):
    keys = clashing(tmp_path)
    del keys["install"]["vllm-ascend"]
    wheel(host.path("/srv/vendor"), "numpy", "1.1")
    wheel(host.path("/srv/vendor"), "vllm_ascend", "1", requires="numpy<2")
    pip = ["pip", "install", "--no-index", "--find-links=/srv", "vllm-ascend"]
    host.docker("run", "--name=vendor", "--network=none", "--volume=/srv/vendor:/srv", BASE_IMAGE, *pip)
    host.docker("commit", "vendor", "lab/vendor:1")
    done = prepare(serving(module_lab, "alone", [host], image="lab/vendor:1", **keys), "image", "install")
    assert in_image(host, done, "import numpy; print(numpy.VERSION)") == 1.2


def test_a_live_environment_lends_requirements_to_the_build_and_needs_no_index_afterwards(module_lab, host, tmp_path):
    """The index is plain HTTP, on an address that pip does not trust by itself."""
    python, keys = venv(host, "/opt/clash"), clashing(tmp_path)
    for version in ("1.2", "2"):
        wheel(host.path("/srv/index/numpy"), "numpy", version)
    index = host.spawn("exec python3 -m http.server --directory /srv/index 8080")
    wait_for(lambda: ":8080" in host.out("ss -ltn"), "the index")
    keys["pip"] = {"index": f"http://{host.address}:8080"}
    path = serving(module_lab, "lend", [host], python=python, env={"PIP_RETRIES": 0}, **keys)

    prepare(path, "install")
    assert host.run([python, "-c", "import numpy; numpy.VERSION"], check=False).returncode
    prepare(path, "install", "live")
    assert json.loads(host.out([python, "-c", NUMPYS])) == ["1.2", "1.2"]

    def stop_the_index(event):
        if event.text == "installing vllm" and host.alive(index):
            host.kill(index)

    write(tmp_path / "vllm", {"csrc/kernel.c": "# compiled again"})
    prepare(path, "install", "live", on_event=stop_the_index)
    assert not host.alive(index)
    assert json.loads(host.out([python, "-c", NUMPYS])) == ["1.2", "1.2"]

    write(tmp_path / "vllm", {"vllm/__init__.py": "WORD = 'two'"})
    prepare(path, "install", "live")
    assert host.out([python, "-c", "import numpy, vllm; print(vllm.WORD, numpy.VERSION)"]) == "two 1.2"


def source_package(folder, name, code=""):
    write(folder / f"{name}-5", {"setup.py": SCM_SETUP.format(name=name), f"{name}.py": code})
    return shutil.make_archive(str(folder / "wheels" / f"{name}-5"), "gztar", folder, f"{name}-5")


def test_a_requirement_or_build_tool_that_pip_compiles_keeps_its_own_version(module_lab, host, tmp_path):
    source_package(tmp_path, "needed")
    source_package(tmp_path, "tool", BACKEND)
    files = {"pyproject.toml": "[build-system]\nrequires = ['tool==5']\nbuild-backend = 'tool'\n"}
    for name, tree in {"fork": project("fork", ["needed==5"]), "isolated": files}.items():
        commit(tmp_path / name, tree)
        git(tmp_path / name, "tag", "v1.2-internal")
    keys = {"install": {name: {"git": str(tmp_path / name)} for name in ("fork", "isolated")}}
    keys["pip"] = {"wheels": str(tmp_path / "wheels")}
    done = prepare(serving(module_lab, "scm", [host], image=BASE_IMAGE, **keys), "image", "install")
    code = "import importlib.metadata as m, json; print(json.dumps([*map(m.version, ['fork', 'isolated', 'needed'])]))"
    assert in_image(host, done, code) == ["1.2", "1.2", "5"]


def image_with_pip(host, version):
    file = CACHE / f"old-pips/pip-{version}-py3-none-any.whl"
    if not file.exists():
        unavailable("the test needs an old pip: run scripts/fetch-old-pips.sh")
    host.write(f"/srv/pips/{file.name}", file.read_bytes())
    name, image = uuid.uuid4().hex, f"lab/pip:{version}"
    install = ["pip", "install", "--no-index", f"/srv/{file.name}"]
    host.docker("run", f"--name={name}", "--network=none", "--volume=/srv/pips:/srv", BASE_IMAGE, *install)
    host.docker("commit", name, image)
    assert host.docker("run", "--rm", "--network=none", image, "pip", "--version").split()[1] == version
    return image


# The older pip installs a tree as an egg, with `setup.py develop`, which runs another of the build's commands.
@pytest.mark.parametrize(("version", "command"), [("21.2.4", "build_ext"), ("22.0.4", "build_py")])
def test_with_an_old_pip_requirements_keep_their_versions_and_reach_the_build(
    module_lab, host, tmp_path, version, command
):
    keys = clashing(tmp_path)
    write(tmp_path / "vllm-ascend", {"csrc/kernel.c": COMPILES.replace("build_py", command)})
    source_package(tmp_path, "needed")
    requires = ["numpy>=2", "needed==5; python_version > '3'", "absent; python_version < '3'"]
    write(tmp_path / "vllm", project("vllm", requires, extra="extras_require={'audio': ['absent']},"))
    path = serving(module_lab, "old", [host], image=image_with_pip(host, version), **keys)
    done = prepare(path, "image", "install")
    assert in_image(host, done, NUMPYS) == ["1.2", "1.2"]
    assert in_image(host, done, "import importlib.metadata as m; print(m.version('needed'))") == 5


def test_a_pin_of_pip_lets_an_old_image_compile_with_the_trees_requirements(module_lab, host, tmp_path):
    keys, image = clashing(tmp_path), image_with_pip(host, "22.0.4")
    write(
        tmp_path / "vllm-ascend", {"csrc/kernel.c": COMPILES.replace("numpy\n", "numpy; assert numpy.VERSION < '2'\n")}
    )
    shutil.copy(CACHE / "old-pips/pip-23.0.1-py3-none-any.whl", tmp_path / "wheels")
    keys["install"]["pip"] = {"pip": "pip>=23"}
    done = prepare(serving(module_lab, "newer", [host], image=image, **keys), "image", "install")
    assert in_image(host, done, NUMPYS) == ["1.2", "1.2"]


def test_the_build_alone_sees_canns_stubs_and_it_reuses_the_images_downloads(module_lab, host, tmp_path):
    cmake = {"csrc/cmake/third_party/json.cmake": "3.11", "csrc/cmake/third_party/makeself-fetch.cmake": "2.5"}
    downloads = ["json/json.hpp", "makeself/makeself.sh", "pkg/protobuf-25.1.tar.gz", "ascend_protobuf/patched.cc"]
    vendor = {**cmake, **{f"csrc/third_party/{name}": "" for name in downloads}, "vllm_ascend/old.py": ""}
    layer = {f"/vllm-workspace/vllm-ascend/{name}": content for name, content in vendor.items()}
    host.load_image("lab/cann:1", [{**layer, f"{DEVLIB}/libascend_hal.so": ""}])
    record = (
        "seen = [os.environ.get(name) for name in ('LD_LIBRARY_PATH', 'TORCH_DEVICE_BACKEND_AUTOLOAD')]\n"
        "seen += [sorted(os.listdir('csrc/third_party')), os.path.exists('vllm_ascend/old.py')]\n"
        "pathlib.Path('vllm_ascend/_seen.py').write_text(f'SEEN = {seen!r}')"
    )
    files = {**project("vllm_ascend"), **cmake, "csrc/cmake/third_party/makeself-fetch.cmake": "2.6"}
    install = {"vllm-ascend": {"path": str(write(tmp_path / "fork", {**files, "csrc/kernel.c": record}))}}
    keys = {"image": "lab/cann:1", "install": install, "hardware": "ascend-a3"}
    env = {"LD_LIBRARY_PATH": "/opt/mine:$LD_LIBRARY_PATH", "TORCH_DEVICE_BACKEND_AUTOLOAD": 0}
    done = prepare(serving(module_lab, "cann", [host], env=env, **keys), "image", "install")

    libraries, *seen = in_image(host, done, "import json, vllm_ascend._seen as s; print(json.dumps(s.SEEN))")
    assert libraries.startswith("/opt/mine:") and libraries.endswith(f":{DEVLIB}")
    assert seen == ["0", ["json", "pkg"], False]
    assert "devlib" not in host.docker("image", "inspect", done.runtime("a").image)
    assert not prepare(serving(module_lab, "cann", [host], **keys), "image", "install").changed


def sglang(folder):
    pyproject = PYPROJECT + '[project]\nname = "sglang"\nversion = "1"\ndependencies = ["{needs}"]\n'
    files = {
        "python/pyproject.toml": pyproject.format(needs="cuda-python"),
        "python/pyproject_npu.toml": pyproject.format(needs="needed"),
        "python/sglang/__init__.py": "WORD = 1",
        "rust/lib.rs": "",
    }
    wheel(folder / "wheels", "needed", "1")
    return {
        "install": {"sglang": {"path": str(write(folder / "sglang", files))}},
        "pip": {"wheels": str(folder / "wheels")},
    }


@pytest.mark.parametrize("place", ["image", "live"])
def test_sglang_is_built_from_its_python_folder_with_the_npus_requirements(module_lab, host, tmp_path, place):
    keys = {"image": BASE_IMAGE} if place == "image" else {"python": venv(host, "/opt/sglang")}
    path = serving(module_lab, f"sglang-{place}", [host], hardware="ascend-a3", **keys, **sglang(tmp_path))
    code = "import needed, sglang; print(sglang.WORD)"
    for word in (1, 2):
        write(tmp_path / "sglang", {"python/sglang/__init__.py": f"WORD = {word}"})
        done = prepare(path, "image", "install", "live")
        seen = in_image(host, done, code) if place == "image" else int(host.out([keys["python"], "-c", code]))
        assert (seen, done.warnings) == (word, [])


def test_an_untagged_vllm_and_a_copy_that_hides_it_are_warned_of(module_lab, host, tmp_path):
    host.load_image("lab/hiding:1", [{"/usr/lib/python3/dist-packages/vllm/__init__.py": ""}])
    commit(tmp_path / "vllm", project("vllm"))
    keys = {"image": "lab/hiding:1", "hardware": "ascend-a3", "install": {"vllm": {"git": str(tmp_path / "vllm")}}}
    done = prepare(serving(module_lab, "hidden", [host], **keys), "image", "install")
    untagged, hidden = done.warnings
    assert "no release tag" in untagged and "env.VLLM_VERSION" in untagged
    assert "will not run" in hidden and "/usr/lib/python3/dist-packages/vllm " in hidden
    assert done.runtime("a").checkouts == {"vllm": git(tmp_path / "vllm", "rev-parse", "--short=12", "HEAD")}


def test_an_environment_that_pip_cannot_change_is_explained_before_the_build(module_lab, host, tmp_path):
    install = {"fork": {"path": str(write(tmp_path / "fork", {**project("fork"), "csrc/kernel.c": "1 / 0"}))}}
    with pytest.raises(Failed, match="PIP_BREAK_SYSTEM_PACKAGES: 1"):
        prepare(serving(module_lab, "system", [host], python="/usr/bin/python3", install=install), "install")
    host.run(["python3", "-m", "venv", "--without-pip", "/opt/bare"])
    with pytest.raises(Failed, match="ensurepip"):
        prepare(serving(module_lab, "bare", [host], python="/opt/bare/bin/python", install=install), "install")
