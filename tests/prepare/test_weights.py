"""Weights, through the hubs' real clients. Each test skips where its client is not installed."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from fleet.errors import Failed, Refused
from fleet.remote import weights
from tests.lab import BASE_IMAGE
from tests.prepare.hub import Hub
from tests.prepare.support import prepare, serving, write

SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
FILES = {
    "config.json": b"{}",
    "model.safetensors.index.json": json.dumps({"weight_map": dict(enumerate(SHARDS))}).encode(),
    **{shard: os.urandom(100_000) for shard in SHARDS},
}


def packages_with(client):
    return str(Path(find_spec(client).origin).parents[1])


@pytest.fixture
def hub(lab):
    with Hub("10.77.0.1", FILES) as hub:
        yield hub
        hub.shutdown()


@pytest.mark.parametrize("missing", [None, "config.json", SHARDS[1], "model.safetensors.index.json"])
def test_a_folder_filled_by_hand_is_whole_only_with_every_shard(tmp_path, missing):
    write(tmp_path, {name: data for name, data in FILES.items() if name != missing})
    assert weights.look(str(tmp_path))["whole"] == (missing is None)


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
    with pytest.raises(Failed, match="huggingface_hub is needed"):
        prepare(serving(lab, "bare", [host], container={"mounts": mounts}, **keys), "image", "weights")

    keys["container"] = {"mounts": [*mounts, f"{packages}:/clients:ro"]}
    prepare(
        serving(lab, "m", [host], env={"PYTHONPATH": "/clients", "HF_ENDPOINT": hub.url}, **keys), "image", "weights"
    )
    assert host.out(f"stat -c %U /home/alice/cache/m/{SHARDS[0]}") == "alice"
    assert "Bearer hf_test" in hub.tokens
