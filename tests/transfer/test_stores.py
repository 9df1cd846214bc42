"""Both ends of a transfer in this process, over real files and real TLS on loopback."""

import contextlib
import hashlib
import os
import random
import socket
import time
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.errors import BadInput, FleetError
from fleet.events import ignore
from fleet.remote.transfer import parties, source
from fleet.remote.transfer.chunks import CHUNK
from fleet.remote.transfer.peers import Listener, Peer, PeerFailed
from fleet.remote.transfer.spool import Spool, open_spool
from fleet.remote.transfer.stream import AHEAD, WINDOW, Replay
from fleet.ssh.threads import in_background
from fleet.transfer import CONTROLLER, Source, Target, files_from, files_into, list_files, send
from fleet.transfer.credentials import new_credentials
from tests.prepare.support import write

BYTES = random.Random(0).randbytes(4 * CHUNK)


def party(name):
    return replace(CONTROLLER, host=name, address="127.0.0.1")


def copy(folder, *targets, **options):
    entries = list_files(CONTROLLER, str(folder))["files"]
    into = [files_into(party(f"h{n}"), str(target), entries, **options) for n, target in enumerate(targets)]
    return list(send(files_from(CONTROLLER, str(folder), entries), into, "files", ignore).values())


def held(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if not path.is_dir()}


sizes = st.builds(lambda chunks, more: max(0, chunks * CHUNK + more), st.integers(0, 3), st.integers(-1, 1))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(size=sizes, old=st.none() | sizes, spoiled=st.integers(0, 3 * CHUNK))
def test_whatever_was_there_the_copy_is_whole_and_only_what_differs_is_sent(tmp_path_factory, size, old, spoiled):
    here, there = (tmp_path_factory.mktemp(name) for name in ("here", "there"))
    write(here, {"file": BYTES[:size]})
    os.utime(here / "file", (1, 1))
    before = BYTES[:spoiled] + bytes([BYTES[spoiled] ^ 1]) + BYTES[spoiled + 1 :]
    if old is not None:
        write(there, {"file": before[:old]})
    (outcome,) = copy(here, there)
    assert held(there) == held(here)
    chunks = [(at, min(at + CHUNK, size)) for at in range(0, size, CHUNK)]
    assert outcome["received"] == sum(b - a for a, b in chunks if before[: old or 0][a:b] != BYTES[a:b])
    assert bool(outcome["written"]) == (old is None or before[:old] != BYTES[:size])
    assert copy(here, there)[0]["written"] == []


def test_a_reader_of_the_old_file_keeps_it_and_the_new_one_keeps_its_mode(tmp_path):
    here, there = write(tmp_path / "here", {"file": BYTES}), write(tmp_path / "there", {"file": b"x" + BYTES[1:]})
    (there / "file").chmod(0o600)
    with (there / "file").open("rb") as reader:
        copy(here, there)
        assert reader.read(1) == b"x"
    assert held(there) == held(here) and (there / "file").stat().st_mode & 0o777 == 0o600


def test_targets_that_share_a_folder_get_one_copy(tmp_path):
    here = write(tmp_path / "here", {"file": BYTES})
    outcomes = copy(here, tmp_path / "shared", tmp_path / "shared", tmp_path / "own", tmp_path / "shared")
    assert sorted(outcome["received"] for outcome in outcomes) == [0, 0, len(BYTES), len(BYTES)]
    assert all(outcome["written"] == [0] for outcome in outcomes)
    assert held(tmp_path / "shared") == held(tmp_path / "own") == held(here)


def test_if_the_host_that_fills_a_shared_folder_fails_one_other_takes_over(tmp_path, monkeypatch):
    here, exchange, first = write(tmp_path / "here", {"file": BYTES}), parties.exchange, []

    def fail_for_the_first(key, *arguments):
        first.append(key)
        if key == first[0]:
            raise OSError("it died")
        return exchange(key, *arguments)

    monkeypatch.setattr(parties, "exchange", fail_for_the_first)
    outcomes = [one for one in copy(here, *[tmp_path / "shared"] * 4) if not isinstance(one, FleetError)]
    assert sorted(outcome["received"] for outcome in outcomes) == [0, 0, len(BYTES)]


@pytest.mark.parametrize("theirs", [b"other", b"ours!"[::-1]])
def test_a_protected_file_that_differs_is_left_and_named(tmp_path, theirs):
    here, there = write(tmp_path / "here", {"file": b"ours!"}), write(tmp_path / "there", {"file": theirs})
    os.utime(here / "file", (1, 1))
    (error,) = copy(here, there, protected=[0])
    assert "there/file differs from the source" in error.message
    assert held(there) == {"file": theirs}


def test_a_source_that_changes_meanwhile_is_no_success(tmp_path):
    here = write(tmp_path / "here", {"file": BYTES})
    entries = list_files(CONTROLLER, str(here))["files"]
    write(here, {"file": BYTES + b"more"})
    target = files_into(party("h"), str(tmp_path / "there"), entries)
    assert "changed while it was being sent" in str(
        send(files_from(CONTROLLER, str(here), entries), [target], "", ignore)["h"]
    )
    assert not (tmp_path / "there/file").exists()
    send(files_from(CONTROLLER, str(here), entries, steady=False), [target], "", ignore)
    assert held(tmp_path / "there") == {"file": BYTES}


