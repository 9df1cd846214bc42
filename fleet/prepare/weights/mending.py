"""What a copied folder needs, from its files' sizes and times and from fleet's mark in it. Pure."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from fleet.prepare.trees import key_of
from fleet.remote.prepare.types import CopiedFolder, CopyMark
from fleet.remote.transfer.source import has_stamp
from fleet.remote.transfer.types import FileEntry


@dataclass(frozen=True)
class Mending:
    mark: CopyMark  # as it was found; a blank one if that was of another source
    is_anothers: bool  # then the mark stays until all files have turned out to be equal, or were missing
    missing: list[str]
    doubtful: list[str]  # there, with another size or time
    stale: list[str]  # fleet put them there, and the source no longer has them
    protected: list[int]  # the numbers of the files that have not come from this source

    @property
    def has_work(self) -> bool:
        return bool(self.missing or self.doubtful or self.stale)

    def begun(self) -> CopyMark:
        """Written first, so that an interrupted run leaves nothing that the next one takes for a stranger's."""
        known, put = (sorted({*names, *self.missing}) for names in (self.mark["known"], self.mark["put"]))
        return {**self.mark, "known": known, "put": put, "is_changing": True}

    def finished(self, entries: Sequence[FileEntry], version: str) -> CopyMark:
        begun, stale = self.begun(), set(self.stale)
        return CopyMark(
            source=begun["source"],
            stamps=stamps_of(entries),
            version=version,
            known=sorted({*begun["known"], *(entry["name"] for entry in entries)} - stale),
            put=sorted(set(begun["put"]) - stale),
            is_changing=False,
        )


def stamps_of(entries: Sequence[FileEntry]) -> str:
    return key_of([(entry["name"], entry["size"], entry["mtime"]) for entry in entries])


def mending_of(source: str, entries: Sequence[FileEntry], exclude: Sequence[str], seen: CopiedFolder) -> Mending:
    mark = seen["mark"]
    is_anothers = mark is not None and mark["source"] != source
    if mark is None or is_anothers:
        mark = CopyMark(source=source, stamps="", version="", known=[], put=[], is_changing=False)
    there, known, names = seen["stamps"], set(mark["known"]), {entry["name"] for entry in entries}
    return Mending(
        mark,
        is_anothers,
        missing=[entry["name"] for entry in entries if entry["name"] not in there],
        doubtful=[one["name"] for one in entries if one["name"] in there and not has_stamp(one, *there[one["name"]])],
        stale=[name for name in mark["put"] if name not in names and not any(fnmatchcase(name, p) for p in exclude)],
        protected=[number for number, entry in enumerate(entries) if entry["name"] not in known],
    )


def version_of(entries: Sequence[FileEntry], mendings: Collection[Mending], changed: Collection[Mending]) -> str:
    """It is part of what the engines were started with, so it moves only with the content. `changed` were written to.

    A new host, a mended file and a source that was only touched all leave it as it is. It is empty for files that were
    there before fleet, and have not changed since.
    """
    stamps = stamps_of(entries)
    if not mendings:
        return ""
    if current := [one.mark["version"] for one in mendings if one.mark["stamps"] == stamps]:
        return max(current)
    altered = [one for one in mendings if one in changed or one.mark["is_changing"]]
    untouched = [one.mark["version"] for one in mendings if one not in altered]
    had_other_files = any(one.mark["stamps"] or len(one.missing) < len(entries) for one in altered)
    return max(untouched) if untouched and not had_other_files else stamps[:8]
