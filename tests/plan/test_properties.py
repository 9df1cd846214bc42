"""What holds for every layout that is accepted, over seeded random ones."""

import contextlib
from collections import Counter

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from fleet.assets import shipped
from fleet.errors import BadInput
from fleet.inventory import Inventory, Role, inventory_from_data, load_inventory, to_data
from fleet.plan import layout, make_plan, render_script
from tests.plan.build import inventory

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120, suppress_health_check=HealthCheck)
KV = "kv-transfer-config"


@st.composite
def layouts(draw, engines=("vllm", "sglang"), kinds=(["serve"], ["prefill", "decode"])):
    """Roles on runs of hosts that often overlap, most of which fit."""
    engine, chips = draw(st.sampled_from(engines)), draw(st.sampled_from([8, 16]))
    roles = {"proxy": {}}
    for kind in draw(st.sampled_from(kinds)):
        tp, dp, pp = (draw(st.sampled_from(sizes)) for sizes in ([1, 2, 4, 8, 32], [1, 2, 3, 4], [1, 1, 1, 2]))
        dp = dp if engine == "vllm" or tp % dp == 0 else 1
        role = {"tp": tp, "dp": dp, "pp": pp}
        need = tp * pp * (dp if engine == "vllm" else 1)
        span = -(-need // chips) * draw(st.sampled_from([1, 1, 2]))
        groups, first = draw(st.integers(1, 2)), draw(st.integers(0, 3))
        role["hosts"] = [f"h{n}" for n in range(first, first + span * groups)]
        if draw(st.booleans()):
            role |= {"hosts_per_instance": span, "instances": groups * draw(st.integers(1, 3))}
        if engine == "vllm":
            role["dp_mode"] = draw(st.sampled_from(["internal", "external", "hybrid"]))
        roles[kind] = role | {"port": draw(st.sampled_from([None, None, 8100, 30101, 29550, 5001]))}
    count = 1 + max(int(role["hosts"][-1][1:]) for role in roles.values() if role)
    return {"roles": roles, "hosts": count, "engine": engine, "hardware": {8: "ascend-a2", 16: "ascend-a3"}[chips]}


def accepted(shape, held=None):
    try:
        return make_plan(inventory(**shape), held=held)
    except BadInput:
        return assume(False)


def ports_on_the_command_line(process):
    """Worked out from the flags by the engines' own rules, not from the plan's ledger."""
    args = process.args
    ports = [args[flag] for flag in ("port", "prometheus-port") if flag in args]
    if process.rank == 0:
        ports += [args.get(flag) for flag in ("data-parallel-rpc-port", "master-port", "disaggregation-bootstrap-port")]
        if "dist-init-addr" in args:
            first = int(args["dist-init-addr"].split(":")[1])
            ports += [first + n for n in ([*range(7), 13] if "enable-dp-attention" in args else [0])]
    if KV in args:
        ports += [int(args[KV]["kv_port"]) + worker for worker in workers(process)]
    return [port for port in ports if port]


def workers(process):
    args, count = process.args, len(process.devices)
    dp_rank = args.get("data-parallel-rank", args.get("data-parallel-start-rank", 0))
    group = args.get("tensor-parallel-size", 1) * args.get("pipeline-parallel-size", 1)
    first = args["node-rank"] * count if "node-rank" in args else dp_rank * group
    return range(first, first + count)


@seeded
@given(layouts())
def test_no_chip_or_port_is_given_twice_and_ranks_are_complete(shape):
    plan = accepted(shape)
    for host in plan.hosts:
        chips = Counter(chip for process in plan.on(host) for chip in process.devices)
        ports = Counter(port for process in plan.on(host) for port in ports_on_the_command_line(process))
        assert set(chips.values()) | set(ports.values()) <= {1}
        assert set(chips) <= set(range(8 if shape["hardware"] == "ascend-a2" else 16))
        assert set(ports) <= {port for process in plan.on(host) for port in process.ports}
    for instance in plan.instances[:-1]:
        role = shape["roles"][instance.role]
        total = role["tp"] * role["pp"] * (role["dp"] if shape["engine"] == "vllm" else 1)
        assert [worker for process in instance.processes for worker in workers(process)] == list(range(total))
        for flag in ("data-parallel-address", "master-addr", "dist-init-addr"):
            meeting = {process.args.get(flag, "").split(":")[0] for process in instance.processes}
            assert meeting in ({""}, {instance.processes[0].address})
    for name, role in shape["roles"].items():
        assert {process.host for process in plan.processes if process.role == name} == set(role.get("hosts", ["h0"]))


@seeded
@given(layouts(engines=["vllm"], kinds=[["prefill", "decode"]]))
def test_both_sides_agree_on_the_kv_sizes_and_the_proxy_knows_every_server(shape):
    plan, roles = accepted(shape), shape["roles"]
    blocks = {
        kind: {"dp_size": role["dp"], "tp_size": role["tp"]} | ({"pp_size": 2} if role["pp"] == 2 else {})
        for kind, role in roles.items()
        if role
    }
    assert all(process.args[KV]["kv_connector_extra_config"] == blocks for process in plan.processes[:-1])
    ids = [instance.processes[0].args[KV]["engine_id"] for instance in plan.instances[:-1]]
    assert len(set(ids)) == len(ids)
    for kind, flag in (("prefill", "prefiller"), ("decode", "decoder")):
        servers = [(p.address, p.args["port"]) for p in plan.processes if p.kind == kind and "headless" not in p.args]
        assert list(zip(plan.front.args[f"{flag}-hosts"], plan.front.args[f"{flag}-ports"], strict=True)) == servers


@seeded
@given(st.lists(st.tuples(st.sampled_from([1, 2]), st.integers(1, 2), st.integers(1, 3)), min_size=2, max_size=2))
def test_adding_an_instance_moves_nothing_that_runs(sizes):
    roles = {
        kind: {"tp": tp, "dp": dp, "instances": count, "dp_mode": "external"}
        for kind, (tp, dp, count) in zip(("prefill", "decode"), sizes, strict=True)
    }
    before = accepted({"roles": roles})
    roles["prefill"]["instances"] += 1
    after = accepted({"roles": roles}, held={process.id: process.devices for process in before.processes})
    assert all(instance in after.instances for instance in before.instances)


WORDS = [*Inventory.model_fields, *Role.model_fields, KV, "ec-transfer-config", "kv_connector", "kv_role", "kv_port"]
WORDS += ["kv_connector_extra_config", "connectors", "nnodes", "headless", "host", "pool", "free", "serve", "proxy"]
WORDS += ["memcache", "sglang", "external", "ec_connector_extra_config", "served-model-name", "dist-init-addr"]
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 40) | st.sampled_from([*WORDS, "", "{{ x }}", "你好 $(x)"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2),
    max_leaves=4,
)
SAMPLES = sorted(shipped("inventories").glob("*.yaml"))


@settings(seeded, max_examples=300)
@given(st.sampled_from(SAMPLES), st.data())
def test_any_edit_of_a_sample_gives_a_plan_or_a_clear_error(sample, data):
    root = section = to_data(load_inventory(sample))
    while key := data.draw(st.sampled_from([*(k for k, value in section.items() if isinstance(value, dict)), None])):
        section = section[key]
    section[data.draw(st.sampled_from([*section, *WORDS]))] = data.draw(JUNK)
    with contextlib.suppress(BadInput):
        plan = make_plan(inventory_from_data(root, "edited.yaml"))
        assert layout(plan)
        assert "\nexec " in render_script(plan, plan.processes[0])
