"""What `plan` says of a change."""

import pytest

from fleet.credentials import without_credentials
from fleet.lifecycle.changes import Change
from fleet.lifecycle.compare import can_wait, compare
from fleet.lifecycle.differences import differences
from tests.lifecycle.support import seen, spec, wanted

A, A1, B = spec(), spec("a.0.1", "h2", ports=()), spec("b.0.0", ports=(8002,))
EDITED = spec(argv=["serve", "--size", "2"])


def said(key, before, after):
    return list(differences({"settings": {key: before}}, {"settings": {key: after}}))


@pytest.mark.parametrize(
    ("key", "before", "after", "expected"),
    [
        ("env", {"HF_TOKEN": "old one"}, {"HF_TOKEN": "new one"}, "HF_TOKEN: ******** → ********"),
        ("env", {}, {"db_password": "密码"}, "db_password: (none) → ********"),
        ("env", {}, {"https_proxy": "http://me:p%40ss@gate:80"}, "https_proxy: (none) → http://********@gate:80"),
        ("argv", ["x"], ["x", "--api-key", "k1", "k2"], "--api-key: (none) → ********"),
        ("argv", ["x"], ["x", "--hf-token=k1"], "--hf-token: (none) → ********"),
        ("argv", ["--c", '{"secret": "a"}'], ["--c", '{"secret": "b"}'], "--c secret: ******** → ********"),
        ("argv", [], ["--c", '{"secret": "b"}'], '--c: (none) → {"secret": ********}'),
        (
            "container",
            {"options": []},
            {"options": ["-e", "MY_KEY=k"]},
            'container options: [] → ["-e", "MY_KEY=********',
        ),
        ("argv", ["--max-tokens", "1"], ["--max-tokens", "2"], "--max-tokens: 1 → 2"),
        ("env", {"TOKENIZERS_PARALLELISM": "0"}, {}, "TOKENIZERS_PARALLELISM: 0 → (none)"),
    ],
)
def test_what_looks_secret_is_masked(key, before, after, expected):
    assert said(key, before, after) == [expected]


DIFFERENCES = {
    "the same": ("argv", ["x", "--a", "1"], ["x", "--a", "1"], []),
    "a value": ("argv", ["x", "--a", "1"], ["x", "--a", "2"], ["--a: 1 → 2"]),
    "a switch is added": ("argv", ["x"], ["x", "--a"], ["--a: (none) → on"]),
    "a flag is removed": ("argv", ["x", "--a", "1"], ["x"], ["--a: 1 → (none)"]),
    "the program": ("argv", ["x", "--a"], ["y", "--a"], ["command: x → y"]),
    "a repeat": ("argv", ["x", "--a", "1"], ["x", "--a", "1", "--a", "2"], ["--a again: (none) → 2"]),
    "one word or two": ("argv", ["x", "--a", "b c"], ["x", "--a", "b", "c"], ["--a: 'b c' → b c"]),
    "inside JSON": ("argv", ["--c", '{"a": {"b": 1}}'], ["--c", '{"a": {"b": 2}}'], ["--c a.b: 1 → 2"]),
    "a variable": ("env", {"A": "1"}, {"A": "2", "B": ""}, ["A: 1 → 2", "B: (none) → "]),
    "the order of variables": ("env", {"A": "1", "B": "2"}, {"B": "2", "A": "1"}, []),
    "a file": ("files", {"a": "1", "b": "1"}, {"a": "2", "b": "1"}, ["file a changed"]),
    "the key": ("api key", "0a", "1b", ["the api key changed"]),
    "a commit": ("identity", {"vllm": "0a"}, {"vllm": "1b"}, ["vllm: 0a → 1b"]),
    "a peer": ("shared", {"decode": {"tp": 4}}, {"decode": {"tp": 8}}, ["shared decode.tp: 4 → 8"]),
    "a tuple is stored as a list": ("source", ["a"], ("a",), []),
    "the folder": ("workdir", None, "/w", ["workdir: (none) → /w"]),
}


@pytest.mark.parametrize(("key", "before", "after", "expected"), DIFFERENCES.values(), ids=DIFFERENCES)
def test_differences(key, before, after, expected):
    assert said(key, before, after) == expected


def test_a_setting_that_came_with_an_upgrade_is_no_difference():
    assert list(differences(spec(), spec(new="setting"))) == []


COMPARISONS = {
    "nothing runs": ([wanted(A)], [], {}, [("a.0", "start", "not running on h1")]),
    "it runs": ([wanted(A)], [seen(A)], {}, []),
    "it still loads": ([wanted(A)], [seen(A, "starting")], {}, []),
    "a flag changed": ([wanted(EDITED)], [seen(A)], {}, [("a.0", "restart", "--size: (none) → 2")]),
    "it crashed": ([wanted(A)], [seen(A, "failed")], {}, [("a.0", "start", "a on h1: exited with status 1 5 s ago")]),
    "it is sick": (
        [wanted(A)],
        [seen(A, "failed", alive=True, ending=None, why="/ answers 503")],
        {},
        [("a.0", "restart", "a on h1: / answers 503")],
    ),
    "one rank is missing": ([wanted(A, A1)], [seen(A)], {}, [("a.0", "restart", "not running on h2")]),
    "one rank is too many": (
        [wanted(A)],
        [seen(A), seen(A1)],
        {},
        [("a.0", "restart", "a.0.1 no longer belongs on h2")],
    ),
    "a dead rank is too many": ([wanted(A)], [seen(A), seen(A1, "failed")], {}, []),
    "it moves": (
        [wanted(spec(host="h2"))],
        [seen(A)],
        {},
        [("a.0", "restart", "not running on h2", "a.0.0 no longer belongs on h1")],
    ),
    "a role is gone": ([wanted(A)], [seen(A), seen(B)], {}, [("b.0", "remove", "no longer in the inventory")]),
    "a dead role is gone": ([wanted(A)], [seen(A), seen(B, "failed")], {}, []),
    "a live install is due": (
        [wanted(A, awaits_install=True)],
        [seen(A)],
        {},
        [("a.0", "restart", "what it runs from has to be installed again")],
    ),
    "an ignored setting": ([wanted(EDITED)], [seen(A)], {"ignore": ["argv"]}, []),
}


