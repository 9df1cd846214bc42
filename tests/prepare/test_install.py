"""Forks, built by real pip into real images and live environments."""

import json

import pytest

from fleet.errors import BadInput, Failed, Refused
from tests.lab import BASE_IMAGE, wait_for
from tests.prepare.support import commit, git, prepare, project, serving, wheel, write

pytestmark = pytest.mark.slow
SHOW = "import fork, fork._built as b, json; print(json.dumps([fork.WORD, b.STAMP]))"
HANG = "time.sleep(600)"


@pytest.fixture(scope="module")
def host(module_lab):
    host = module_lab.add("a", docker=True)
    host.load_image(Entrypoint=["env", "FROM_ENTRYPOINT=1"])
    return host


def venv(host, path):
    host.run(["python3", "-m", "venv", "--system-site-packages", "--without-pip", path])
    return f"{path}/bin/python"


def in_image(host, done, code=SHOW):
    return json.loads(host.docker("run", "--rm", "--network=none", done.runtime("a").image, "python3", "-c", code))


def test_a_derived_image_compiles_only_when_it_must_and_survives_a_failure(module_lab, host, tmp_path):
    tree = write(tmp_path / "fork", {**project("fork", ["needed"]), "fork/old.py": ""})
    for name, version in [("needed", "1"), ("needed", "2")]:
        wheel(tmp_path / "wheels", name, version)
    install = {"fork": {"path": str(tree)}, "needed": {"pip": "needed==1"}}
    install["mine"] = {"path": str(wheel(tmp_path, "mine", "3"))}
    wheel(host.path("/srv"), "theirs", "4")
    install["theirs"] = {"pip": "/srv/theirs-4-py3-none-any.whl"}
    path = serving(
        module_lab, "tree", [host], image=BASE_IMAGE, install=install, pip={"wheels": str(tmp_path / "wheels")}
    )

    assert "would build" in prepare(path, "image", "install", check=True).results["install"]["msg"]
    assert "fleet-build" not in host.docker("images")
    first = prepare(path, "image", "install")
    word, stamp = in_image(host, first)
    others = "import needed, mine, theirs, os; print([int(m.VERSION) for m in (needed, mine, theirs)] + [%s])"
    others %= "int(os.environ['FROM_ENTRYPOINT'])"
    assert (word, in_image(host, first, others)) == ("one", [1, 3, 4, 1])
    assert not prepare(path, "image", "install").changed

    write(tree, {"fork/__init__.py": "from .new import WORD", "fork/new.py": "WORD = 'two'", "fork/old.py": None})
    edited = prepare(path, "image", "install")
    assert in_image(host, edited) == ["two", stamp]
    assert in_image(host, edited, "import os; print(int(os.path.exists('/vllm-workspace/fork/fork/old.py')))") == 0
    assert edited.runtime("a").identity != first.runtime("a").identity

    write(tree, {"csrc/kernel.c": "raise SystemExit('kernel.c:1: error: no such type')"})
    with pytest.raises(Failed, match=r"(?s)a: pip failed while building fork.*kernel\.c:1: error: no such type"):
        prepare(path, "image", "install")
    assert not host.docker("ps", "--all", "--quiet")
    write(tree, {"csrc/kernel.c": "", "fork/large.py": "#" * 20_000_000})
    host.fill_disk(leave=5_000_000)
    try:
        with pytest.raises(Failed, match="not enough disk space"):
            prepare(path, "image", "install")
    finally:
        host.free_disk()
    write(tree, {"fork/large.py": None})
    assert not prepare(path, "image", "install").changed

    for number in range(3):
        write(tree, {"fork/new.py": f"WORD = {number}"})
        prepare(path, "image", "install")
    assert len(host.docker("images", "--quiet", "fleet-build").split()) == 4  # three to run, and the compiled one


def test_a_build_ends_with_its_link(module_lab, host, tmp_path):
    tree = write(tmp_path / "fork", {**project("fork"), "csrc/kernel.c": HANG})
    roles = {"web": {"hosts": ["a"], "command": ["sleep", "600"]}}
    path = module_lab.inventory("hang", roles=roles, image=BASE_IMAGE, install={"fork": {"path": str(tree)}})
    controller = module_lab.start_fleet("up", path)
    wait_for(lambda: host.processes("pyproject_hooks") or controller.poll() is not None, "the build")
    assert controller.poll() is None, controller.communicate()
    controller.kill()
    wait_for(lambda: not host.processes("pip") and not host.docker("ps", "--all", "--quiet"), "the build to end")


