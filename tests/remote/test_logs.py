"""What `fleet logs` prints, from the host's code run on this machine under a root of its own."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.lifecycle.log_sources import lines_in
from fleet.remote import store
from fleet.remote.logs import logfile, loglines, reader
from fleet.text import plain

SPEC = {"address": "10.0.0.1", "gate": {"kind": "http", "target": "/health"}}
BAR = b"".join(b"\rLoading: %d/100000 [%s]" % (n, "█".encode() * 20) for n in range(100001)) + b"\n"
HEALTH = b'INFO:     10.0.0.1:42178 - "GET /health HTTP/1.1" 200 OK\n'


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEET_ROOT", str(tmp_path))
    folder = store.user_dir("demo", "a.0.0", "1-" + "0" * 32)
    store.write_record(os.path.join(folder, "attempt.json"), {"spec": SPEC})
    return folder


def write(folder, data, size=65536, **options):
    writer = logfile.Writer(folder, **options)
    for start in range(0, len(data), size):
        writer.write(data[start : start + size])
    os.close(writer.file)


def printed(lines=None, grep=None, health_checks=False):
    cursor = reader.locate("demo", "a.0.0", 0, lines, grep, health_checks)["cursor"]
    *batches, _ = filter(None, reader.read("demo", {"a.0.0": cursor}, health_checks))
    return [line for batch in batches for line in lines_in(batch["data"], []) if not grep or grep in line]


def test_a_long_line_of_chinese_stays_whole(attempt):
    long = "模型" * 100_000
    write(attempt, f"first\n{long}\nlast\n".encode())
    assert printed() == ["first", long, "last"]
    assert printed(2) == [long, "last"]
    assert lines_in(reader.tail("demo", "a.0.0", 2), []) == [long[: reader.TAIL_BYTES // 3], "last"]


def test_a_progress_bar_is_one_line_although_the_log_rotates_within_it(attempt):
    write(attempt, b"zero\none\n" + BAR + b"last\n", segment_bytes=len(BAR) // 5)
    assert len(logfile.segments(attempt)) > 2
    assert printed(3) == ["one", f"Loading: 100000/100000 [{'█' * 20}]", "last"]


def test_an_endless_line_is_cut_between_characters_and_says_so(attempt, monkeypatch):
    monkeypatch.setattr(loglines, "LONGEST", 1000)
    write(attempt, "模".encode() * 200_000 + b"\nlast\n")
    assert printed() == ["模" * 333 + " [fleet: the rest of this line is left out]", "last"]


def test_grep_counts_the_text_that_is_shown(attempt):
    write(attempt, b"a hit\nhit\rgone\n\x1b[1mh\x1b[0mit\n")
    assert printed(2, "hit") == ["a hit", "hit"]


def test_following_waits_for_the_end_of_a_line_and_resumes_at_its_start(attempt):
    long = "模".encode() * 100_000
    write(attempt, b"one\n" + long[:-1])
    follower = reader.follow("demo", {"a.0.0": {"attempt": 1, "offset": 0}})
    (first,) = filter(None, [next(follower) for _ in range(4)])
    assert first["data"] == b"one\n"
    write(attempt, long[-1:] + b"\n")
    resumed = reader.follow("demo", {"a.0.0": first["cursor"]})
    assert next(filter(None, follower))["data"] == next(filter(None, resumed))["data"] == long + b"\n"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([b"\n", b"\r", b"hit", "模型".encode(), b"x" * 40, b"\n" + HEALTH]), max_size=60))
def test_the_last_n_lines_are_the_last_n_of_all(tmp_path_factory, parts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLEET_ROOT", str(tmp_path_factory.mktemp("root")))
        patch.setattr(logfile, "BLOCK", 16)
        folder = store.user_dir("demo", "a.0.0", "1-" + "0" * 32)
        store.write_record(os.path.join(folder, "attempt.json"), {"spec": SPEC})
        write(folder, b"".join(parts), size=7, segment_bytes=20)
        for grep in (None, "hit"):
            everything = printed(grep=grep)
            assert all(printed(count, grep) == everything[-count:] for count in (1, 2, 3, 5, 8))


@settings(derandomize=True, max_examples=100)
@given(st.text("\x1b[]0;m\x07\x00\x9b\\a模\n"))
def test_escape_codes_go_as_they_do_everywhere_else(text):
    assert loglines.shown(text.encode() + b"\n") == plain(text)


@pytest.mark.parametrize(
    "line",
    [
        '\x1b[0;36m(APIServer pid=20508)\x1b[0;0m INFO:     127.0.0.1:42178 - "GET /health HTTP/1.1" 200 OK',
        '[2026-01-02 03:04:05] INFO:     10.0.0.1:5 - "GET /health HTTP/1.1" 503 Service Unavailable',
        'INFO:     ::ffff:10.0.0.1:5 - "GET /metrics HTTP/1.1" 200 OK',
        '::1 - - [02/Jan/2026 03:04:05] "GET /health HTTP/1.1" 200 -',
    ],
)
def test_our_own_requests_are_left_out_unless_asked_for(attempt, line):
    write(attempt, f"one\ntwo\n{line}\n".encode())
    assert printed(2) == lines_in(reader.tail("demo", "a.0.0", 2), []) == ["one", "two"]
    assert printed(2, health_checks=True) == ["two", plain(line)]


@pytest.mark.parametrize(
    "line",
    [
        'INFO:     110.0.0.1:5 - "GET /health HTTP/1.1" 200 OK',
        'INFO:     10.0.0.12:5 - "GET /metrics HTTP/1.1" 200 OK',
        'INFO:     10.0.0.1:5 - "GET /v1/models HTTP/1.1" 200 OK',
        'INFO:     10.0.0.1:5 - "POST /health HTTP/1.1" 405 Method Not Allowed',
        'ValueError: no newline INFO:     10.0.0.1:5 - "GET /health HTTP/1.1" 200 OK',
    ],
)
def test_other_requests_and_other_text_stay(attempt, line):
    write(attempt, HEALTH + line.encode() + b"\n")
    assert printed() == [line]
