import gzip
import json
import os
import subprocess
import sys
import tarfile
import tracemalloc
from pathlib import Path

import pytest

from fleet.diagnose import diagnose, write_bundle
from fleet.errors import BadInput

HERE = Path(__file__).parent
CASES = {
    c["file"]: ((HERE / "logs" / c["file"]).read_bytes().decode(), c["root_cause"])
    for c in json.loads((HERE / "logs/cases.json").read_text())
}
for part in (HERE / "structures.txt").read_text().split("\n@@ ")[1:]:
    head, _, body = part.partition("\n")
    CASES[head.partition(" |")[0]] = (body + "\n", head.partition(" |")[2].strip() or None)


def cause_of(text):
    return diagnose({"log": [text if isinstance(text, bytes) else text.encode()]}).cause


def log(name):
    return next((HERE / "logs").glob(f"{name}*")).read_bytes()


def fleet(*args, stdin=b""):
    return subprocess.run(
        [sys.executable, "-m", "fleet", "diagnose", *map(str, args)], input=stdin, capture_output=True
    )


def wrong(change):
    """The cases that are misjudged once `change` has been made to their text."""
    causes = {name: cause_of(change(text)) for name, (text, _) in CASES.items()}
    lines = {name: cause and cause.line for name, cause in causes.items()}
    return {n: lines[n] for n, (_, want) in CASES.items() if (want not in (lines[n] or "") if want else lines[n])}


def test_finds_each_cause_and_none_in_healthy_logs():
    assert wrong(str) == {}


@pytest.mark.parametrize(
    "prefix",
    [
        "2026-01-02T03:04:05.123456789Z ",
        "2026-01-02T03:04:05.1+08:00 stderr F ",
        "engine-1  | ",
        "[pod/llm-0/engine] ",
        "Jan  2 03:04:05 a3-0 start.sh[77]: ",
        "[a3-0] ",
        "a3-0: ",
        "#12 3.456 ",
    ],
)
def test_prefixes_change_nothing(prefix):
    assert wrong(lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))) == {}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "gb18030"])
def test_encodings_and_windows_line_ends_change_nothing(encoding):
    assert wrong(lambda text: text.replace("\n", "\r\n").encode(encoding)) == {}


def test_dockers_json_log():
    assert wrong(lambda text: "\n".join(json.dumps({"log": line + "\n"}) for line in text.splitlines())) == {}


@pytest.mark.parametrize("size", [1, 7, 4097])
def test_chunks_may_end_anywhere(size):
    data = log("16").replace(b"\n", b"\r\n")
    assert diagnose({"log": (data[at : at + size] for at in range(0, len(data), size))}).cause == cause_of(data)


def test_names_the_process_the_line_and_the_fallout():
    found = diagnose({"decode": [log("01")]})
    assert (found.cause.line, found.cause.process) == ("KeyError: 'model.embed_tokens.weight'", "Worker")
    assert found.cause.line.encode() in log("01").split(b"\n")[found.cause.number - 1]
    assert any("Engine core initialization failed" in each.line for each in found.fallout)


@pytest.mark.parametrize("waiting", ["16", "37", "36"])
@pytest.mark.parametrize("failed", ["33", "real-enginecore-killed"])
def test_a_timeout_yields_to_a_failure_in_another_log(waiting, failed):
    found = diagnose({"waiting": [log(waiting)], "well": [log("41")], "failed": [log(failed)]})
    assert found.cause.source == "failed"
    assert cause_of(log(waiting)).line in [each.line for each in found.fallout]


def test_of_two_causes_the_earlier_wins():
    logs = {h: [f"ERROR 01-02 03:04:0{s} [a.py:1] ValueError: {h}\n".encode()] for h, s in (("a", 9), ("b", 1))}
    assert diagnose(logs).cause.source == "b"


def test_plog_explains_an_error_code_but_not_a_clear_exception():
    plog = b"[ERROR] HCCL(7,python):2026-01-02-03:04:05.1.2 [nic.cc:5][7]device ip is invalid\n"
    code = b"RuntimeError: init:a.cpp:1 HCCL function error: hcclCommInit, error code is 19\n"
    assert "device ip is invalid" in diagnose({"engine": [code], "plog": [plog]}).cause.line
    assert diagnose({"plog": [plog], "engine": [log("33")]}).cause.source == "engine"
    assert diagnose({"plog": [plog], "engine": [log("41")]}).cause is None


@pytest.mark.parametrize(
    ("name", "transient"), [("01", False), ("31", False), ("10", True), ("11", True), ("17", True), ("13", None)]
)
def test_says_whether_to_retry(name, transient):
    assert cause_of(log(name)).transient is transient


def test_a_programs_name_before_the_time_hides_no_level():
    text = "[Router (Rust)] 2026-01-02 03:04:05 - ERROR - No worker came up\nbye\n"
    assert cause_of(text).line == "No worker came up"


def test_an_unknown_cause_gets_no_advice():
    cause = cause_of("ZeroDivisionError: division by zero")
    assert (cause.kind, cause.advice, cause.transient) == ("unknown", "", None)


