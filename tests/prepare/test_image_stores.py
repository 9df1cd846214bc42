"""Where Docker engines differ: the containerd image store, old releases, and programs that only answer to `docker`."""

import os
import re
import uuid

import pytest

from fleet.errors import Failed, Refused
from fleet.remote.prepare import docker
from tests.lab import require, wait_for
from tests.lab.docker import lend_docker
from tests.prepare.archives import layers, load, small_archive
from tests.prepare.support import prepare, serving, traffic

slow = pytest.mark.slow
# The lab has one CPU. This host's engine says that it has another, which is enough to load images but not to run them.
OTHER_CPU = {"x86_64": "arm64", "aarch64": "amd64"}[os.uname().machine]
OWN_CPU = {"arm64": "amd64", "amd64": "arm64"}[OTHER_CPU]
POSING = f"""#!/bin/sh
[ "$1" = version ] || exec /usr/local/bin/docker-18.09 "$@"
/usr/local/bin/docker-18.09 "$@" | sed s/{OWN_CPU}/{OTHER_CPU}/g
"""


@pytest.fixture(scope="module")
def hosts(module_lab):
    return module_lab.add_all(["a", "b"], docker="containerd")


@pytest.fixture(scope="module")
def old(module_lab):
    return module_lab.add("old", docker="18.09")


@pytest.fixture(scope="module")
def publisher(module_lab):
    return module_lab.add("publisher", docker="debian")


@pytest.fixture(scope="module")
def registry(module_lab):
    return module_lab.registry()


@pytest.fixture
def name(registry):
    return f"{registry}/{uuid.uuid4().hex[:8]}:1"


@pytest.fixture
def publish(publisher, tmp_path):
    def publish(name, stack, **options):
        load(publisher, small_archive(tmp_path / "published.tar", name, stack, **options))
        publisher.docker("push", name)

    return publish


@pytest.fixture(scope="module")
def foreign(module_lab, registry):
    """A host with Docker 18.09, the other CPU, and no route to the registry."""
    host = module_lab.add("foreign", docker="18.09")
    host.run("mv /usr/local/bin/docker /usr/local/bin/docker-18.09")
    host.write("/usr/local/bin/docker", POSING, 0o755)
    host.run(f"ip route add unreachable {registry.split(':')[0]}")
    return host


@pytest.fixture
def for_both_cpus(name, publish, publisher):
    for arch in (OWN_CPU, OTHER_CPU):
        publish(f"{name}-{arch}", [os.urandom(1_000_000)], arch=arch)
    publisher.docker("manifest", "create", "--insecure", name, f"{name}-{OWN_CPU}", f"{name}-{OTHER_CPU}")
    publisher.docker("manifest", "push", "--insecure", name)
    return name


def patch(host, name, new_name):
    container = host.docker("create", name)
    host.docker("cp", "/etc/passwd", f"{container}:/patch")
    host.docker("commit", container, new_name)
    host.docker("rm", container)


def texts(done, kind):
    return [event.text for event in done.events if event.kind == kind]


@slow
def test_a_committed_patch_is_kept_and_copied_even_on_update(module_lab, hosts, name, publish):
    a, b = hosts
    publish(name, [b"one"])
    a.docker("pull", name)
    patch(a, name, name)
    patched = layers(a, name)
    publish(name, [b"two"], created="2999-01-01T00:00:00Z")
    path = serving(module_lab, "patched", hosts, image=name)
    assert prepare(path, "image").results["image"]["msg"] == f"copy {name} from a to b"
    assert not prepare(path, "image", update=True).changed
    assert layers(a, name) == layers(b, name) == patched


@slow
def test_an_image_of_unknown_origin_is_replaced_only_on_update(module_lab, hosts, name, publish, tmp_path):
    a, b = hosts
    load(a, small_archive(tmp_path / "mine.tar", name, [b"mine"]))
    mine, mine_id = layers(a, name), a.docker("images", "--quiet", "--no-trunc", name)
    publish(name, [b"theirs"], created="2999-01-01T00:00:00Z")
    path = serving(module_lab, "loaded", hosts, image=name)
    prepare(path, "image")
    assert layers(a, name) == layers(b, name) == mine

    notes = texts(prepare(path, "image", update=True), "note")
    assert layers(a, name) == layers(b, name) != mine
    assert f"{name} on a was replaced; Docker keeps the old image as {mine_id}" in notes
    assert layers(a, mine_id) == mine


