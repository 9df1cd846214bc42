import json

import pytest

from fleet.errors import BadInput, Refused
from fleet.inventory import Raw
from fleet.plan import layout, make_plan, wants_free
from tests.plan.build import inventory, line, of, on, plan

KV = "kv-transfer-config"
PD = {"prefill": on(0, tp=8, dp=2), "decode": on(1, tp=4, dp=4), "proxy": on(0)}


def test_internal_dp_has_headless_followers_without_server_flags():
    head, follower = plan({"serve": on(0, 1, tp=8, dp=4)}, 2, args={"api-server-count": 2}).processes
    meeting = {"data-parallel-size-local": 2, "data-parallel-address": "198.51.100.1", "data-parallel-rpc-port": 29550}
    common = {"tensor-parallel-size": 8, "data-parallel-size": 4, **meeting}
    assert head.args == {**common, "host": "0.0.0.0", "port": 8000, "api-server-count": 2}
    assert follower.args == {**common, "headless": True, "data-parallel-start-rank": 2}
    assert (head.gate.kind, follower.gate.kind, follower.port) == ("http", "alive", None)


def test_external_dp_gives_each_rank_a_process_a_port_and_chips():
    result = plan({"serve": on(0, 1, tp=8, dp=4, dp_mode="external", port=7100), "proxy": {}}, 2)
    seen = [(p.host, p.args["data-parallel-rank"], p.port, p.devices[0]) for p in of(result, "serve")]
    assert seen == [("h0", 0, 7100, 0), ("h0", 1, 7101, 8), ("h1", 2, 7100, 0), ("h1", 3, 7101, 8)]
    assert len(result.front.args["worker-urls"]) == 4


def test_hybrid_dp_serves_on_every_host():
    ranks = plan({"serve": on(0, 1, tp=8, dp=4, dp_mode="hybrid")}, 2).processes
    assert [(p.port, p.args["data-parallel-start-rank"]) for p in ranks] == [(8000, 0), (8000, 2)]
    assert all("--data-parallel-hybrid-lb" in p.argv and "--headless" not in p.argv for p in ranks)


def test_hosts_of_different_sizes_get_different_shares():
    ranks = plan({"serve": on(0, 1, tp=4, dp=5, per_host={"h1": {"devices": "12-15"}})}, 2).processes
    assert [p.args["data-parallel-size-local"] for p in ranks] == [4, 1]
    assert ranks[1].devices == (12, 13, 14, 15)


def test_tp_and_pp_span_hosts():
    head, follower = plan({"serve": on(0, 1, tp=16, pp=2)}, 2).processes
    assert "--master-port 29501 --nnodes 2 --node-rank 0 --master-addr 198.51.100.1" in line(head)
    assert "--headless --nnodes 2 --node-rank 1 --master-addr 198.51.100.1" in line(follower)


def test_on_ray_vllm_runs_once_and_the_chips_belong_to_the_roles_that_start_ray():
    serve = {"tp": 8, "pp": 2, "after": ["ray"], "args": {"distributed-executor-backend": "ray"}}
    result = plan({"serve": serve, "ray": on(0, 1, command=["ray", "start"], devices="0-7")}, 2)
    assert [len(process.devices) for process in result.processes] == [8, 8, 0]
    assert result.instances[-1].after == ("ray.0", "ray.1")
    assert result.processes[1].env["HCCL_SOCKET_IFNAME"] == "$FLEET_NIC"
    assert "--nnodes" not in result.front.argv


def test_sizes_and_ports_under_args_feed_the_plan():
    args = {"tensor_parallel_size": 4, "data-parallel-size": 2, "data-parallel-size-local": 1, "port": 9001}
    ranks = plan({"serve": on(0, 1)}, 2, args={**args, "prefill-context-parallel-size": 2}).processes
    assert [(len(p.devices), p.port) for p in ranks] == [(8, 9001), (8, None)]
    assert ranks[0].argv.count("--tensor-parallel-size") == 1


def test_the_vendors_variable_feeds_the_chips():
    roles = {"serve": {"tp": 2, "instances": 2, "env": {"ASCEND_RT_VISIBLE_DEVICES": "4,5,6,7"}}}
    first, second = plan(roles).processes
    assert (first.devices, second.devices) == ((4, 5), (6, 7))
    assert [p.env["ASCEND_RT_VISIBLE_DEVICES"] for p in (first, second)] == ["4,5", "6,7"]


