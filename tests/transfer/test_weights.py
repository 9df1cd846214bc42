"""Weights from a folder or a host, a hub's download that spreads, and reading ahead."""

import json
import os
import shutil
import subprocess

import pytest

import fleet
from fleet.errors import BadInput, Failed
from fleet.inventory import load_inventory, parse_inventory
from fleet.remote.prepare import copied, page_cache
from fleet.sim.host_files import write_model_files
from tests.lab import BASE_IMAGE
from tests.lab.furnished import furnish_host
from tests.prepare.hub import COMMIT, Hub
from tests.prepare.support import prepare, serving, write
from tests.prepare.test_weights import FILES, SHARDS, packages_with
from tests.transfer.support import MB, counters, differences, weights


def fetch(lab, hosts, source, check=False, **model):
    model = {"path": "/model", "source": source, **model}
    inventory = lab.inventory(
        hosts={name: {"roles": ["serve"] * (host in hosts)} for name, host in lab.hosts.items()}, model=model
    )
    return prepare(inventory, "weights", check=check)


def version(done, host):
    return done.runtime(host.name).identity.get("the weights")


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        ("{path: /m, source: 'host:b'}", "there is no host 'b'"),
        ("{path: /m, source: 'host:a:relative'}", "names no hub, folder or host"),
        ("{path: /m, source: 'dir:'}", "names no hub, folder or host"),
        ("{path: /m, source: 'dir:/x', revision: v1}", "goes only with a hub"),
    ],
)
def test_a_wrong_source_is_refused_with_its_line(model, problem):
    with pytest.raises(BadInput, match=f"m.yaml:2: .*{problem}"):
        parse_inventory(f"hosts: {{a: {{address: 198.51.100.1, roles: [serve]}}}}\nmodel: {model}", "m.yaml")


def test_a_folder_starts_at_the_inventory(tmp_path):
    write(tmp_path, {"m.yaml": "hosts: {a: {address: 198.51.100.1}}\nmodel: {path: /m, source: 'dir:我的 model'}"})
    assert load_inventory(tmp_path / "m.yaml").model.source == f"dir:{tmp_path}/我的 model"


