"""Images, between real Docker engines and a real registry. The cases run on each Docker set-up."""

import gzip
import os
import re
import uuid

import pytest

from fleet.errors import BadInput, Failed, Refused, Unreachable
from tests.lab import BASE_IMAGE, DOCKER_SETUPS, Lab, image_archive, require, wait_for
from tests.lab.distance import limit_uplink
from tests.lab.docker import lend_docker
from tests.prepare.archives import layers, load, small_archive, tar
from tests.prepare.support import prepare, serving, traffic, write

slow = pytest.mark.slow
on_one_setup = pytest.mark.parametrize("docker_setup", ["debian"], indirect=True)


@pytest.fixture(
    scope="module", params=[setup if setup == "debian" else pytest.param(setup, marks=slow) for setup in DOCKER_SETUPS]
)
def docker_setup(request):
    return request.param


@pytest.fixture(scope="module")
def module_lab(docker_setup):
    """A lab for each set-up."""
    require()
    with Lab() as made:
        yield made


@pytest.fixture(scope="module")
def hosts(module_lab, docker_setup):
    return module_lab.add_all(["a", "b"], docker=docker_setup)


@pytest.fixture(scope="module")
def registry(module_lab):
    return module_lab.registry()


@pytest.fixture
def name():
    return f"test/{uuid.uuid4().hex[:8]}:1"


def test_an_archive_is_sent_once_and_then_only_its_new_layers(module_lab, hosts, name, tmp_path):
    big = os.urandom(3_000_000)
    archive = small_archive(tmp_path / "image.tar", "saved/as:other", [big])
    path = serving(module_lab, "archive", hosts, image={"name": name, "archive": str(archive)})

    assert "would copy" in prepare(path, "image", check=True).results["image"]["msg"]
    assert name not in hosts[0].docker("images", "--format", "{{.Repository}}:{{.Tag}}")
    first = prepare(path, "image")
    assert all(sent > 3_000_000 for sent in first.results["image"]["sent"].values())
    again = prepare(path, "image")
    assert not again.changed
    assert again.runtime("a").identity == first.runtime("b").identity

    archive.write_bytes(gzip.compress(small_archive(archive, name, [big, b"new"]).read_bytes(), 1))
    newer = prepare(path, "image")
    # This archive has the layout of Docker 24 and older, which the containerd store takes only whole.
    least, most = (3_000_000, 3_100_000) if hosts[0].docker_setup == "containerd" else (0, 100_000)
    assert all(least < sent < most for sent in newer.results["image"]["sent"].values())
    assert newer.runtime("a").identity != first.runtime("a").identity
    assert layers(hosts[0], name) == layers(hosts[1], name)


def test_layers_that_the_target_has_never_leave_the_host_that_has_the_image(module_lab, hosts, name, tmp_path):
    a, b = hosts
    stack = [os.urandom(2_000_000), os.urandom(2_000_000)]
    load(b, small_archive(tmp_path / "old.tar", "some/other:name", stack))
    load(a, small_archive(tmp_path / "new.tar", name, [*stack, b"top"]))
    before = traffic(a, b)
    prepare(serving(module_lab, "relay", hosts, image=name), "image")
    assert traffic(a, b) - before < 400_000
    assert layers(a, name) == layers(b, name)


def test_an_engine_that_refuses_a_partial_archive_gets_a_whole_one(module_lab, hosts, name, tmp_path):
    a, base = hosts[0], os.urandom(500_000)
    load(a, small_archive(tmp_path / "old.tar", "soon/gone:1", [base]))
    archive = small_archive(tmp_path / "new.tar", name, [base, b"top"])

    def remove_the_base(event):
        if event.text.startswith("reading it"):
            a.docker("rmi", "soon/gone:1", check=False)

    path = serving(module_lab, "whole", [a], image={"name": name, "archive": str(archive)})
    assert prepare(path, "image", on_event=remove_the_base).results["image"]["sent"]["a"] > 500_000
    assert len(layers(a, name).split()) == 2


def test_an_image_for_another_cpu_is_refused(module_lab, hosts, name, tmp_path):
    archive = small_archive(tmp_path / "image.tar", name, [b"x"], arch="s390x")
    with pytest.raises(Refused, match="is built for s390x, and a is"):
        prepare(serving(module_lab, "cpu", hosts, image={"name": name, "archive": str(archive)}), "image")
    assert name not in hosts[0].docker("images", "--format", "{{.Repository}}:{{.Tag}}")


@on_one_setup
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:3000], lambda data: tar({"bin/sh": b""})])
def test_a_bad_archive_is_bad_input(module_lab, hosts, name, tmp_path, damage):
    archive = small_archive(tmp_path / "image.tar", name, [os.urandom(50_000)])
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(BadInput, match="not a whole `docker save` archive"):
        prepare(serving(module_lab, "bad", hosts[:1], image={"name": name, "archive": str(archive)}), "image")