def test_a_listing_follows_links_and_says_what_it_leaves_out(tmp_path):
    folder = write(tmp_path / "top", {"sub/file": "x", ".git/config": "", "a.pth": ""})
    for name, target in {"file": "sub/file", "folder": "sub", "loop": "..", "dead": "nowhere"}.items():
        (folder / ("sub" if name == "loop" else "") / f"{name}-link").symlink_to(target)
    os.mkfifo(folder / "fifo")
    listing = source.scan(str(folder), ["*.pth"], hidden=False, linked_folders=True)
    assert [entry["name"] for entry in listing["files"]] == ["file-link", "folder-link/file", "sub/file"]
    assert sorted(listing["skipped"]) == ["dead-link", "fifo", "folder-link/loop-link", "sub/loop-link"]
    assert source.scan(str(folder))["skipped"]["folder-link"] == "a link to a folder"


def test_a_host_cannot_name_a_file_outside_the_folder(tmp_path, monkeypatch):
    listing = {"folder": "/", "is_folder": True, "files": [{"name": "a/../../.bashrc"}], "folders": [], "skipped": {}}
    monkeypatch.setattr(source, "scan", lambda **_: listing)
    with pytest.raises(BadInput, match="leads out of"):
        list_files(CONTROLLER, "/logs")


def test_only_the_secret_and_the_certificate_of_this_transfer_get_a_chunk(tmp_path):
    write(tmp_path, {"file": "private"})
    entries, ours, other = source.scan(str(tmp_path))["files"], new_credentials(), new_credentials()
    asks = [{"file": 0, "chunk": 0, "have": []}]
    listener = Listener("127.0.0.1", ours, source.Files([str(tmp_path / "file")], entries, steady=True))
    with contextlib.closing(listener):
        for wrong in ("secret", "certificate"):
            with pytest.raises(PeerFailed):
                Peer(listener.address, {**ours, wrong: other[wrong]}, "asker").answer(asks)
        with socket.create_connection(tuple(listener.address.values())) as plain, contextlib.suppress(ConnectionError):
            plain.sendall(ours["secret"])
            assert b"private" not in plain.recv(1000)
        peer = Peer(listener.address, ours, "asker")
        assert peer.answer(asks)[0]["data"] == b"private"
        with pytest.raises(PeerFailed):
            peer.answer([{"file": 1, "chunk": 0, "have": []}])
    with pytest.raises(PeerFailed):
        peer.answer(asks)
    with pytest.raises(PeerFailed, match="refused"):
        Peer(listener.address, ours, "asker")


def streamed(pieces, commands, spools, size=50 * CHUNK):
    origin = Source(CONTROLLER, size, lambda joining: parties.join(joining, Replay(pieces)))

    def target(number):
        return Target(party(f"h{number}"), lambda j: parties.join(j, Spool(commands[number], size, spools[number]())))

    return list(send(origin, list(map(target, range(len(commands)))), "stream", ignore).values())


@pytest.fixture
def spool(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEET_ROOT", str(tmp_path))
    return lambda name, room=0: lambda: open_spool(name, room)


@pytest.mark.parametrize("size", [0, CHUNK, (WINDOW + 8) * CHUNK + 5])
def test_a_stream_is_read_once_for_all_whether_or_not_they_have_room_to_keep_it(spool, size):
    data, starts = (BYTES * 13)[:size], []

    def pieces():
        starts.append(1)
        yield None
        yield from (data[at : at + 300_000] for at in range(0, size, 300_000))

    outcomes = streamed(pieces, [["sha256sum"]] * 3, [spool("a"), spool("b"), spool("c", room=2**60)])
    assert {outcome["output"].split()[0] for outcome in outcomes} == {hashlib.sha256(data).hexdigest()}
    assert len(starts) == 1


def test_a_stream_that_breaks_off_never_seems_whole_and_is_resumed(spool, tmp_path):
    def pieces(count):
        yield from [BYTES] * count
        if count < 8:
            raise OSError("the daemon died")

    command = ["sh", "-c", f"sha256sum && touch {tmp_path}/loaded"]
    (error,) = streamed(lambda: pieces(6), [command], [spool("image")])
    assert isinstance(error, FleetError) and "the daemon died" in error.message
    assert not (tmp_path / "loaded").exists()
    (outcome,) = streamed(lambda: pieces(8), [command], [spool("image")])
    assert outcome["output"].startswith(hashlib.sha256(BYTES * 8).hexdigest())
    assert outcome["received"] <= 3 * len(BYTES)
    assert not list(tmp_path.rglob(".spool/*"))


def test_a_command_that_gives_up_holds_no_other_back(spool):
    commands = [["sh", "-c", "echo full; exit 3"], ["wc", "-c"]]
    failed, whole = streamed(lambda: (piece for piece in [BYTES] * 12), commands, [spool("a"), spool("b")])
    assert (failed["status"], failed["output"], whole["output"]) == (3, "full", str(12 * len(BYTES)))


def test_a_stream_of_an_earlier_turn_takes_no_chunk_of_the_next():
    with contextlib.closing(Spool(["sleep", "60"], 0, None)) as receiver:
        for _ in range(AHEAD):
            receiver.exchange(0, [], [])
        waiting = in_background(lambda: receiver.exchange(0, [], []))
        time.sleep(0.1)
        assert receiver.exchange(1, [], [])[0]["chunk"] == 0
        assert not waiting.result()
        assert receiver.exchange(1, [], [])[0]["chunk"] == 1


def test_an_old_chunk_starts_the_source_again_which_must_be_the_same():
    runs = iter([b"a", b"a", b"b"])

    def pieces():
        yield from [next(runs) * CHUNK] * (WINDOW + 2)

    replay = Replay(pieces)
    for chunk in (WINDOW + 1, 0, WINDOW + 1):
        assert replay.read("asker", 0, chunk, 60)[1] == b"a" * CHUNK
    with pytest.raises(Exception, match="changed while"):
        replay.read("asker", 0, 0, 60)
