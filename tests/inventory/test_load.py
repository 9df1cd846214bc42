import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.inventory import Raw, document, inventory_from_data, load_inventory, parse_inventory, to_data, to_yaml
from fleet.inventory.values import as_json, as_text

HOSTS = "hosts: {a: {address: 198.51.100.1}}\n"


def parse(text, *overrides):
    return parse_inventory(HOSTS + text, "test.yaml", overrides)


@pytest.mark.parametrize("typed", ["4:8", "false", "True", "26.10", "0755", "1e5", "0x1F", "no", "1_000", "2026-01-01"])
def test_values_stay_as_typed_even_when_stored(typed):
    first = parse(f"env:\n  X: {typed}\nargs:\n  x: {typed}\ninstall:\n  v:\n    git: url\n    ref: {typed}")
    for inventory in (first, parse_inventory(to_yaml(to_data(first)), "stored"), parse("", f"env.X={typed}")):
        assert inventory.env["X"] == typed
        if inventory.install:
            assert inventory.install["v"].ref == typed
            assert as_text(inventory.args["x"]) == typed.replace("True", "true")


def test_a_map_under_args_has_json_types():
    args = parse("args: {c: {a: 0.90, b: 1e-5, c: '1', d: 0755, e: false, f_g: [1, x]}}").args
    assert as_json(args["c"]) == '{"a": 0.90, "b": 1e-5, "c": "1", "d": "0755", "e": false, "f_g": [1, "x"]}'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "gbk"])
def test_any_encoding_and_line_end_loads_the_same(tmp_path, encoding):
    text = HOSTS + "model: /权重/模型  # 注释\nenv:\n  X: |\n    一\n    二\n"
    (tmp_path / "test.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_inventory(tmp_path / "test.yaml") == parse_inventory(text, "test.yaml")


def test_extends_merges_and_paths_start_at_the_file_that_names_them(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/base.yaml").write_text(
        HOSTS + "ssh: {user: root, key: id}\nimage: x:1\nsource: [a, b]\nargs: {max_len: 1, seed: 2}\n"
        "install: {v: {path: ../v}, gone: {pip: x}}\nroles: {serve: {args: {tensor-parallel-size: 2}}}"
    )
    (tmp_path / "mine.yaml").write_text(
        "extends: lab/base.yaml\nhosts: {b: {address: b, ssh: {port: 2222}}}\nimage: {archive: x.tar}\nsource: c\n"
        "args: {max-len: 3}\ninstall: {gone: null}\nroles: {serve: {tp: 4}}\nhooks: {after_verify: smoke.yaml}"
    )
    inventory = load_inventory(tmp_path / "mine.yaml")
    assert (inventory.name, list(inventory.hosts), inventory.source) == ("mine", ["b"], ("c",))
    assert to_data(inventory.ssh_of("b")) == {"host": "b", "user": "root", "port": 2222, "key": f"{tmp_path}/lab/id"}
    assert to_data(inventory.image) == {"name": "x:1", "archive": f"{tmp_path}/x.tar"}
    assert to_data(inventory)["install"] == {"v": {"path": f"{tmp_path}/v"}}
    assert inventory.hooks == {"after_verify": (f"{tmp_path}/smoke.yaml",)}
    assert inventory.args == {"max-len": 3, "seed": 2}
    assert to_data(inventory.roles["serve"]) == {"args": {}, "tp": 4}
    assert inventory.where("args", "seed") == f"{tmp_path}/lab/base.yaml:5"


def test_set():
    inventory = parse(
        "image: x\nargs: {a_b: 1}",
        "hosts.a.roles=[serve, proxy]",
        'tuning.sysctl."vm.swappiness"=0',
        "image=null",
        "args.a-b={k: 1}",
        'env.JSON={"k": 1}',
        "env.TEXT=a: b #c=d",
        "env.EMPTY=",
        "devices=0-2,5",
    )
    assert (inventory.hosts["a"].address, inventory.hosts["a"].roles) == ("198.51.100.1", ("serve", "proxy"))
    assert (inventory.tuning.sysctl, inventory.image) == ({"vm.swappiness": "0"}, None)
    assert (inventory.args, inventory.devices) == ({"a-b": {"k": 1}}, (0, 1, 2, 5))
    assert inventory.env == {"JSON": '{"k": 1}', "TEXT": "a: b #c=d", "EMPTY": ""}


def test_anchors_and_merge_keys():
    inventory = parse("x-env: &env {A: 1, B: 2}\nenv: {<<: *env, B: 3}")
    assert inventory.env == {"A": "1", "B": "3"}


def test_other_tools_files_may_repeat_a_key():
    assert document.parse("a: 1\na: 2", "theirs", repeats=True)[0] == {"a": "2"}


def test_raw_survives_storing():
    stored = parse_inventory(to_yaml(to_data(parse("env: {X: !raw '{{ x }}'}\nargs: {y: !raw {z: '{{ z }}'}}"))), "s")
    assert isinstance(stored.env["X"], Raw)
    assert isinstance(stored.args["y"]["z"], Raw)


def test_any_file_name_gives_a_safe_and_distinct_name():
    stems = ["推理", "部署", "my lab", "my-lab", ".hidden", "-x", "a" * 200]
    names = {parse_inventory(HOSTS, f"{stem}.yaml").name for stem in stems}
    assert len(names) == len(stems)
    assert all(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name) for name in names)


TEXT = st.text(st.characters(exclude_characters="\0", codec="utf-8")) | st.sampled_from(
    ["null", "~", "1e5", "<<", "08"]
)
DATA = st.recursive(
    TEXT | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(TEXT, DATA)
def test_whatever_is_stored_reads_back_the_same(text, data):
    given = {"hosts": {"a": {"address": "a"}}, "env": {"X": text}, "args": {"x": data}}
    stored = parse_inventory(to_yaml(to_data(inventory_from_data(given, "test"))), "stored")
    assert (stored.env["X"], as_json(stored.args["x"])) == (text, as_json(data))
