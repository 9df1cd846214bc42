"""The shapes of a transfer's messages. Only the controller imports this file at run time."""

from __future__ import annotations

from typing import TypedDict


class FileEntry(TypedDict):
    name: str  # relative to the source's folder
    size: int
    mtime: int  # in nanoseconds
    mode: int


class Listing(TypedDict):
    folder: str  # absolute; for a single file, the folder that holds it
    is_folder: bool
    files: list[FileEntry]
    folders: list[str]
    skipped: dict[str, str]  # by name: why


class Destination(TypedDict):
    """Where one target wants a source's files. `paths` has an item for each of them."""

    folder: str
    paths: list[str | None]  # relative to `folder`, or absolute; None for a file that is not wanted
    folders: list[str]  # to make, even if they stay empty
    origin: str  # tells apart the sources that may send a file of one name to this folder at once
    protected: list[int]  # the numbers of the files that must not be replaced if they differ


class Ask(TypedDict):
    file: int
    chunk: int
    have: list[bytes]  # the digests of what the asker has in that place already


class Answer(TypedDict):
    digest: bytes  # as the source computed it
    data: bytes | None  # None if the asker has it


class Credentials(TypedDict):
    certificate: str
    key: str
    secret: bytes


class Address(TypedDict):
    host: str
    port: int


class Joining(TypedDict):
    """What makes a store a party to one transfer."""

    key: str  # the party's name in later calls
    transfer: str | None  # ID-ROUND. It marks the folder, so that hosts that share it find out
    credentials: Credentials | None  # None where the hosts do not pass chunks on
    address: str | None  # to listen on


class Joined(TypedDict):
    listening: Address | None
    missing: int  # the bytes that it has to fetch or compare
    is_whole: bool
    shares_with: str | None  # the key of the party that fills the same folder


class Progress(TypedDict):
    done: int  # bytes that were fetched, or found to be there
    received: int  # bytes that were fetched
    is_whole: bool


class Pulled(Progress):
    failure: str  # why the supplier is of no use; empty while it is


class Outcome(TypedDict):
    received: int
    written: list[int]  # the numbers of the files that were made or replaced
    unstamped: list[int]  # files that were right already, and whose time could not be set
    status: int  # these two are of the command that read a stream
    output: str