def test_replicas_stand_behind_a_router_that_waits_for_them():
    result = plan({"serve": {"tp": 4, "instances": 2}, "proxy": {}})
    assert result.front.argv[0] == "vllm-router"
    assert result.front.args["worker-urls"] == ["http://198.51.100.1:8000", "http://198.51.100.1:8001"]
    assert result.instances[-1].after == ("serve.0", "serve.1")
    assert layout(result)[1] == "serve.1  h0  chips 4-7  port 8001  vllm, tp 4"


def test_free_picks_among_the_idle_chips_and_keeps_those_it_holds():
    wanted = inventory({"serve": {"tp": 2}}, devices="free")
    assert wants_free(wanted) == ["h0"]
    assert make_plan(wanted).processes[0].devices == (0, 1)
    assert make_plan(wanted, {"h0": [3, 9, 10]}).processes[0].devices == (3, 9)
    assert make_plan(wanted, {"h0": [3, 9, 10]}, {"serve.0.0": [9, 10]}).processes[0].devices == (9, 10)
    with pytest.raises(Refused, match=r"needs 2 \(serve.0\) = 2 chips, but 1 are free \(3\)"):
        make_plan(wanted, {"h0": [3]})


def test_prefill_and_decode_on_different_hardware():
    hosts = {f"h{n}": {"address": f"198.51.100.{n + 1}", "hardware": "ascend-a2"} for n in (1, 2)}
    roles = {**PD, "decode": on(1, 2, tp=4, dp=4, image="a2-image")}
    result = plan(roles, {"h0": {"address": "198.51.100.1"}, **hosts}, image={"name": "a3-image", "archive": "/a3.tar"})
    assert [(len(p.devices), p.image.name, p.image.archive) for p in result.processes[:3]] == [
        (16, "a3-image", "/a3.tar"),
        (8, "a2-image", None),
        (8, "a2-image", None),
    ]


@pytest.mark.parametrize(
    ("connector", "script", "bind"),
    [
        (None, "load_balance_proxy_server_example.py", "0.0.0.0"),
        ("MooncakeHybridConnector", "load_balance_proxy_server_example.py", "0.0.0.0"),
        ("NixlConnector", "load_balance_proxy_server_example.py", "0.0.0.0"),
        ("MooncakeLayerwiseConnector", "load_balance_proxy_layerwise_server_example.py", "198.51.100.1"),
    ],
)
def test_the_connector_chooses_the_proxy(connector, script, bind):
    result = plan(PD, 2, kv={"connector": connector})
    assert result.front.argv[1].endswith(f"/{script}")
    assert result.front.args["host"] == bind
    assert result.processes[0].args[KV]["kv_connector"] == (connector or "MooncakeConnectorV1")


def test_nixl_gets_a_side_channel_each():
    prefill, decode = plan({"prefill": {}, "decode": {}}, hardware="cpu", kv={"connector": "NixlConnector"}).processes
    assert [p.env["VLLM_NIXL_SIDE_CHANNEL_PORT"] for p in (prefill, decode)] == ["5600", "5700"]
    assert decode.args[KV] == {
        "kv_connector": "NixlConnector",
        "kv_role": "kv_consumer",
        "engine_id": "1",
        "kv_buffer_device": "cpu",
    }


def test_kv_options_merge_and_null_removes():
    kv = {"options": {"engine_id": None, "kv_rank": 0}, "extra": {"use_ascend_direct": True}}
    prefill = plan({**PD, "prefill": on(0, tp=8, kv={"port": 40000})}, 2, kv=kv).processes[0]
    assert json.loads(prefill.argv[prefill.argv.index(f"--{KV}") + 1]) == {
        "kv_connector": "MooncakeConnectorV1",
        "kv_role": "kv_producer",
        "kv_port": "40000",
        "kv_rank": 0,
        "kv_connector_extra_config": {
            "prefill": {"dp_size": 1, "tp_size": 8},
            "decode": {"dp_size": 4, "tp_size": 4},
            "use_ascend_direct": True,
        },
    }
    assert [port for port, use in prefill.ports.items() if use == "kv"] == list(range(40000, 40008))


@pytest.mark.parametrize("spell", [dict, json.dumps])
def test_a_whole_kv_config_passes_as_written_and_still_feeds_the_plan(spell):
    config = spell({"kv_connector": "MooncakeLayerwiseConnector", "kv_role": "kv_producer", "kv_port": 41000})
    result = plan({**PD, "prefill": on(0, args={KV: config})}, 2)
    assert result.processes[0].args[KV] == config
    assert result.processes[0].ports[41000] == "kv"
    assert result.front.engine == "layerwise-proxy"