@slow
def test_compressed_layers_that_a_host_has_are_not_sent_again(module_lab, hosts, old, name, publish):
    a, b = hosts
    publish(name, [os.urandom(2_000_000), os.urandom(2_000_000)])
    for host in (a, b, old):
        host.docker("pull", name)
    patch(a, name, "thin:1")
    before = traffic(a, b, old)
    done = prepare(serving(module_lab, "thin", [a, b, old], image="thin:1"), "image")
    assert traffic(a, b, old) - before < 1_000_000
    assert 0 < max(done.results["image"]["sent"].values()) < 50_000
    assert layers(a, "thin:1") == layers(b, "thin:1") == layers(old, "thin:1")


@slow
def test_progress_counts_what_is_sent_and_the_space_check_what_is_unpacked(
    module_lab, hosts, old, name, publish, monkeypatch
):
    monkeypatch.setattr("fleet.transfer.bar.SECONDS_BETWEEN_EVENTS", 0)
    publish(name, [os.urandom(3_000_000) + bytes(17_000_000)])
    hosts[0].docker("pull", name)
    path = serving(module_lab, "figures", [hosts[0], old], image=name)
    old.fill_disk(leave=10_000_000)
    try:
        with pytest.raises(Failed, match=r"old: not enough disk space") as error:
            prepare(path, "image")
    finally:
        old.free_disk()
    assert re.match(r"Loading it takes 23(\.0)? MB", error.value.evidence)
    totals = {
        text.partition(" of ")[2].partition(",")[0]
        for text in texts(prepare(path, "image"), "progress")
        if "B of " in text
    }
    assert totals == {"3.0 MB"}


@slow
def test_a_host_that_has_the_layers_in_another_form_gets_a_whole_image(module_lab, hosts, name, publish, tmp_path):
    a, b = hosts
    base = [os.urandom(1_000_000)]
    publish(name, base)
    a.docker("pull", name)
    load(b, small_archive(tmp_path / "plain.tar", name, base))
    patch(a, name, "mixed:1")
    done = prepare(serving(module_lab, "mixed", hosts, image="mixed:1"), "image")
    assert done.results["image"]["sent"]["b"] > 1_000_000
    assert int(b.out("docker save mixed:1 | wc -c")) > 1_000_000


@slow
@pytest.mark.parametrize("held", [[], [OWN_CPU], [OWN_CPU, OTHER_CPU]], ids=["none", "own", "both"])
def test_the_controller_supplies_hosts_with_another_cpu(
    module_lab, hosts, foreign, publisher, for_both_cpus, held, monkeypatch
):
    desk, name = hosts[0], for_both_cpus
    for arch in held:
        desk.docker("pull", f"--platform=linux/{arch}", name)
    lend_docker(desk, monkeypatch)
    path = serving(module_lab, "foreign", [foreign], image=name)
    assert 1_000_000 < prepare(path, "image").results["image"]["sent"]["foreign"] < 1_500_000
    assert layers(foreign, name) == layers(publisher, f"{name}-{OTHER_CPU}")
    assert not prepare(path, "image").changed


@slow
def test_the_controller_does_not_pull_over_its_own_image(
    module_lab, hosts, foreign, for_both_cpus, tmp_path, monkeypatch
):
    desk, name = hosts[0], for_both_cpus
    load(desk, small_archive(tmp_path / "mine.tar", name, [b"mine"]))
    mine = layers(desk, name)
    lend_docker(desk, monkeypatch)
    with pytest.raises(Refused, match=f"is built for {OWN_CPU}, and foreign is {OTHER_CPU}"):
        prepare(serving(module_lab, "foreign", [foreign], image=name), "image")
    assert layers(desk, name) == mine


