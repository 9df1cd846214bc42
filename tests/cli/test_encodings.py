"""Users' files in every encoding that fleet reads, and what the user is told about them."""

import json
import logging
import random
import subprocess
import sys

import pytest

from fleet.diagnose import diagnose
from fleet.errors import BadInput
from fleet.text import SAMPLE_BYTES, read_text

INVENTORY = "hosts:\n  a: {address: 198.51.100.1, roles: [serve]}\nhardware: cpu\nmodel: /权重/模型\n"
WORDS = ["模型", "一二", "中", "整最验需上步", "é", "✓", "😀", "\xa0", "“a”", "\x1b[31m红\x1b[0m", "─" * 30]
WITH_MARK = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "file").write_bytes(data)
        return read_text(tmp_path / "file")

    return read


def run(folder, *words):
    return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("word", WORDS)
def test_short_files_keep_their_text(read, word):
    for text in (f"# {word}\n", f"model: /{word}", INVENTORY + f"# {word}\n"):
        for saved in (text, text.replace("\n", "\r\n")):
            for encoding in ("utf-8", "gb18030"):
                assert read(saved.encode(encoding)) == text, encoding
            for encoding in WITH_MARK:
                assert read(("\ufeff" + saved).encode(encoding)) == text, encoding


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["a", "ab", "a: 1\n", "# 一\n", "model: /模型", INVENTORY, INVENTORY * 200])
def test_utf_16_needs_no_byte_order_mark(read, encoding, text):
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["", "模型", "权重", "中", "# coding: gbk\n注释"])
def test_one_word_or_none(read, encoding, text):
    assert read(text.encode(encoding)) == text


def test_utf_8_is_never_read_as_something_else(read, caplog):
    choose = random.Random(1)
    alphabet = [chr(code) for code in (*range(32, 0x500), *range(0x2000, 0x2800), *range(0x4E00, 0x5600), 0x1F600)]
    for _ in range(500):
        text = "".join(choose.choices(alphabet, k=choose.randint(1, 12)))
        assert read(text.encode()) == text
    assert not caplog.records


@pytest.mark.parametrize(
    "data",
    [b"name: caf\xe9\n\n", b"model: /weights\0/qwen\n", b"\x7fELF\2\1\1\0\0\0\0\0", "ab".encode("utf-16")[:-1]],
    ids=["latin-1", "a stray NUL", "a program", "cut short"],
)
def test_what_is_not_text_is_refused(read, data):
    with pytest.raises(BadInput, match="not UTF-8, UTF-16 or GBK text"):
        read(data)


def test_mixed_encodings_do_not_pass_in_silence(read, caplog):
    read("model: /权重/模型\n".encode() + "# 注释\n".encode("gbk"))
    [record] = caplog.records
    assert (record.name, record.levelno) == ("fleet", logging.WARNING)
    assert record.getMessage().endswith("file is not UTF-8, so it was read as GBK.")


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "GBK"), ("utf-16", "UTF-16"), ("utf-32", "UTF-32")])
def test_the_command_line_names_the_encoding_once_and_the_library_prints_nothing(tmp_path, encoding, name):
    (tmp_path / "lab.yaml").write_bytes(INVENTORY.encode(encoding))
    done = run(tmp_path, "-m", "fleet", "render", "lab.yaml", "--json")
    assert "/权重/模型" in json.dumps(json.loads(done.stdout), ensure_ascii=False)
    assert done.stderr == f"lab.yaml is not UTF-8, so it was read as {name}.\n"
    done = run(tmp_path, "-c", "import fleet; fleet.load('lab.yaml')")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_each_log_is_named_once(tmp_path):
    for name, encoding in {"a.log": "gbk", "b.log": "utf-16-le", "c.log": "utf-8-sig"}.items():
        (tmp_path / name).write_bytes("开始\nValueError: 模型\n".encode(encoding))
    done = run(tmp_path, "-m", "fleet", "diagnose", "a.log", "b.log", "c.log", "--json", "--bundle", "bug.tar.gz")
    assert json.loads(done.stdout)["cause"]["line"] == "ValueError: 模型"
    assert [line for line in done.stderr.splitlines() if "UTF-8" in line] == [
        "a.log is not UTF-8, so it was read as GBK.",
        "b.log is not UTF-8, so it was read as UTF-16.",
    ]


@pytest.mark.parametrize(
    "data",
    [
        "开始\n".encode() * 2000 + "ValueError: 模型\n".encode("gbk"),
        "开始\n".encode("gbk") + "ValueError: 模型\n".encode(),
        b"python\0-m\0vllm\0\n" + "ValueError: 模型\n".encode() + b"\n",
        b"\0" * 5000 + "\nValueError: 模型\n".encode(),
        ("x" * (SAMPLE_BYTES // 2 - 2) + "😀\nValueError: 模型\n").encode("utf-16"),
        "ValueError: 模型\nx".encode("utf-16")[:-1],
    ],
    ids=["GBK late", "GBK early", "NULs in a line", "truncated in place", "half a character", "cut short"],
)
def test_untidy_logs(data):
    assert diagnose({"log": [data]}).cause.line == "ValueError: 模型"


def test_a_plain_known_hosts_file_costs_no_import(tmp_path):
    (tmp_path / "known_hosts").write_text("a ssh-ed25519 AAAA 备注\n")
    code = (
        "import pathlib, sys, fleet.cli.status; from fleet.ssh import hostkeys;"
        "print(len(hostkeys._read(pathlib.Path('known_hosts'))), 'charset_normalizer' in sys.modules)"
    )
    assert run(tmp_path, "-c", code).stdout == "1 False\n"