@pytest.mark.parametrize(("backend", "file"), [("mooncake", "mooncake.json"), ("memcache", "mmc-local.conf")])
def test_a_pool_starts_its_master_first(backend, file):
    result = plan(PD, 2, kv={"pool": backend})
    master, prefill, decode, _ = result.processes
    assert (master.role, master.gate.kind, result.instances[1].after) == ("pool", "tcp", ("pool.0",))
    mover, store = decode.args[KV]["kv_connector_extra_config"]["connectors"]
    assert (decode.args[KV]["kv_connector"], mover["kv_port"]) == ("MultiConnector", "30200")
    assert (store["kv_connector"], store["kv_connector_extra_config"]["backend"]) == ("AscendStoreConnector", backend)
    assert f"198.51.100.1:{master.gate.port}" in prefill.files[file]
    assert prefill.env["PYTHONHASHSEED"] == "0"


def test_encode_shares_its_cache_with_prefill_only():
    args = {"ec-transfer-config": {"ec_connector_extra_config": {"shared_storage_path": "/share/ec"}}}
    encode, prefill, decode, proxy = plan({**PD, "encode": on(2)}, 3, args=args, image="x").processes
    assert [p.args["ec-transfer-config"]["ec_role"] for p in (encode, prefill)] == ["ec_producer", "ec_consumer"]
    assert "ec-transfer-config" not in decode.args
    assert KV not in encode.args
    assert encode.container.mounts == ("/share/ec:/share/ec",)
    assert proxy.args["encode-servers-urls"] == "http://198.51.100.3:8300"


def test_sglang_dp_divides_tp_and_only_rank_0_is_probed():
    head, follower = plan({"serve": on(0, 1, tp=32, dp=4)}, 2, engine="sglang").processes
    assert len(head.devices) == 16
    assert "--enable-dp-attention --nnodes 2 --node-rank 1 --dist-init-addr 198.51.100.1:5000" in line(follower)
    assert sorted(head.ports) == [*range(5000, 5007), 5013, 30000]
    assert (follower.gate.kind, follower.port, list(follower.ports)) == ("alive", None, [30000])


def test_sglang_1_spells_dp_attention_its_own_way():
    (process,) = plan({"serve": {"tp": 16, "args": {"attn-dp-size": 4}}}, engine="sglang").processes
    assert not {"dp-size", "enable-dp-attention"} & set(process.args)
    assert (process.sizes.dp, len(process.devices), process.ports[5013]) == (4, 16, "dist-init")


def test_sglang_prefill_and_decode_meet_through_its_router():
    prefill, decode, router = plan(PD, 2, engine="sglang", hardware="ascend-a2").processes
    assert prefill.env["ASCEND_MF_STORE_URL"] == decode.env["ASCEND_MF_STORE_URL"] == "tcp://198.51.100.1:24667"
    assert decode.env["ASCEND_MF_TRANSFER_PROTOCOL"] == "device_rdma"
    assert prefill.args["disaggregation-bootstrap-port"] == 8998
    assert "--prefill http://198.51.100.1:8100 8998 --decode http://198.51.100.2:8200" in line(router)


def test_a_published_port_is_the_one_that_clients_use():
    (process,) = plan({"serve": {"port": 8000}}, image="x", container={"ports": ["9000:8000"]}).processes
    assert (process.args["port"], process.port, process.gate.port) == (8000, 9000, 9000)
    assert "HCCL_IF_IP" not in process.env


def test_flags_are_spelt_as_each_engine_spells_them():
    args = {"a": True, "b": False, "no-c": False, "d": [1, "x y"], "e": {"k": [True]}, "f": [[1], [2]], "g": "-x"}
    assert line(plan({"serve": {}}, args=args).processes[0]).endswith(
        '--a --no-b --c --d 1 x y --e {"k": [true]} --f 1 --f 2 --g=-x'
    )
    assert "--a --d" in line(plan({"serve": {}}, args=args, engine="sglang").processes[0])