def test_a_cause_after_a_flood_is_found_in_flat_memory():
    def flood():
        yield b"INFO:     Application startup complete.\n"
        for n in range(12):
            yield (
                b'ERROR 01-02 03:04:05 [a.py:1] tool call %d unreadable\nINFO: 1 - "POST /v1 HTTP/1.1" 200 OK\n'
                % n
                * 500
            )
            yield b"x" * 2_000_000
        yield b"\n" + log("13")

    cause_of("warm the caches")
    tracemalloc.start()
    cause = diagnose({"log": flood()}).cause
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cause.kind == "hbm-oom"
    assert peak < 12_000_000


@pytest.mark.parametrize("unit", ["a", "a.", "Aa", "a ", "(a ", "[", "1:", "ERROR ", "a/", " "])
def test_long_odd_lines_do_not_hang_the_patterns(unit):
    assert cause_of(f"{unit * 900} error {unit * 900}\n{log('13').decode()}").kind == "hbm-oom"


def teach(text):
    home = Path(os.environ["FLEET_HOME"])
    home.mkdir(parents=True, exist_ok=True)
    (home / "signatures.yaml").write_text(text)


def test_users_add_signatures_and_harmless_lines():
    teach(
        "signatures:\n- {kind: fan, match: 'fan \\d is slow', advice: Call us., transient: true}\nharmless: [telemetry]"
    )
    cause = cause_of("OSError: telemetry is off\nfan 3 is slow\n")
    assert (cause.line, cause.kind, cause.advice, cause.transient) == ("fan 3 is slow", "fan", "Call us.", True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("signatures: [{match: '('}]", "not a regular"),
        ("signatures: [{mach: x}]", "Did you mean 'match'"),
        ("[", "not valid YAML"),
        ("- x", "expected a map"),
        ("harmless: [1]", "needs a regular"),
        ("format: 2", "format 2"),
    ],
)
def test_a_wrong_signature_file_is_explained(text, said):
    teach(text)
    with pytest.raises(BadInput, match=said):
        cause_of("")


def members(path):
    with tarfile.open(path) as archive:
        return {each.name: archive.extractfile(each).read().decode() for each in archive}


@pytest.mark.parametrize(
    "text",
    [
        "export HF_TOKEN=s3cr3t",
        "vllm serve --api-key s3cr3t --port 1",
        "{'api_key': ['x', 's3cr3t']}",
        "api_key='a s3cr3t'",
        '"--api-key",\n  "s3cr3t"',
        "api-key: s3cr3t",
        "git: https://me:s3cr3t@example.org/x",
        "Authorization: Bearer s3cr3t",
        "DB_PASSWORD: s3cr3t",
        "export DB_PASSWORD_PROD=s3cr3t",
        "serve --hf-token-2 s3cr3t",
        '{"api_key_backup": "s3cr3t"}',
        "using hf_s3cr3taaaaaaaaaaaaaaaaaaaa",
        "--api-key \\\n  s3cr3t",
        '{\\"token\\": \\"s3cr3t\\"}',
        "-----BEGIN OPENSSH PRIVATE KEY-----\ns3cr3t\n-----END OPENSSH PRIVATE KEY-----",
    ],
)
def test_a_bundle_masks_what_looks_secret(tmp_path, text):
    write_bundle(tmp_path / "b.tgz", {"a": text, "wide": text.encode("utf-16")})
    assert all("s3cr3t" not in content and "****" in content for content in members(tmp_path / "b.tgz").values())


def test_a_bundle_masks_known_values_across_chunks_and_keeps_the_rest(tmp_path):
    kept = "max_tokens=5 tokenizer: /m api_key_env: KEY api_key=None http://h:1/x 模型\n"
    write_bundle(tmp_path / "b.tgz", {"../log": iter([b"said hun", b"ter2\n", kept.encode()])}, ["hunter2", ""])
    assert members(tmp_path / "b.tgz") == {"fleet-bundle/log": "said ********\n" + kept}
    assert (tmp_path / "b.tgz").stat().st_mode & 0o777 == 0o600


def test_a_bundle_never_replaces_a_log(tmp_path):
    (tmp_path / "a.log").write_text("precious")
    with pytest.raises(BadInput, match="not a bundle"):
        write_bundle(tmp_path / "a.log", {})
    assert (tmp_path / "a.log").read_text() == "precious"


def test_command_reads_folders_gzip_and_standard_input(tmp_path):
    (tmp_path / "rank1.log.gz").write_bytes(gzip.compress(log("33")))
    done = fleet(tmp_path, "-", "--json", "--bundle", tmp_path / "b.tgz", stdin=log("37"))
    assert (done.returncode, json.loads(done.stdout)["cause"]["kind"]) == (1, "weights-corrupt")
    assert "clients joined" in members(tmp_path / "b.tgz")["fleet-bundle/logs/-"]


def test_command_on_a_healthy_log_and_a_missing_one(tmp_path):
    assert fleet("-", stdin=log("41")).returncode == 0
    done = fleet(tmp_path / "none.log")
    assert done.returncode == 2
    assert b"none.log: no such file" in done.stderr
