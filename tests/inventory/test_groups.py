"""Groups that share children."""

import sys

import pytest
import yaml

from fleet.errors import BadInput
from fleet.inventory.ansible import read_ansible


def diamonds(count):
    children = {}
    for n in range(count):
        children |= {f"g{n}": [f"l{n}", f"r{n}"], f"l{n}": [f"g{n + 1}"], f"r{n}": [f"g{n + 1}"]}
    return children


def as_ini(folder, children, last):
    sections = [f"[{name}:children]\n" + "\n".join(names) for name, names in children.items()]
    (folder / "hosts.ini").write_text("\n".join([*sections, f"[{last}]\nnode", f"[{last}:vars]\nx=1\n[g0:vars]\nx=0"]))
    return folder / "hosts.ini"


def as_yaml(folder, children, last):
    groups = {name: {"children": dict.fromkeys(names)} for name, names in children.items()}
    groups["g0"]["vars"] = {"x": 0}
    (folder / "hosts.yaml").write_text(yaml.safe_dump({**groups, last: {"hosts": {"node": None}, "vars": {"x": 1}}}))
    return folder / "hosts.yaml"


def calls_to_read(path):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        read_ansible(path)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("write", [as_ini, as_yaml])
def test_twice_the_diamonds_are_twice_the_work(tmp_path, write):
    read_ansible(write(tmp_path, diamonds(1), "g1"))  # compiles the patterns
    few, many = (calls_to_read(write(tmp_path, diamonds(count), f"g{count}")) for count in (7, 14))
    assert many < 2.2 * few


@pytest.mark.parametrize("write", [as_ini, as_yaml])
def test_the_deepest_group_of_a_long_chain_wins(tmp_path, write):
    variables, groups = read_ansible(write(tmp_path, diamonds(600), "g600"))
    assert groups["g0"] == ["node"] and variables["node"] == {"x": 1}


def test_a_circle_is_reported_at_one_of_its_lines(tmp_path):
    path = as_ini(tmp_path, {"g0": ["a"], "a": ["b"], "b": ["c"], "c": ["a"]}, "last")
    with pytest.raises(BadInput, match=r"hosts.ini:(4: the group 'b'|6: the group 'c'|8: the group 'a') contains"):
        read_ansible(path)
