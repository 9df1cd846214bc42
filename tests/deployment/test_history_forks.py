"""Rolling back forks and images, with real Docker, git and pip."""

import json
import shutil

import pytest

from tests.deployment.servers import document, inventory, server
from tests.lab import BASE_IMAGE
from tests.lab.furnished import furnish_host, standin_layer
from tests.prepare.support import commit, project, write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
SAY_WORD = "python3 -c 'import fork; print(fork.WORD)'"


def edit(tree, word):
    write(tree, {"fork/__init__.py": f"WORD = {word!r}\n"})


def said(lab, **options):
    """What the running server printed first."""
    return lab.fleet("logs", "web", "-i", "demo", **options).stdout.splitlines()[0].split()[-1]


def pid(lab):
    (process,) = document(lab, "status", "-i", "demo")["processes"]
    assert process["state"] == "ready"
    return process["pid"]


def test_a_colleague_rolls_back_a_local_fork_whose_images_were_not_pruned(lab, tmp_path):
    host, tree = lab.add("a", docker=True), tmp_path / "fork"
    host.load_image()
    first = commit(tree, project("fork"))
    keys = {"image": BASE_IMAGE, "install": {"fork": {"path": str(tree)}}}
    path = inventory(lab, {"web": server(8001, before=SAY_WORD)}, **keys)

    # Another account builds the first image, so it is the one that prunes it. Its own history is cleared out.
    hers = inventory(lab, {"web": server(8002)}, name="hers", ssh=lab.ssh("carol"), **keys)
    lab.fleet("up", hers)
    lab.fleet("up", path)
    edit(tree, "two")
    lab.fleet("up", path)
    lab.fleet("down", "-i", hers)
    shutil.rmtree(next(host.path("/var/tmp").glob("fleet-*/hers")))
    for word in ("three", "four", "five", "six"):
        edit(tree, word)
        lab.fleet("up", hers)
    (oldest, *_) = document(lab, "history", "-i", "demo")["revisions"]
    assert oldest["commits"] == {"fork": first[:12]}
    assert len(host.docker("images", "--quiet", "fleet-build").split()) == 7  # six to run, and the compiled one

    running = pid(lab)
    write(tree, {"fork/__init__.py": "WORD = 'seven'\ndef broken(:\n"})
    for verb in ("plan", "check", "up"):
        refusal = lab.fleet(verb, path, expect=3)
        assert "fork/__init__.py:2: SyntaxError" in refusal.stdout + refusal.stderr
    assert pid(lab) == running and len(document(lab, "history", "-i", "demo")["revisions"]) == 2

    shutil.rmtree(tree)
    hosts = tmp_path / "hosts.yaml"
    hosts.write_text(json.dumps({"ssh": lab.ssh(), "hosts": {"npu-1": {"address": host.address}}}))
    env = {"FLEET_HOME": str(tmp_path / "home"), "FLEET_OWNER": "dave@laptop"}
    lab.fleet("rollback", "-i", hosts, "--take-over", env=env)
    assert said(lab, env=env) == "one"

    host.docker("rmi", *document(lab, "history", env=env)["revisions"][1]["images"])
    assert "no longer has the image" in lab.fleet("rollback", 2, expect=3, env=env).stderr
    assert said(lab, env=env) == "one"


def build(host, base, variable):
    host.write("/srv/image/Dockerfile", f"FROM {base}\nENV {variable}\n")
    host.docker("build", "--tag=lab/mine:1", "/srv/image")


def test_a_failed_wave_is_put_back_in_the_old_image_although_its_name_has_moved(lab):
    """On stand-in engines behind a gateway."""
    host = furnish_host(lab.add("a", docker="18.09"))
    host.load_image("lab/base:1", [standin_layer()])
    roles = {"serve": {"tp": 2, "instances": 2, "retries": 0}, "proxy": {}}
    keys = {"hardware": "ascend-a3", "model": {"path": "/weights/model"}, "env": {"FLEET_SIM_LOAD_SECONDS": 0}}
    path = inventory(lab, roles, image="lab/mine:1", gateway=True, **keys)
    build(host, "lab/base:1", "WORD=one")
    lab.fleet("up", path)
    build(host, "lab/base:1", "FLEET_SIM_FAIL=always")
    assert "put back as they were" in lab.fleet("up", path, "--down-on-failure", expect=1).stderr
    assert not host.docker("ps", "--quiet")
    lab.fleet("rollback")
    marks = [(one["verified"], one["current"]) for one in document(lab, "history")["revisions"]]
    assert marks == [(True, True), (False, False)]


def test_an_image_whose_name_has_moved_is_found_by_its_content(lab):
    host = lab.add("a", docker="containerd")
    host.load_image()
    path = inventory(lab, {"web": server(8001, before="echo $WORD")}, image="lab/mine:1")
    for word in ("one", "two"):
        build(host, BASE_IMAGE, f"WORD={word}")
        lab.fleet("up", path)
    lab.fleet("rollback")
    assert said(lab) == "one"
    lab.fleet("rollback", 2)
    assert said(lab) == "two"
    host.docker("image", "prune", "--force")
    running = pid(lab)
    assert "no longer has the image" in lab.fleet("rollback", 1, expect=3).stderr
    assert pid(lab) == running


def test_without_an_image_a_rollback_never_runs_the_newer_fork(lab, tmp_path):
    host, tree = lab.add("a"), write(tmp_path / "fork", project("fork"))
    host.run("python3 -m venv --system-site-packages --without-pip /opt/live")
    forked = {"install": {"fork": {"path": str(tree)}}}

    def up(flag, **keys):
        role = server(8001, flag, before=f"{SAY_WORD} 2>/dev/null || echo stock")
        lab.fleet("up", inventory(lab, {"web": role}, python="/opt/live/bin/python", **keys))

    up("a")
    up("a", **forked)
    up("b", **forked)
    lab.fleet("rollback")  # only a flag differs
    edit(tree, "two")
    up("a", **forked)
    running = pid(lab)
    assert "and another is installed now" in lab.fleet("rollback", expect=3).stderr
    assert "a later revision has installed one" in lab.fleet("rollback", 1, expect=3).stderr
    assert (pid(lab), said(lab)) == (running, "two")

    host.run("/opt/live/bin/python -m pip uninstall --yes fork")
    lab.fleet("rollback", 1)
    assert said(lab) == "stock"


def test_the_users_own_container_must_be_the_same_one(lab):
    host = lab.add("a", docker=True)
    host.load_image()
    start = ["run", "--detach", "--name=box", "--net=host", BASE_IMAGE, "sleep", "infinity"]
    host.docker(*start)
    for word in ("one", "two"):
        lab.fleet("up", inventory(lab, {"web": server(8001, word, container={"existing": "box"})}))
    lab.fleet("rollback")
    assert said(lab) == "one"
    host.docker("rm", "--force", "box")
    host.docker(*start)
    assert "was made since" in lab.fleet("rollback", 2, expect=3).stderr