@pytest.mark.parametrize(("instances", "running", "options", "expected"), COMPARISONS.values(), ids=COMPARISONS)
def test_compare(instances, running, options, expected):
    changes = [Change(subject, action, tuple(reasons)) for subject, action, *reasons in expected]
    assert compare(instances, running, **options) == changes


PROXY = spec("proxy.0.0", ports=(8000,), kind="proxy")
WAITING = {
    "a ready proxy": (wanted(PROXY, after=("a.0",)), [seen(PROXY)], A, True),
    "it waits for nothing": (wanted(PROXY), [seen(PROXY)], A, False),
    "it does not run": (wanted(PROXY, after=("a.0",)), [seen(PROXY, "failed")], A, False),
    "it is not ready": (wanted(PROXY, after=("a.0",)), [seen(PROXY, "starting")], A, False),
    "pip will change its files": (wanted(PROXY, after=("a.0",), awaits_install=True), [seen(PROXY)], A, False),
    "it moves": (wanted({**PROXY, "host": "h2"}, after=("a.0",)), [seen(PROXY)], A, False),
    "it holds chips": (wanted(PROXY, after=("a.0",)), [seen(PROXY, devices=[0])], A, False),
    "another needs its port": (wanted(PROXY, after=("a.0",)), [seen(PROXY)], spec(ports=(8000,)), False),
    "the same port elsewhere": (wanted(PROXY, after=("a.0",)), [seen(PROXY)], spec(host="h2", ports=(8000,)), True),
}


@pytest.mark.parametrize(("proxy", "running", "other", "expected"), WAITING.values(), ids=WAITING)
def test_can_wait(proxy, running, other, expected):
    assert can_wait(proxy, [wanted(other), proxy], running) is expected


@pytest.mark.parametrize(
    ("before", "after", "for_an_engine"),
    [
        (["x", "--a", "1", "--b"], ["x", "--b", "--a", "1"], []),
        (["x", "--a=1"], ["x", "--a", "1"], []),
        (["--c", '{"a": 1, "b": 2}'], ["--c", '{"b": 2, "a": 1}'], []),
        (["x", "--mode"], ["x", "--mode", "on"], ["--mode: on → 'on'"]),
    ],
)
def test_any_edit_restarts_the_users_own_command_and_only_a_real_one_an_engine(before, after, for_an_engine):
    assert list(differences(spec(argv=before), {**spec(argv=after), "engine": "vllm"})) == for_an_engine
    assert list(differences(spec(argv=before), {**spec(argv=after), "engine": "command"}))


SECRET_NAMES = """
DB_PASSWORD_PROD PASSWORD2 PGPASSWORD dbPasswordProd SECRET_KEY_BASE VAULT_SECRET_ID APP_SECRETS HF_TOKEN_2 TOKEN_PROD
GITHUB_TOKEN_READONLY API_KEY_OLD API_KEYS MY_KEY_VALUE KEY_PROD DB_PASS_PROD MYSQL_PWD_1 CREDENTIALS_JSON
PASSWORD_ENV_PROD TOKEN_IDENTITY RATE_LIMIT_TOKEN --hf-token-prod --ssl-keyfile-password
"""
READABLE_NAMES = """
max_tokens --max-num-batched-tokens TOKENIZERS_PARALLELISM --tokenizer --tokenizer-mode --image-token-id stop_token_ids
--long-prefill-token-threshold --speculative-token-map SGLANG_INIT_NEW_TOKEN_RATIO num_key_value_heads pass_config
--ssl-keyfile password_env api_key_env PWD BYPASS_CACHE KEYBOARD
"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secret_word_counts_anywhere_in_a_name(name):
    assert said("env", {}, {name: "value"}) == [f"{name}: (none) → ********"]
    assert without_credentials(f"{name}=value".encode()) == f"{name}=********".encode()


@pytest.mark.parametrize("name", READABLE_NAMES.split())
def test_settings_that_only_resemble_secrets_stay_readable(name):
    assert said("env", {}, {name: "value"}) == [f"{name}: (none) → value"]
    text = f"{name}=value {name} value '{name}': 'value'".encode()
    assert without_credentials(text) == text


@pytest.mark.parametrize(
    ("engine", "before", "after", "expected"),
    [
        ("vllm", "--data-parallel-size-local 2 -dpl 2", "-dpl 2", []),
        ("vllm", "--data-parallel-rpc-port 29550 -dpp 1234", "--data-parallel-rpc-port 1234", []),
        ("sglang", "--dist-init-addr a:5000 --nccl-init-addr a:5555", "--nccl-init-addr a:5555", []),
        ("vllm", "-tp 2", "--tensor-parallel-size 4", ["--tensor-parallel-size: 2 → 4"]),
        (
            "vllm",
            "--middleware a --middleware b",
            "--middleware b",
            ["--middleware: a → b", "--middleware again: b → (none)"],
        ),
    ],
)
def test_an_engines_flags_are_compared_as_it_reads_them(engine, before, after, expected):
    """Release 1.0 passed a flag that it derived, and the user's alias for it too. An upgrade must restart neither."""
    assert list(differences(spec(argv=before.split()), {**spec(argv=after.split()), "engine": engine})) == expected