@slow
def test_a_controller_with_18_09_says_that_it_cannot_pull_for_another_cpu(
    module_lab, old, foreign, for_both_cpus, monkeypatch
):
    lend_docker(old, monkeypatch)
    with pytest.raises(Failed, match="could not be pulled") as error:
        prepare(serving(module_lab, "foreign", [foreign], image=for_both_cpus), "image")
    assert f"must be 20.10 or newer to supply {OTHER_CPU} hosts" in error.value.fix


@slow
def test_a_pulled_image_for_another_cpu_is_refused(module_lab, hosts, name, publish):
    publish(name, [b"foreign"], arch=OTHER_CPU)
    with pytest.raises(Refused, match=f"is built for {OTHER_CPU}, and a is {OWN_CPU}"):
        prepare(serving(module_lab, "wrong", hosts[:1], image=name), "image")


def refusal(lab, host):
    with pytest.raises(Refused) as error:
        prepare(serving(lab, "refused", [host], image="some:image"), "image", check=True)
    assert "Install Docker Engine 18.09 or newer" in error.value.fix
    return error.value.message


@slow
def test_podman_is_refused_by_name_however_it_stands_in_for_docker(module_lab):
    require("podman")
    host = module_lab.add("podman")
    host.write("/etc/containers/storage.conf", '[storage]\ndriver = "vfs"\nrunroot = "/run/c"\ngraphroot = "/srv/c"\n')
    host.run("ln -s /usr/bin/podman /usr/local/bin/docker")
    assert refusal(module_lab, host) == "podman: `docker` is Podman, which fleet does not support"

    host.run("rm /usr/local/bin/docker")
    host.write("/usr/local/bin/docker", '#!/bin/sh\nexec podman "$@"\n', 0o755)
    assert refusal(module_lab, host) == "podman: `docker` is Podman, which fleet does not support"

    host.run("rm /usr/local/bin/docker")
    host.spawn("exec podman system service --time=0 unix:///run/docker.sock")
    wait_for(host.path("/run/docker.sock").exists, "Podman's socket")
    assert refusal(module_lab, host) == "podman: the engine behind `docker` is Podman, which fleet does not support"


@slow
def test_an_engine_older_than_18_09_is_refused(module_lab):
    host = module_lab.add("older", docker="18.09")
    client = host.read("/usr/local/bin/docker")
    host.write("/usr/local/bin/docker", client.replace('"18.09.0", "1.39"', '"18.06.3-ce", "1.38"'))
    assert refusal(module_lab, host) == "older: `docker` is Docker 18.06.3-ce, which fleet does not support"


def test_nerdctl_is_named(tmp_path, monkeypatch):
    """A stand-in: nerdctl's version line, and an error such as it gives without containerd."""
    script = '#!/bin/sh\n[ "$1" = --version ] && exec echo nerdctl version 2.0.0\necho cannot access socket >&2; exit 1'
    (tmp_path / "docker").write_text(script)
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert docker.inspect_daemon(["some:image"])["problem"] == "`docker` is nerdctl, which fleet does not support"


@slow
def test_free_space_is_measured_where_a_separate_containerd_keeps_images(module_lab, tmp_path):
    host = module_lab.add("separate", docker="containerd")
    host.write("/etc/containerd/config.toml", 'version = 3\nroot = "/srv/images"\n')
    host.run("mkdir /srv/images && mount -t tmpfs -o size=5m small /srv/images")
    host.kill(*(process.pid for process in host.processes() if process.name in ("dockerd", "containerd")))
    host.spawn("exec containerd")
    wait_for(host.path("/run/containerd/containerd.sock").exists, "containerd")
    host.spawn("rm /run/docker.pid; exec dockerd --containerd=/run/containerd/containerd.sock")
    wait_for(lambda: host.run("docker info", check=False).returncode == 0, "dockerd")
    image = {"name": "big:1", "archive": str(small_archive(tmp_path / "big.tar", "big:1", [bytes(6_000_000)]))}
    with pytest.raises(Failed, match=r"(?s)not enough disk space.*/srv/images has"):
        prepare(serving(module_lab, "separate", [host], image=image), "image")
