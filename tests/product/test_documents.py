"""The fields of every --json document. A line of documents.txt may be added, and never changed or removed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from fleet import assets

DOCUMENTS = Path(__file__).with_name("documents.txt")
SAMPLE = str(assets.shipped("inventories") / "a3-2node.yaml")
NAMED_BY_THE_USER = ("env", "files", "commits", "hosts", "unknown", "settings", "noise", "phases", "stages")
COMMANDS = [
    ["init"],
    ["init", "a3-2node"],
    ["import", "serve.sh", "-o", "imported.yaml"],
    ["render", SAMPLE],
    [
        "check",
        SAMPLE,
        "--offline",
        "--set",
        "hardware=ascend-a2",
        "--set",
        "roles.decode.dp=2",
        "--set",
        "roles.prefill.dp=1",
    ],
    ["diagnose", "failed.log"],
    ["plan", SAMPLE, "--sim"],
    ["up", SAMPLE, "--sim", "--set", "profiling=true"],
    ["watch", "--once"],
    ["watch", "--systemd"],
    ["status", "--probe"],
    ["logs", "decode", "-n", "1"],
    ["ask", "hello"],
    ["bench", "--input-len", "64", "--output-len", "12", "--seconds", "1"],
    ["compare"],
    ["compare", "1", "1"],
    ["top"],
    ["profile", "decode", "--seconds", "0.1"],
    ["sweep", SAMPLE, "--sim", "--try", "roles.decode.args.max-num-seqs=8", "--dry-run"],
    ["show"],
    ["ls"],
    ["exec", "decode", "--", "true"],
    ["cp", "serve.sh", "decode:/tmp/"],
    ["tunnel"],
    ["run", "play.yaml", "-i", SAMPLE, "--sim"],
    ["run", "play.yaml", "-i", SAMPLE, "--list-tasks"],
    ["restart", "proxy"],
    ["rollback", "1"],
    ["history"],
    ["down"],
    ["render", "absent.yaml"],
]
FILES = {
    "serve.sh": "pkill python\nvllm serve /weights/m --tensor-parallel-size 2\n",
    "failed.log": "OSError: [Errno 98] Address already in use\nRuntimeError: Engine core initialization failed.\n",
    "play.yaml": "- {hosts: all, gather_facts: false, tasks: [debug: {msg: hello}]}\n",
}


def fields(value, path):
    if isinstance(value, list):
        for each in value:
            yield from fields(each, f"{path}[]")
    elif isinstance(value, dict) and path.endswith(NAMED_BY_THE_USER):
        for each in value.values():
            yield from fields(each, f"{path}.*")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}.{key}"
            yield from fields(each, f"{path}.{key}")


def documented(folder):
    def run(verb, *words):
        argv = [sys.executable, "-m", "fleet", verb, "--json", *words]
        if verb != "tunnel":
            return json.loads(subprocess.run(argv, cwd=folder, stdout=subprocess.PIPE).stdout)
        with subprocess.Popen(argv, cwd=folder, stdout=subprocess.PIPE) as endless:
            document = b"".join(iter(endless.stdout.readline, b"}\n")) + b"}"
            endless.terminate()
        return json.loads(document)

    for name, text in FILES.items():
        (folder / name).write_text(text)
    try:
        return sorted({field for words in COMMANDS for field in fields(run(*words), words[0])})
    finally:
        run("down")


@pytest.mark.slow
def test_every_document_has_exactly_the_listed_fields(tmp_path):
    assert documented(tmp_path) == DOCUMENTS.read_text().splitlines()


@pytest.mark.parametrize("encoding", ["ascii", "gbk", "utf-8"])
def test_a_document_is_whole_whatever_the_locale(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    log = tmp_path / "failed.log"
    log.write_text("ValueError: 模型 🙂\n", encoding="utf-8")
    done = subprocess.run([sys.executable, "-m", "fleet", "diagnose", log, "--json"], capture_output=True)
    assert json.loads(done.stdout)["cause"]["line"] == "ValueError: 模型 🙂"
