import tempfile
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.remote.logs import kv_proof, logfile

seeded = settings(derandomize=True, max_examples=80, deadline=None)


def written(folder, chunks, **options):
    writer = logfile.Writer(str(folder), **options)
    for chunk in chunks:
        writer.write(chunk)
    writer.flush()
    return b"".join(logfile.blocks(str(folder)))


def test_rotation_is_bounded_and_keeps_the_start_and_the_end(tmp_path):
    lines = written(tmp_path, (b"line %d\n" % n for n in range(5000)), segment_bytes=1000).splitlines()
    assert (lines[0], lines[-1]) == (b"line 0", b"line 4999")
    assert all(line.startswith(b"line ") for line in lines)
    assert len(logfile.segments(str(tmp_path))) == 1 + logfile.KEPT_SEGMENTS


@seeded
@given(st.lists(st.sampled_from([b"se", b"cr", b"et", b"secret", b"s", b"\n"])))
def test_a_secret_is_hidden_however_it_is_cut(chunks):
    with tempfile.TemporaryDirectory() as folder:
        assert written(folder, chunks, secret=b"secret") == b"".join(chunks).replace(b"secret", b"********")


@seeded
@given(st.lists(st.sampled_from([b"\n", b"a", b"b" * (logfile.BLOCK - 1)]), max_size=8))
def test_reading_backward_gives_the_same_lines_and_offsets(chunks):
    with tempfile.TemporaryDirectory() as folder:
        whole = written(folder, chunks)
        backward = list(logfile.lines_backward(folder))
    assert [line for _, line in reversed(backward)] == whole.splitlines(keepends=True)
    assert all(whole.startswith(line, offset) for offset, line in backward)


def test_the_proof_reads_a_line_that_arrives_in_two_parts_across_a_rotation(tmp_path, monkeypatch):
    monkeypatch.setattr(kv_proof, "latest", lambda name, process: SimpleNamespace(folder=str(tmp_path)))
    writer = logfile.Writer(str(tmp_path), segment_bytes=40)
    writer.write(b"an old transfer failed\n")
    offset, patterns = kv_proof.log_end("d", "p"), {"failed": "transfer failed"}
    writer.write(b"noise\n" * 5 + b"a new tran")
    offset, found = kv_proof.first_matches("d", "p", offset, patterns).values()
    assert found == {}
    writer.write(b"sfer failed: -1\nnoise\n")
    offset, found = kv_proof.first_matches("d", "p", offset, patterns).values()
    assert found == {"failed": b"a new transfer failed: -1"}
    assert kv_proof.first_matches("d", "p", offset, patterns) == {"offset": logfile.end(str(tmp_path)), "lines": {}}