def test_a_live_environment_is_built_first_and_changed_second(module_lab, host, tmp_path):
    python, fork = venv(host, "/opt/live"), tmp_path / "fork"
    commit(fork, {**project("fork", ["needed"]), "fork/old.py": ""})
    git(fork, "tag", "v1.2")
    wheel(tmp_path / "wheels", "other", "1")
    install = {"fork": {"git": str(fork), "ref": "main"}, "other": {"pip": "other==1"}}
    path = serving(module_lab, "live", [host], python=python, install=install, pip={"wheels": str(tmp_path / "wheels")})

    def imports(module):
        return host.run([python, "-c", f"import {module}"], check=False).returncode == 0

    with pytest.raises(Failed, match=r"(?s)No matching distribution found for needed.*pip\.wheels"):
        prepare(path, "install")
    wheel(tmp_path / "wheels", "needed", "1")
    assert prepare(path, "install").runtime("a").install_pending
    assert not imports("fork") and not imports("other")
    done = prepare(path, "install", "live")
    word, stamp = json.loads(host.out([python, "-c", SHOW]))
    assert word == "one" and imports("needed, other, fork.old")
    assert host.path(done.runtime("a").env["FLEET_SOURCES"] + "/fork/setup.py").exists()

    commit(
        fork, {"fork/__init__.py": "from .deep.new import WORD", "fork/deep/new.py": "WORD = 2", "fork/old.py": None}
    )
    assert not prepare(path, "install", "live").changed
    assert prepare(path, "install", "live", update=True).changed
    assert json.loads(host.out([python, "-c", SHOW])) == [2, stamp]
    assert not imports("fork.old")

    host.run([python, "-m", "pip", "uninstall", "--yes", "other"])
    assert prepare(path, "install", check=True).results["install"]["msg"].startswith("would build other for")


def test_pip_does_not_change_what_another_deployment_runs_from(module_lab, host, tmp_path):
    shared, own = venv(host, "/opt/shared"), venv(host, "/opt/own")
    roles = {"web": {"hosts": ["a"], "command": ["python", "-m", "http.server", "8123"], "port": 8123}}
    theirs = module_lab.inventory("theirs", python=shared, roles=roles, verify=False)
    install = {"mine": {"path": str(wheel(tmp_path, "mine", "1"))}}
    module_lab.fleet("up", theirs)
    try:
        with pytest.raises(Refused, match="deployment theirs is running from /opt/shared"):
            prepare(serving(module_lab, "ours", [host], python=shared, install=install), "install")
        assert prepare(serving(module_lab, "ours", [host], python=own, install=install), "install").changed
    finally:
        module_lab.fleet("down", "-i", theirs)


def test_the_users_own_container_is_a_live_environment(module_lab, host, tmp_path):
    install = {"fork": {"path": str(write(tmp_path / "fork", project("fork")))}}
    path = serving(module_lab, "own", [host], container={"existing": "box"}, install=install)
    with pytest.raises(Failed, match="a has no container named box"):
        prepare(path, "container")
    host.docker("create", "--name=box", "--network=none", "--init", BASE_IMAGE, "sleep", "infinity")
    try:
        with pytest.raises(Refused, match="docker start box"):
            prepare(path, "container")
        host.docker("start", "box")
        assert prepare(path, "image", "install", "container", "live").changed
        assert json.loads(host.docker("exec", "box", "python3", "-c", SHOW))[0] == "one"
        assert not prepare(path, "image", "install", "container", "live").changed
    finally:
        host.docker("rm", "--force", "box")


def test_a_folder_that_is_no_project_is_bad_input(module_lab, host, tmp_path):
    install = {"fork": {"path": str(write(tmp_path / "notes", {"a.txt": ""}))}}
    with pytest.raises(BadInput, match=r"no pyproject\.toml or setup\.py"):
        prepare(serving(module_lab, "notes", [host], image=BASE_IMAGE, install=install), "image", "install")


def test_a_mount_that_would_hide_the_fork_is_bad_input(module_lab, host, tmp_path):
    keys = {"image": BASE_IMAGE, "install": {"fork": {"path": str(write(tmp_path / "fork", project("fork")))}}}
    with pytest.raises(BadInput, match=r"would hide install\.fork"):
        prepare(
            serving(module_lab, "m", [host], container={"mounts": ["/srv:/vllm-workspace"]}, **keys), "image", "install"
        )


def test_missing_build_tools_are_fetched_in_isolation_and_triton_is_kept_off_npus(module_lab, host, tmp_path):
    requires = "[build-system]\nrequires = ['tool']\nbuild-backend = 'tool'\n"
    tree = write(tmp_path / "fork", {**project("fork", ["triton"]), "pyproject.toml": requires})
    built = wheel(host.path("/srv"), "fork", "1", requires="triton")
    backend = (
        f"import shutil\ndef build_editable(to, *_, **__): shutil.copy('/srv/{built.name}', to); return '{built.name}'"
    )
    wheel(tmp_path / "wheels", "tool", "1", code=f"{backend}\nbuild_wheel = build_editable")
    wheel(tmp_path / "wheels", "triton", "1")
    keys = {"install": {"fork": {"path": str(tree)}}, "pip": {"wheels": str(tmp_path / "wheels")}}
    keys |= {"env": {"PIP_FIND_LINKS": "/srv"}, "container": {"mounts": ["/srv"]}, "hardware": "ascend-a2"}
    host.load_image("no/entrypoint:1")
    done = prepare(serving(module_lab, "isolated", [host], image="no/entrypoint:1", **keys), "image", "install")
    found = "import importlib.util as u; print([int(bool(u.find_spec(n))) for n in ('fork', 'tool', 'triton')])"
    assert in_image(host, done, found) == [1, 0, 0]
    assert "removing triton" in [event.text for event in done.events]
