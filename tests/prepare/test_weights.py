"""Weights, through the hubs' real clients. Each test skips where its client is not installed."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from fleet.errors import BadInput, Failed, Refused
from fleet.inventory import parse_inventory
from fleet.remote.prepare import weights
from tests.lab import BASE_IMAGE, wait_for
from tests.prepare.hub import COMMIT, Hub
from tests.prepare.support import prepare, serving, write

SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
FILES = {
    "config.json": b"{}",
    "model.safetensors.index.json": json.dumps({"weight_map": dict(enumerate(SHARDS))}).encode(),
    **{shard: os.urandom(100_000) for shard in SHARDS},
}


def packages_with(client):
    return str(Path(find_spec(client).origin).parents[1])


@pytest.fixture(autouse=True)
def no_login_of_ones_own(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("HF_", "MODELSCOPE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf-home"))


@pytest.fixture
def hub(lab):
    with Hub("10.77.0.1", FILES) as hub:
        yield hub
        hub.released.set()
        hub.shutdown()


@pytest.mark.parametrize("missing", [None, "config.json", SHARDS[1], "model.safetensors.index.json"])
def test_a_folder_filled_by_hand_is_whole_only_with_every_shard(tmp_path, missing):
    write(tmp_path, {name: data for name, data in FILES.items() if name != missing})
    assert weights.inspect_folder(str(tmp_path), [])["whole"] == (missing is None)


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["hf", "modelscope"])
def test_shared_storage_gets_one_download_which_resumes(lab, hub, prefix):
    packages = packages_with(weights.CLIENTS[prefix])
    host = lab.add("a", share=[packages])
    env = {"PYTHONPATH": packages, "HF_ENDPOINT": hub.url, "MODELSCOPE_ENDPOINT": hub.url}
    twice = {name: {"address": host.address, "roles": [name]} for name in ("a", "same-disk")}
    roles = {name: {"kind": "serve", "port": 8000 + number} for number, name in enumerate(twice)}

    def fetch(source=f"{prefix}:org/model", **options):
        model = {"path": "/权重/a model", "source": source}
        return prepare(lab.inventory(hosts=twice, roles=roles, env=env, model=model), "weights", **options)

    assert fetch(check=True).changed
    assert not host.path("/权重").exists()
    hub.withheld = {SHARDS[1]}
    with pytest.raises(Failed, match="The next run resumes"):
        fetch()
    hub.withheld = set()
    done = fetch()
    assert done.results["weights"]["msg"] == f"download {prefix}:org/model to /权重/a model on a"
    assert any(event.kind == "progress" for event in done.events)
    assert sorted(hub.fetched) == sorted(FILES)
    assert {name: host.path(f"/权重/a model/{name}").read_bytes() for name in FILES} == FILES
    assert not fetch().changed
    host.path(f"/权重/a model/{SHARDS[0]}").unlink()
    assert fetch().changed
    assert hub.fetched[len(FILES) :] == [SHARDS[0]]
    with pytest.raises(Refused, match=f"holds {prefix}:org/model, not hf:org/other"):
        fetch("hf:org/other")


@pytest.mark.slow
def test_the_images_own_client_downloads_as_the_user_with_the_controllers_token(lab, hub, monkeypatch):
    packages = packages_with("huggingface_hub")
    host = lab.add("a", docker=True, share=[packages])
    host.load_image()
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    keys = {"image": BASE_IMAGE, "ssh": lab.ssh("alice"), "model": {"path": "/models/m", "source": "hf:org/model"}}
    mounts = ["/home/alice/cache:/models"]
    with pytest.raises(Failed, match=r"(?s)huggingface_hub is needed.*Add it to the image"):
        prepare(serving(lab, "bare", [host], container={"mounts": mounts}, **keys), "image", "weights")

    keys["container"] = {"mounts": [*mounts, f"{packages}:/clients:ro"]}
    prepare(
        serving(lab, "m", [host], env={"PYTHONPATH": "/clients", "HF_ENDPOINT": hub.url}, **keys), "image", "weights"
    )
    assert host.out(f"stat -c %U /home/alice/cache/m/{SHARDS[0]}") == "alice"
    assert "Bearer hf_test" in hub.tokens


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        (weights.DONE, {"source": "hf:org/model", "files": list(FILES), "format": 1}),
        (weights.BEGUN, {"source": "hf:org/model", "run": "0", "host": "a", "found": 0, "format": 1}),
    ],
)
def test_the_marks_of_the_first_release_still_open(tmp_path, name, mark):
    write(tmp_path, {**FILES, "tokenizer.json": b"{}", name: json.dumps(mark)})
    assert weights.inspect_folder(str(tmp_path), []) == {
        "whole": True,
        "source": "hf:org/model",
        "revision": None,
        "commits": [],
    }
    write(tmp_path, {SHARDS[0]: None})
    assert not weights.inspect_folder(str(tmp_path), [])["whole"]


@pytest.mark.parametrize("arrived", [[SHARDS[0], "mtp.safetensors", "tokenizer.json"], ["model.safetensors"]])
def test_a_download_that_broke_off_with_no_list_of_files_is_not_whole(tmp_path, arrived):
    mark = {"source": "hf:org/model", "run": "0", "host": "a", "found": 0, "format": 1}
    write(tmp_path, {"config.json": b"{}", **dict.fromkeys(arrived, b"data"), weights.BEGUN: json.dumps(mark)})
    assert not weights.inspect_folder(str(tmp_path), [])["whole"]


@pytest.mark.parametrize(
    ("refused", "keys"),
    [
        ("model.revision", "model: {path: /m, revision: v1}"),
        ("model.exclude", "model: {path: /m, exclude: '*.pth'}"),
        (
            "roles.serve.model.revision",
            "model: {path: /m, source: 'hf:a/b'}\nroles: {serve: {model: {path: /n, revision: v1}}}",
        ),
        (None, "model: {path: /m, source: 'hf:a/b'}\nroles: {serve: {model: {revision: v1}}}"),
        (None, "model: {path: /m, revision: v1}\nroles: {serve: {model: {source: 'hf:a/b'}}}"),
    ],
)
def test_revision_and_exclude_need_a_source(refused, keys):
    text = f"hosts: {{a: {{address: 198.51.100.1, roles: [serve]}}}}\n{keys}"
    if refused:
        with pytest.raises(BadInput, match=rf"m.yaml:\d: {refused}: goes only with model.source"):
            parse_inventory(text, "m.yaml")
    else:
        assert parse_inventory(text, "m.yaml").model.path == "/m"


@pytest.fixture
def fetch(lab, hub):
    """Downloads into /m on the host `a`, which has both clients and no image."""
    packages = packages_with("huggingface_hub")
    host = lab.add("a", share=[packages])

    def fetch(prefix="hf", env=None, on_event=None, **model):
        if env is None:
            env = {"HF_ENDPOINT": hub.url, "MODELSCOPE_ENDPOINT": hub.url}
        model = {"path": "/m", "source": f"{prefix}:org/model", **model}
        inventory = serving(lab, "m", [host], env={"PYTHONPATH": packages, **env}, model=model)
        return prepare(inventory, "weights", on_event=on_event)

    return fetch


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["hf", "modelscope"])
def test_a_revision_is_fetched_less_what_is_excluded_and_no_other_passes_for_it(lab, hub, fetch, prefix):
    folder = lab.hosts["a"].path("/m")
    hub.tags["v1"] = {**FILES, "config.json": b'{"v": 1}', "original/all.pth": b"again"}
    fetch(prefix, revision="v1", exclude="original/")
    assert (folder / "config.json").read_bytes() == b'{"v": 1}'
    assert sorted(hub.fetched) == sorted(FILES)
    assert not fetch(prefix, revision="v1", exclude="original/").changed
    for other in ({}, {"revision": "v2"}):
        with pytest.raises(Refused, match="holds revision v1"):
            fetch(prefix, **other)
    fetch(prefix, revision="v1")
    assert hub.fetched[len(FILES) :] == ["original/all.pth"]


@pytest.mark.slow
def test_a_folder_is_pinned_by_its_commit_and_one_from_elsewhere_is_doubted(lab, hub, fetch):
    hub.xet = True
    fetch()
    done = fetch(revision=COMMIT)
    assert (done.changed, done.warnings) == (False, [])
    lab.hosts["a"].run(f"rm /m/{weights.DONE}")
    with pytest.raises(Refused, match=f"holds revision {COMMIT}"):
        fetch(revision="d" * 40)
    lab.hosts["a"].run("rm -r /m/.cache")
    assert "cannot tell whether it holds revision v1" in fetch(revision="v1").warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["hf", "modelscope"])
def test_a_broken_download_can_be_completed_by_hand(lab, hub, fetch, prefix):
    folder = lab.hosts["a"].path("/m")
    hub.files = {**FILES, "tokenizer.json": b"{}", "README.md": b"words"}
    hub.withheld = {SHARDS[1], "tokenizer.json", "README.md"}
    with pytest.raises(Failed, match=f"copy in .*{SHARDS[1]}"):
        fetch(prefix)
    write(folder, FILES)
    assert not weights.inspect_folder(str(folder), [])["whole"]
    write(folder, {"tokenizer.json": b"{}", SHARDS[1]: b"still being copied"})
    assert not weights.inspect_folder(str(folder), [])["whole"]
    write(folder, FILES)
    assert not fetch(prefix).changed


@pytest.mark.slow
def test_a_client_that_passes_over_a_file_is_no_success(hub, fetch):
    hub.not_in_tree = {SHARDS[0]}
    with pytest.raises(Failed, match=rf"(?s)did not fetch all.*copy in {SHARDS[0]}"):
        fetch()


@pytest.mark.slow
def test_what_a_killed_download_left_is_deleted_and_is_no_progress(lab, hub, fetch):
    host = lab.hosts["a"]
    hub.files, hub.stalled = {**FILES, SHARDS[1]: bytes(30_000_000)}, {SHARDS[1]}

    def leftovers():
        return [path for path in host.path("/m").rglob("*.incomplete") if path.stat().st_size > 1_000_000]

    def interrupt(event):
        if event.kind == "progress" and " MB" in event.text:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        fetch(on_event=interrupt)
    wait_for(lambda: not host.processes("os.dup2"), "the end of the job")
    assert leftovers()
    hub.stalled, hub.withheld, progress = set(), {SHARDS[1]}, []
    with pytest.raises(Failed):
        fetch(on_event=lambda event: progress.append(event.text))
    assert not leftovers()
    assert not [text for text in progress if " MB" in text]


@pytest.mark.slow
def test_the_advice_for_a_missing_client_allows_for_a_system_python(fetch):
    with pytest.raises(Failed, match="--user --break-system-packages"):
        fetch(env={"PYTHONPATH": "/nothing"})


@pytest.mark.slow
def test_a_saved_token_goes_only_to_the_endpoint_beside_it(lab, hub, fetch, monkeypatch, tmp_path):
    hub.private = "hf_mine"
    write(tmp_path, {"hf-home/token": "hf_mine\n"})
    lab.hosts["a"].run("mkdir -p ~/.cache/huggingface && echo hf_colleague >~/.cache/huggingface/token")
    with pytest.raises(Failed, match="with no token, since"):
        fetch()
    assert hub.tokens == {None}
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    assert fetch(env={}).changed
    assert hub.tokens == {None, "Bearer hf_mine"}


@pytest.mark.slow
def test_modelscope_is_logged_in_to_and_no_login_stays_on_the_host(lab, hub, fetch, monkeypatch):
    hub.private = "ms-mine"
    monkeypatch.setenv("MODELSCOPE_API_TOKEN", "ms-mine")
    assert fetch("modelscope").changed
    assert hub.logins == ["ms-mine"]
    assert lab.hosts["a"].out("find ~/.modelscope /tmp/fleet-* -name cookies -o -name git_token; true") == ""


@pytest.mark.slow
def test_an_image_downloads_with_the_hosts_login_and_umask(lab, hub):
    packages = packages_with("huggingface_hub")
    host = lab.add("a", docker=True, share=[packages])
    host.load_image()
    hub.private = "hf_hosts"
    host.run("mkdir -p ~/.cache/huggingface && echo hf_hosts >~/.cache/huggingface/token")
    host.write("/root/.bashrc", f"export HF_ENDPOINT={hub.url}\n")
    host.write("/site/strict.sh", "umask 0027\n")  # as openEuler's Docker starts every container
    keys = {"image": BASE_IMAGE, "source": "/site/strict.sh", "env": {"PYTHONPATH": "/clients"}}
    keys["container"] = {"mounts": ["/site:/site", f"{packages}:/clients:ro"]}
    hub.files = {**FILES, "extra/notes.json": b"{}"}
    prepare(serving(lab, "m", [host], model={"path": "/m", "source": "hf:org/model"}, **keys), "image", "weights")
    assert host.out(f"stat -c %a /m /m/extra /m/{SHARDS[0]}").split() == ["755", "755", "644"]