def test_a_later_run_reads_only_what_changed_and_mends_only_what_differs(lab, tmp_path):
    hosts, blobs = lab.add_all(2), weights(tmp_path / "blobs")
    folder = shutil.copytree(blobs, tmp_path / "snapshot", copy_function=os.symlink)
    source, shard = f"dir:{folder}", "model-0.safetensors"
    assert fetch(lab, hosts, source, check=True).results["weights"]["msg"] == f"would copy {source} to /model on h1, h2"
    assert not hosts[0].path("/model").exists()
    first = version(fetch(lab, hosts, source), hosts[0])
    assert not any(differences(folder, host, "/model") for host in hosts)

    # Bytes that change behind an unchanged size and time show that nothing is read.
    copy, stamp = hosts[1].path(f"/model/{shard}"), (blobs / shard).stat()
    with copy.open("r+b") as file:
        file.write(b"spoiled")
    os.utime(copy, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert not fetch(lab, hosts, source).changed and copy.read_bytes().startswith(b"spoiled")
    copy.touch()
    before = counters(lab)[1], counters(hosts[1])[0]
    done = fetch(lab, hosts, source)
    assert done.results["weights"]["msg"].endswith("on h2") and version(done, hosts[1]) == first
    assert counters(lab)[1] - before[0] < MB / 2 and MB < counters(hosts[1])[0] - before[1] < 1.5 * MB

    (blobs / shard).touch()
    done = fetch(lab, hosts, source)
    assert not done.changed and version(done, hosts[0]) == first
    hosts[0].write("/model/notes.txt", "a colleague's")
    write(folder, {"config.json": None, "new.json": "{}"})
    second = version(fetch(lab, hosts, source), hosts[0])
    assert first != second == version(fetch(lab, hosts, source), hosts[1])
    assert differences(folder, hosts[0], "/model").endswith("model: notes.txt\n")
    assert differences(folder, hosts[1], "/model") == ""
    late = lab.add()
    assert version(fetch(lab, [*hosts, late], source), late) == second

    other = write(tmp_path / "a colleague's", {"new.json": "[]"})
    with pytest.raises(Failed, match="differs from the source"):
        fetch(lab, [late], f"dir:{other}")
    assert version(fetch(lab, [late], source), late) == second
    late.run("rm -r /model")
    assert version(fetch(lab, [late], f"dir:{other}"), late) not in (None, first, second)


def test_files_that_were_there_are_adopted_if_equal_and_never_replaced_or_removed(lab, tmp_path):
    host, folder = lab.add(), weights(tmp_path / "model", 2)
    shutil.copytree(folder, host.path("/model"), copy_function=shutil.copyfile)
    host.write("/model/config.json", "[]")
    with pytest.raises(Failed, match=r"config\.json differs from the source, and did not come from it"):
        fetch(lab, [host], f"dir:{folder}")
    assert host.read("/model/config.json") == "[]"
    host.write("/model/config.json", "{}")
    assert not fetch(lab, [host], f"dir:{folder}").changed
    write(folder, {"config.json": None})
    fetch(lab, [host], f"dir:{folder}")
    assert host.read("/model/config.json") == "{}"


def test_weights_go_from_a_host_to_the_others_and_not_through_the_controller(lab, tmp_path):
    store, *hosts = lab.add_all(3)
    folder = weights(tmp_path / "model")
    shutil.copytree(folder, store.path("/shelf"))
    store.write("/shelf/.git/objects/x", "twice the weights")
    store.write("/shelf/original/all.pth", "and again")
    with pytest.raises(BadInput, match="/model on h1 is not there"):
        fetch(lab, hosts, "host:h1")
    fetch(lab, hosts, "host:h1:/shelf", exclude="original/")
    assert not any(differences(folder, host, "/model") for host in hosts)
    assert sum(counters(lab)) < MB and counters(store)[1] < 13 * MB
    assert fetch(lab, [store, *hosts], "host:h2").results["weights"]["msg"] == "copy host:h2 to /model on h1"
    store.run("ln -s nowhere /shelf/model-2.safetensors")
    with pytest.raises(BadInput, match=r"model-2\.safetensors in /shelf on h1 is a link that leads nowhere"):
        fetch(lab, hosts, "host:h1:/shelf")


def test_new_weights_restart_the_engine_and_up_says_where_its_time_went(lab, tmp_path):
    host = furnish_host(lab.add(), "ascend-a2", model=None)
    write_model_files(tmp_path / "model")
    model = {"path": "/model", "source": f"dir:{tmp_path}/model"}
    inventory = serving(lab, "m", [host], hardware="ascend-a2", model=model, roles={"serve": {"tp": 1}})
    with fleet.load(inventory) as deployment:
        done, pid = deployment.up(), deployment.status().processes[0].pid
        assert list(done.phases) == ["claim", "check", "prepare", "check again", "tune", "launch", "verify"]
        assert 0 < sum(done.stages.values()) <= done.phases["launch"]
        assert deployment.up().changed == 0
        write(tmp_path / "model", {"generation_config.json": "{}"})
        assert "the weights: " in lab.fleet("plan", inventory, expect=None).stdout
        assert deployment.up().changed and deployment.status().processes[0].pid != pid
        assert deployment.up().changed == 0 and deployment.history()[-1].commits == {}
    assert json.loads(lab.fleet("up", inventory, "--set", "model.source=null", "--json").stdout)["changed"] == 0


@pytest.mark.slow
def test_weights_reach_the_users_own_container(lab, tmp_path):
    host, folder = lab.add(docker=True), weights(tmp_path / "model")
    host.load_image()
    host.docker(
        "run", "--detach", "--name=mine", "--network=none", "--volume=/outside:/model", BASE_IMAGE, "sleep", "600"
    )
    model = {"path": "/model", "source": f"dir:{folder}"}
    assert prepare(serving(lab, "m", [host], model=model, container={"existing": "mine"}), "weights").changed
    assert differences(folder, host, "/outside") == "" and not host.path("/model").exists()


@pytest.mark.slow
@pytest.mark.parametrize("online", ["h2", "the controller"])
def test_a_hub_is_asked_once_by_whoever_reaches_it(lab, online):
    packages = packages_with("huggingface_hub")
    hosts = lab.add_all(3, share=[packages])
    with Hub(lab.address, FILES) as hub:
        for host in hosts:
            if host.name != online:
                rule = f"tcp dport {hub.server_port} reject with tcp reset"
                host.run(["nft", f"table inet f {{ chain out {{ type filter hook output priority 0; {rule}; }}; }}"])
        keys = {
            "env": {"PYTHONPATH": packages, "HF_ENDPOINT": hub.url},
            "model": {"path": "/m", "source": "hf:org/model"},
        }
        inventory = serving(lab, "m", hosts, **keys)
        assert f"copy hf:org/model from {online} to /m on h1" in prepare(inventory, "weights").results["weights"]["msg"]
        hosts[0].path(f"/m/{SHARDS[0]}").unlink()
        assert prepare(inventory, "weights").results["weights"]["msg"] == "copy hf:org/model from h2 to /m on h1"
        keys["model"]["revision"] = COMMIT
        assert not prepare(serving(lab, "m", hosts, **keys), "weights").changed
        hub.shutdown()
    assert sorted(hub.fetched) == sorted(FILES)
    assert all({name: host.path(f"/m/{name}").read_bytes() for name in FILES} == FILES for host in hosts)
    assert not list(fleet.assets.home().glob("cache/weights/*"))


def test_the_mark_of_a_copied_folder_keeps_its_format(tmp_path):
    mark = {"source": "dir:/m", "stamps": "0", "version": "1", "known": ["a"], "put": [], "is_changing": False}
    write(tmp_path, {".fleet-copy.json": json.dumps({**mark, "format": 1})})
    assert copied.inspect(str(tmp_path), [])["mark"] == mark


@pytest.mark.parametrize("spare", [100 * MB, 50 * MB])
def test_weights_are_read_ahead_only_if_all_of_them_fit(tmp_path, monkeypatch, spare):
    shard = write(tmp_path, {"model.safetensors": bytes(64 * MB)}) / "model.safetensors"

    def cached():
        return int(subprocess.check_output(["fincore", "--bytes", "--noheadings", "--output=RES", shard]))

    with shard.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached():
        pytest.skip("this folder is in memory")
    monkeypatch.setattr(page_cache, "spare_bytes", lambda: spare)
    list(page_cache.warm([str(tmp_path), "/absent"], delay=0))
    assert cached() == (64 * MB if spare > 64 * MB else 0)
