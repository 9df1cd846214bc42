"""What `docker run` is given."""

import pytest

from fleet.inventory import inventory_from_data
from fleet.plan import make_plan
from fleet.prepare.container import bind, caches_for, options_for, outside_path, sharing_for
from fleet.remote.prepare import mounts
from tests.prepare.support import write

A3 = [f"/dev/davinci{n}" for n in range(16)] + ["/dev/davinci_manager", "/dev/hisi_hdc", "/etc/hccn.conf"]


def processes_of(hardware="ascend-a3", tp=16, **keys):
    hosts = {"h": {"address": "10.0.0.1", "roles": ["serve"]}}
    data = {
        "hardware": hardware,
        "hosts": hosts,
        "image": "i",
        "model": {"path": "/w/m"},
        "roles": {"serve": {"tp": tp}},
    }
    return make_plan(inventory_from_data({**data, **keys}, "test")).processes


def process_of(*args, **keys):
    return processes_of(*args, **keys)[0]


def found(present=A3):
    return {"present": present, "models": {"/w/m": {"/w/m": "/w/m"}}, "caches": {"huggingface": "/home/u/hf"}}


def test_only_what_the_host_has_is_passed():
    options, variables = options_for(process_of(), found())
    assert options == [
        "--network=host",
        "--shm-size=16g",
        *(f"--device={path}" for path in A3[:-1]),
        "--mount=type=bind,source=/etc/hccn.conf,target=/etc/hccn.conf,readonly",
        "--mount=type=bind,source=/w/m,target=/w/m,readonly",
    ]
    assert variables == {}
    assert options_for(process_of(), found(A3[::-1]))[0] == options


def test_part_of_a_host_gets_its_own_chips_numbered_from_zero():
    options, variables = options_for(process_of(tp=2, devices=[9, 10]), found())
    assert [word for word in options if word[-1].isdigit()] == ["--device=/dev/davinci9", "--device=/dev/davinci10"]
    assert variables == {"ASCEND_RT_VISIBLE_DEVICES": "0,1"}
    assert options_for(process_of(tp=2, devices=[9, 10], container={"privileged": True}), found())[1] == {}


def test_the_users_settings_win_and_the_model_is_found_behind_their_mount():
    container = {
        "mounts": ["/tmp/cache:/w", "/data:ro"],
        "ports": ["8000:8000"],
        "shm_size": "1g",
        "args": ["--ipc=host"],
    }
    process = process_of("vastai-va16", tp=1, container=container)
    assert options_for(process, found(["/dev/vacc0"]))[0] == [
        "--publish=8000:8000",
        "--shm-size=1g",
        "--device=/dev/vacc0",
        "--volume=/tmp/cache:/w",
        "--volume=/data:/data:ro",
        "--ipc=host",
    ]
    assert [outside_path(process, path) for path in ("/w/m", "/w", "/ww")] == ["/tmp/cache/m", "/tmp/cache", "/ww"]


def test_a_hub_id_gets_the_users_cache_to_write_to():
    options, _ = options_for(process_of(model={"path": "org/name"}), found())
    assert "--mount=type=bind,source=/home/u/hf,target=/root/.cache/huggingface" in options


@pytest.mark.parametrize(("path", "field"), [("/权重 a:b", "source=/权重 a:b"), ("/a,b", '"source=/a,b"')])
def test_odd_paths_stay_one_field(path, field):
    assert bind(path, "/x") == f"--mount=type=bind,{field},target=/x"


def test_the_blobs_behind_a_snapshot_are_mounted_too(tmp_path):
    write(tmp_path, {"blobs/1": "x", "snapshots/abc/README": ""})
    snapshot = tmp_path / "snapshots/abc"
    (snapshot / "config.json").symlink_to("../../blobs/1")
    assert mounts.find_mountable([], [str(snapshot), "/no/such"], [], False)["models"] == {
        str(snapshot): {str(snapshot): str(snapshot), str(tmp_path / "blobs"): str(tmp_path / "blobs")}
    }


def test_ranks_share_the_chips_of_their_own_instance_only():
    role = {"tp": 2, "dp": 2, "dp_mode": "external", "instances": 2, "devices": list(range(8, 16))}
    processes = processes_of(roles={"serve": role})
    sharing = sharing_for(processes[3], processes, found())
    assert sharing.ranks == ["serve.1.0", "serve.1.1"]
    assert [word for word in sharing.options if word[-1].isdigit()] == [f"--device={path}" for path in A3[12:16]]
    assert sharing.env == {"ASCEND_RT_VISIBLE_DEVICES": "2,3"}
    assert sharing_for(process_of(), [process_of()], found()) is None


def test_a_compile_cache_that_the_user_mounts_is_left_to_them():
    assert "VLLM_CACHE_ROOT" in caches_for(process_of())
    assert caches_for(process_of(container={"mounts": ["/data/home:/root"]})) == ["TORCHINDUCTOR_CACHE_DIR"]
