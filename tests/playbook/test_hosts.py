import pytest

from fleet.errors import BadInput
from fleet.playbook.hosts import read_hosts
from tests.playbook.support import write

FLEET = """
ssh: {user: root}
vars: {where: top, twice: "{{ where }}"}
hosts:
  p0: {address: 127.0.0.2, roles: [prefill, proxy], vars: {where: own}}
  p1: {address: 127.0.0.3, roles: [prefill]}
  d0: {address: 127.0.0.4, roles: [decode]}
  spare: {address: 127.0.0.5}
"""


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("all", "p0 p1 d0 spare"),
        ("decode:prefill", "d0 p0 p1"),
        ("!proxy,prefill", "p1"),
        ("!prefill", "d0 spare"),
        ("prefill:&proxy", "p0"),
        ("?0", "p0 d0"),
        ("~.1", "p1"),
        ("all[1:2]", "p1 d0"),
        ("all[-1]", "spare"),
        ("all[9]", ""),
        ("ungrouped", "spare"),
        ("localhost", "localhost"),
    ],
)
def test_patterns(tmp_path, pattern, names):
    assert read_hosts(write(tmp_path, FLEET, "lab.yaml")).match(pattern) == names.split()


def test_a_mistyped_exclusion_is_an_error_when_strict(tmp_path):
    with pytest.raises(BadInput, match="Did you mean 'decode'"):
        read_hosts(write(tmp_path, FLEET, "lab.yaml")).match("all:!decod", strict=True)


def test_a_hosts_own_variables_win(tmp_path):
    hosts = read_hosts(write(tmp_path, FLEET, "lab.yaml"))
    assert [hosts.variables[name]["where"] for name in ("p0", "p1")] == ["own", "top"]
    assert (hosts.ssh["p1"].host, hosts.ssh["p1"].user) == ("127.0.0.3", "root")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hosts", "; lab\n[npu]\nn[08:10:2]-[a:b]:2222 ansible_user=me  # four\n"),
        ("hosts", "npu:\n  hosts:\n    n[08:10:2]-[a:b]: {ansible_port: 2222}\n  vars: {ansible_user: me}\n"),
        ("h.json", '{"npu": {"hosts": {"n[08:10:2]-[a:b]:2222": {"ansible_ssh_user": "me"}}}}'),
    ],
)
def test_ansible_formats_are_told_apart(tmp_path, name, text):
    hosts = read_hosts(write(tmp_path, text, name))
    assert hosts.inventory is None
    assert hosts.groups["npu"] == ["n08-a", "n08-b", "n10-a", "n10-b"]
    assert (hosts.ssh["n10-b"].host, hosts.ssh["n10-b"].port, hosts.ssh["n10-b"].user) == ("n10-b", 2222, "me")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a\nb ansible_ssh_common_args='-J x'", ":2: ansible_ssh_common_args is not supported"),
        ("a ansible_connection=docker", ":1: ansible_connection=docker"),
        ("a[3:1]", ":1: 'a[3:1]' must give"),
        ("a[0:999][0:999]", "must give from 1 to 10000"),
        ("a b", ":1: expected key=value"),
        ("a x='", ":1: a quote is not closed"),
        ("[web\na", ":1: '[web' is not a host name"),
        ("[web]\na\n[wob:vars]\nx=1", ":3: there is no group 'wob'"),
        ("a\n[x:children]\ny", ":3: there is no group 'y'"),
        ("a\n[x:children]\ny\n[y:children]\nx", "contains itself"),
        ("a ansible_port=many", "is no SSH port"),
        ("# nothing", "there are no hosts"),
        ("all:\n  host: {a: }", ":2: a group has no key 'host'"),
    ],
)
def test_bad_inventories(tmp_path, text, words):
    with pytest.raises(BadInput) as caught:
        read_hosts(write(tmp_path, text, "hosts"))
    assert words in str(caught.value)