def test_later_layers_win_and_top_level_settings_reach_engines_only():
    hosts = {"h0": {"address": "198.51.100.1", "env": {"B": "host", "C": "host"}}}
    serve = {"env": {"C": "role", "D": "role"}, "args": {"x": True}, "per_host": {"h0": {"env": {"D": "per_host"}}}}
    top = {"env": dict.fromkeys("ABCD", "top"), "args": {"no-x": True, "y": 1}}
    engine, proxy = plan({"serve": serve, "proxy": {}}, hosts, **top).processes
    assert [engine.env[name] for name in "ABCD"] == ["top", "host", "role", "per_host"]
    assert line(engine).endswith("--y 1 --x")
    assert "A" not in proxy.env
    assert "y" not in proxy.args


def test_references():
    meta = {"command": ["run", "{{ host.address }}", Raw("{{ kept }}")], "port": 5007, "hosts": ["h1"]}
    args = {"to": {"port": "{{ roles.meta.port }}", "url": "tcp://{{roles.meta.address}}"}}
    helper, engine = plan({"serve": {"args": args}, "meta": meta}, 2).processes
    assert helper.argv == ("run", "198.51.100.2", "{{ kept }}")
    assert engine.args["to"] == {"port": 5007, "url": "tcp://198.51.100.2"}


def test_a_change_that_both_sides_depend_on_reaches_both():
    def shared(**decode):
        return plan({**PD, "decode": {**PD["decode"], **decode}}, 3).instances[0].shared

    assert shared() == shared(args={"max-num-seqs": 1}) == shared(hosts=["h1", "h2"])
    assert shared() != shared(args={"block-size": 64})
    assert shared() != shared(model="/weights/other")


@pytest.mark.parametrize(
    ("roles", "top", "message"),
    [
        ({"serve": {"tp": 8, "dp": 4}}, {}, "needs tp 8 x dp 4 = 32 chips, but has 16 on h0"),
        ({"serve": on(0, 1, 2, tp=16, dp=2)}, {}, "after 1 instance(s), h2 is left over"),
        ({"serve": on(0, 1, instances=1)}, {}, "1 instance(s) x 1 host(s) leaves h1 with nothing to run"),
        ({"serve": on(0, 1, 2, tp=32, hosts_per_instance=3)}, {}, "32 / 3 = 10.6667 chips a host"),
        ({"serve": on(0, 1, 2, hosts_per_instance=4)}, {}, "an instance takes 4 hosts, and the role has 3"),
        ({"prefill": {"tp": 16}, "decode": {"tp": 4}}, {}, "16 (prefill.0) + 4 (decode.0) = 20 chips, but has 16"),
        ({"serve": {"tp": 8, "dp": 3}}, {"engine": "sglang"}, "tp 8 / dp 3 is not whole"),
        ({"serve": {"port": 9000}, "proxy": {"port": 9000}}, {}, "port 9000 on h0 is given twice"),
        ({"prefill": {"tp": 8, "kv": {"port": 65530}}}, {}, "65530 + 7 = 65537 passes 65535"),
        ({"serve": {"tp": 4, "args": {"tensor-parallel-size": 2}}}, {}, "says 4, but roles.serve.args.tensor"),
        ({"serve": on(0, 1, tp=32, args={"node-rank": 0})}, {}, "all 2 processes of serve.0 the same rank"),
        ({"serve": {"hosts": []}}, {}, "roles.serve: has no host"),
        ({"serve": {"hosts": ["h9"]}}, {}, "there is no host 'h9'"),
        ({"decod": {}}, {}, "Did you mean 'decode'?"),
        ({"prefill": {}, "proxy": {}}, {}, "has prefill behind it"),
        ({"serve": {"after": ["proxy"]}, "proxy": {}}, {}, "serve after proxy after serve"),
        ({"serve": {"args": {"host": "127.0.0.1"}}, "proxy": {}}, {}, "cannot reach it on 127.0.0.1"),
        ({"serve": {"env": {"X": "{{ host.adress }}"}}}, {}, "Did you mean 'host.address'?"),
        ({"serve": {}}, {"model": None}, "model: has no path"),
        ({"serve": {}}, {"hardware": None}, "hardware: is missing"),
        ({**PD, "encode": on(2)}, {}, "needs a folder that h2 and h0 share"),
        ({**PD, "more": on(2, kind="decode", tp=2)}, {}, "takes one set of decode sizes, and there are 2"),
        ({}, {}, "there is nothing to run"),
    ],
)
def test_an_impossible_layout_is_refused_with_the_reason(roles, top, message):
    with pytest.raises(BadInput) as refusal:
        plan(roles, 3, **top)
    assert message in str(refusal.value)
    assert refusal.value.fix
