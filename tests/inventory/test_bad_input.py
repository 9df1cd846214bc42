import pytest

from fleet.errors import BadInput
from fleet.inventory import load_inventory, parse_inventory

HOSTS = "hosts: {a: {address: 198.51.100.1}}\n"
LAUGHS = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
DEEP_ALIASES = "x-0: &a0 []\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 40))
CASES = [
    ("hardwar: cpu", 2, "Did you mean 'hardware'?"),
    ("roles:\n  serve:\n    prot: 1", 4, "Did you mean 'port'?"),
    ("hardware: ascend-a33", 2, "Did you mean 'ascend-a3'?"),
    ("hooks: {before_lanch: x}", 2, "Did you mean 'before_launch'?"),
    ("name: a\nname: b", 3, "'name' is repeated (first on line 2)"),
    ("args:\n  a_b: 1\n  a-b: 2", 4, "is repeated"),
    ("env: {X: 0,1,2}", 2, "quote a value that has commas"),
    ("env:\n  X: [1]", 3, "must be one value"),
    ("env:\n  X: {{ host.address }}", 3, "Quote a value that starts with {{"),
    ('env: {X: "a\\0b"}', 2, "no command line can carry"),
    ("name: a\x07", 2, "control character"),
    ("env:\n\tX: 1", 3, "tab"),
    ("env:\n  X: 1\n\tY: 2", 4, "tab"),
    ("name：a\nhardware: cpu", 2, "full-width colon"),
    ("env:\n  X：1", 3, "full-width colon"),
    ("env:\n  X: 1\n  Y：2\n  Z: 3", 4, "full-width colon"),
    ("roles: {serve: {tp：2}}", 2, "full-width colon"),
    ("model:\n  path：/weights", 3, "full-width colon"),
    ("args:\n  compilation-config:\n    level：3", 4, "full-width colon"),
    ("env:\n\u3000X: 1", 3, "full-width space"),
    ("roles: {serve: {after: [a，b]}}", 2, "full-width comma"),
    ("```", 2, "Markdown fence"),
    ("env: {X: 1", 2, "not valid YAML"),
    ("name: !!python/name:os.getcwd", 2, "unknown tag"),
    ("name: a\n---\nname: b", 4, "a second YAML document"),
    ("name: ../x", 2, "is not a name"),
    ("name: .x", 2, "is not a name"),
    ("roles: {a.b: {}}", 2, "is not a role's name"),
    ("roles: {serve: {files: {../x: y}}}", 2, "is not a name"),
    ("roles: {serve: {tp: true}}", 2, "must be a whole number, not 'true'"),
    ("roles: {serve: {port: 70000}}", 2, "65535"),
    ("roles: {x: {command: sleep 1}}", 2, "must be a list of words"),
    ("roles: {x: {ready: {log: '('}}}", 2, "not a regular expression"),
    ("devices: 8-2", 2, "rising range"),
    ("devices: [1, 1]", 2, "names a chip twice"),
    ("install: {v: {git: a, pip: b}}", 2, "exactly one of git, path and pip"),
    ("model: {source: Qwen/Qwen3}", 2, "names no hub"),
    ("version: 2\nfuture: 1", 2, "Upgrade fleet"),
    ("extends: gone.yaml", 2, "no such file"),
    ("extends: test.yaml", 2, "extending itself"),
    ("x-a: &a [*a]", 2, "no finished anchor"),
    ("x-a: " + "[" * 500_000, 2, "limit of 32 levels"),
    (DEEP_ALIASES, 33, "limit of 32 levels"),
    (LAUGHS, 7, "limit of 50,000 values"),
    (f"x-a: &a {'x' * 500_000}\nx-b: [{'*a, ' * 9}]", 3, "4,000,000 characters"),
]


@pytest.mark.parametrize(("text", "line", "message"), CASES, ids=[f"{n}-{case[2]}" for n, case in enumerate(CASES)])
def test_an_error_names_the_file_the_line_and_the_cause(tmp_path, text, line, message):
    (tmp_path / "test.yaml").write_text(HOSTS + text)
    with pytest.raises(BadInput) as refusal:
        load_inventory(tmp_path / "test.yaml")
    assert refusal.value.message.startswith(f"{tmp_path}/test.yaml:{line}: ")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("- a", "is not a map"),
        ("name: a", "there are no hosts"),
        ("hosts: {a: {roles: [serve]}}", "hosts.a.address: is missing"),
        ("hosts: {a: {address: 10.0.0.256}}", "not an IP address or a host name"),
        ("hosts: {a: {address: root@10.0.0.1}}", "the user and the port go under ssh"),
        ("#" * 2**21 + "\n", "larger than the limit of 2 MiB"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_inventory(tmp_path, text, message):
    (tmp_path / "test.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        load_inventory(tmp_path / "test.yaml")


@pytest.mark.parametrize(
    ("setting", "message"),
    [("tp", "is not KEY=VALUE"), ("ssh.usr=a", "--set: ssh.usr: unknown key"), ("source=[a", "not valid YAML")],
)
def test_a_bad_set(setting, message):
    with pytest.raises(BadInput, match=message):
        parse_inventory(HOSTS, "test.yaml", [setting])
