"""The calls that make up a transfer. A party lives from `join` until `leave`, or until the helper ends."""

from __future__ import annotations

import contextlib
import functools
import os
import threading

from fleet.remote.channel import helper
from fleet.remote.channel.calls import Problem
from fleet.remote.transfer.chunks import STREAMS, Receiver, Spoiled, Supplier, pump
from fleet.remote.transfer.folder import Folder
from fleet.remote.transfer.source import Files
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from fleet.remote.transfer.types import (
        Address,
        Answer,
        Ask,
        Credentials,
        Destination,
        FileEntry,
        Joined,
        Joining,
        Outcome,
        Progress,
        Pulled,
    )

REPORT_SECONDS = 0.25

_parties: dict[str, tuple[Supplier, contextlib.ExitStack]] = {}


def join(joining: Joining, supplier: Supplier) -> Joined:
    resources = contextlib.ExitStack()
    resources.callback(supplier.close)
    _parties[joining["key"]] = (supplier, resources)
    joined: Joined = {"listening": None, "missing": 0, "is_whole": True, "shares_with": None}
    if isinstance(supplier, Folder):
        joined["shares_with"] = supplier.prepare(joining["transfer"], joining["key"])
    if isinstance(supplier, Receiver):
        joined["missing"], joined["is_whole"] = supplier.missing, supplier.progress()["is_whole"]
        if joined["shares_with"] or not supplier.can_supply:
            return joined
    if joining["address"] and joining["credentials"]:
        joined["listening"] = _listen(joining["address"], joining["credentials"], supplier, resources)
    return joined


def _listen(
    address: str, credentials: Credentials, supplier: Supplier, resources: contextlib.ExitStack
) -> Address | None:
    """The inventory's address may be an alias or a NAT's. The one that sshd answered on is this host's own."""
    for own in (address, *os.environ.get("SSH_CONNECTION", "").split()[2:3]):
        with contextlib.suppress(OSError, UnicodeError, ImportError):  # some Pythons lack ssl
            from fleet.remote.transfer.peers import Listener

            listener = Listener(own, credentials, supplier)
            resources.callback(listener.close)
            return listener.address
    return None


@work("getting ready to send files")
def offer_files(joining: Joining, paths: list[str], entries: list[FileEntry], steady: bool) -> Joined:
    return join(joining, Files(paths, entries, steady))


@work("looking at the files that it has", limit="slow", hung="file")
def accept_files(joining: Joining, entries: list[FileEntry], destination: Destination) -> Joined:
    return join(joining, Folder(entries, destination))


@work("reading what it sends", limit="slow", hung="disk or docker")
def answer(key: str, asker: str, asks: list[Ask]) -> list[Answer]:
    return _supplier(key).answer(asker, asks)


@work("writing what it receives", limit=None, hung="file")
def exchange(key: str, turn: int, asks: list[Ask], answers: list[Answer]) -> tuple[list[Ask] | None, Progress]:
    receiver = _receiver(key)
    return receiver.exchange(turn, asks, answers), receiver.progress()


@work("receiving from another host", limit=None, hung="file")
def pull(key: str, turn: int, supplier: Address, credentials: Credentials) -> Iterator[Pulled]:
    """Fetch from another party until all is here, or until that one fails."""
    receiver, errors, over = _receiver(key), [], threading.Event()
    try:
        from fleet.remote.transfer.peers import Peer, PeerFailed
    except ImportError as error:
        yield {**receiver.progress(), "failure": str(error)}
        return

    def stream() -> None:
        try:
            with contextlib.closing(Peer(supplier, credentials, key)) as peer:
                pump(peer.answer, functools.partial(receiver.exchange, turn), lambda: not over.is_set())
        except Exception as error:
            errors.append(error)
        if errors or receiver.progress()["is_whole"]:
            over.set()

    streams = [threading.Thread(target=stream, daemon=True) for _ in range(STREAMS)]
    for thread in streams:
        thread.start()
    try:
        while not over.wait(REPORT_SECONDS) and any(thread.is_alive() for thread in streams):
            yield {**receiver.progress(), "failure": ""}
    finally:
        over.set()
    progress = receiver.progress()
    for failure in errors:
        if not isinstance(failure, (PeerFailed, Spoiled)):
            raise failure
    yield {**progress, "failure": str(errors[0]) if errors else ""}


@work("finishing what it received", limit=None, hung="disk or docker")
def finish(key: str) -> Outcome:
    return _receiver(key).finish()


@work("ending a transfer")
def leave(key: str) -> None:
    _, resources = _parties.pop(key, (None, contextlib.ExitStack()))
    resources.close()


def _supplier(key: str) -> Supplier:
    if key not in _parties:
        raise Problem("the transfer is over")
    return _parties[key][0]


def _receiver(key: str) -> Receiver:
    receiver = _supplier(key)
    assert isinstance(receiver, Receiver)
    return receiver


def _leave_all() -> None:
    for key in list(_parties):
        leave(key)


helper.at_exit(_leave_all)
