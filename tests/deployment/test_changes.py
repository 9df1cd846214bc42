"""What `plan` says of a change."""

import pytest

from fleet.lifecycle.changes import differences


def said(key, before, after):
    return list(differences({"settings": {key: before}}, {"settings": {key: after}}))


@pytest.mark.parametrize(
    ("key", "before", "after", "expected"),
    [
        ("env", {"HF_TOKEN": "old one"}, {"HF_TOKEN": "new one"}, "HF_TOKEN: ******** → ********"),
        ("env", {}, {"db_password": "密码"}, "db_password: (none) → ********"),
        ("env", {}, {"https_proxy": "http://me:p%40ss@gate:80"}, "https_proxy: (none) → http://********@gate:80"),
        ("argv", ["x"], ["x", "--api-key", "k1", "k2"], "--api-key: (none) → ********"),
        ("argv", ["x"], ["x", "--hf-token=k1"], "--hf-token=********: (none) → on"),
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