@slow
def test_pulls_by_tag_and_by_digest_and_follows_a_moved_tag_only_on_update(module_lab, hosts, registry, tmp_path):
    a, b = hosts
    name = f"{registry}/engine:1"

    def publish(content):
        load(a, small_archive(tmp_path / "image.tar", name, [content]))
        a.docker("push", name)
        pinned = a.docker("image", "inspect", "--format", "{{index .RepoDigests 0}}", name).strip()
        a.docker("rmi", name)
        return pinned

    pinned = publish(b"one")
    path = serving(module_lab, "pull", [b], image=name)
    first = prepare(path, "image")
    assert first.results["image"]["msg"] == f"pull {name} on b"
    publish(b"two")
    assert not prepare(path, "image").changed
    assert prepare(path, "image", update=True).runtime("b").identity != first.runtime("b").identity
    by_digest = serving(module_lab, "digest", hosts, image=pinned)
    assert prepare(by_digest, "image").runtime("a").identity == first.runtime("b").identity
    assert not prepare(by_digest, "image").changed
    with pytest.raises(Failed, match="could not be pulled") as error:
        prepare(serving(module_lab, "typo", hosts, image=name + "x"), "image")
    assert re.search("manifest unknown|not found", error.value.evidence)


@slow
def test_offline_hosts_get_it_through_the_controller(module_lab, hosts, registry, tmp_path, monkeypatch):
    desk, b = hosts
    name = f"{registry}/offline:1"
    load(desk, small_archive(tmp_path / "image.tar", name, [b"offline"]))
    desk.docker("push", name)
    pinned = desk.docker("image", "inspect", "--format", "{{index .RepoDigests 0}}", name).strip()
    desk.docker("rmi", name)
    lend_docker(desk, monkeypatch)
    b.run(f"ip route add unreachable {registry.split(':')[0]}")
    try:
        for image in (name, pinned):
            path = serving(module_lab, "offline", [b], image=image)
            done = prepare(path, "image")
            assert f"copy {image} from the controller to b" in done.results["image"]["msg"]
            assert layers(b, done.runtime("b").image) == layers(desk, image)
            assert not prepare(path, "image").changed
            b.docker("rmi", done.runtime("b").image)
    finally:
        b.run(f"ip route del unreachable {registry.split(':')[0]}")


@slow
def test_a_dockerfile_is_built_once_and_again_when_its_context_changes(module_lab, hosts, name, tmp_path):
    hosts[0].load_image()
    files = {"Dockerfile": f"FROM {BASE_IMAGE}\nCOPY word /word\n", "word": "one", ".dockerignore": "*.log\n"}
    context = write(tmp_path / "context", files)
    path = serving(module_lab, "build", hosts, image={"name": name, "build": str(context)})
    assert prepare(path, "image").changed
    write(context, {"noise.log": "x"})
    assert not prepare(path, "image").changed
    write(context, {"word": "two"})
    assert prepare(path, "image").results["image"]["sent"]["b"] < 100_000
    assert hosts[1].docker("run", "--rm", "--network=none", name, "cat", "/word").strip() == "two"
    write(context, {"Dockerfile": f"FROM {BASE_IMAGE}\nRUN echo it broke; false\n"})
    with pytest.raises(Failed, match=r"(?s)building .* failed.*it broke"):
        prepare(path, "image")


@slow
def test_a_full_disk_is_found_first_and_holds_no_other_host_back(module_lab, hosts, name, tmp_path):
    archive = small_archive(tmp_path / "image.tar", name, [os.urandom(8_000_000)])
    path = serving(module_lab, "full", hosts, image={"name": name, "archive": str(archive)})
    hosts[0].fill_disk(leave=5_000_000)
    try:
        with pytest.raises(Failed, match="a: not enough disk space"):
            prepare(path, "image")
    finally:
        hosts[0].free_disk()
    assert prepare(path, "image").results["image"]["msg"].endswith("to a")


@slow
@on_one_setup
def test_a_link_cut_in_the_middle_of_a_push_is_reported_and_the_next_run_finishes(module_lab, hosts, name, tmp_path):
    archive = small_archive(tmp_path / "image.tar", name, [os.urandom(40_000_000)])
    path = serving(module_lab, "cut", hosts, image={"name": name, "archive": str(archive)})

    def cut(event):
        if event.host == "b" and (event.fraction or 0) > 0.3:
            hosts[1].cut()

    limit_uplink(module_lab, 100)
    try:
        with pytest.raises(Unreachable, match=r"b: the link was lost after \d"):
            prepare(path, "image", on_event=cut)
    finally:
        limit_uplink(module_lab, None)
        wait_for(lambda: not hosts[1].processes("python3"), "its helper to give up")
        hosts[1].mend()
    result = prepare(path, "image").results["image"]
    assert result["msg"].endswith("to b") and result["sent"]["b"] < 32_000_000
    assert layers(hosts[0], name) == layers(hosts[1], name)


def test_docker_that_is_missing_forbidden_or_behind_sudo(module_lab, hosts):
    a = hosts[0]
    image = {"name": BASE_IMAGE, "archive": str(image_archive())}
    with pytest.raises(Failed, match="docker group"):
        prepare(serving(module_lab, "bob", [a], image=image, ssh=module_lab.ssh("bob")), "image", check=True)
    client = a.out("command -v docker")
    a.run(f"echo 'bob ALL=(ALL) NOPASSWD: {client}' >>/etc/sudoers")
    done = prepare(serving(module_lab, "bob", [a], image=image, ssh=module_lab.ssh("bob")), "image", check=True)
    assert done.runtime("a").docker == ["sudo", "-n", "docker"]

    path = serving(module_lab, "missing", [a], image=image)
    clients = {client, "/usr/bin/docker"}
    for each in clients:
        a.run(["mv", each, f"{each}.away"])
    try:
        with pytest.raises(Failed, match="a: Docker is not installed"):
            prepare(path, "image")
    finally:
        for each in clients:
            a.run(["mv", f"{each}.away", each])
    assert prepare(path, "image").runtime("a").image == BASE_IMAGE
