"""Tells the other accounts which images our revisions need. They share the Docker, but cannot read our folder."""

from __future__ import annotations

import contextlib
import os

from fleet.remote import ledger, store

_SUFFIX = ".images"


def announce(name: str, images: list[str]) -> None:
    if not images and os.geteuid() not in ledger.folders():
        return
    with ledger.locked():
        path = os.path.join(ledger.own_folder(), name + _SUFFIX)
        if images:
            store.write_record(path, {"images": images}, mode=0o644)
        else:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def of_other_accounts() -> set[str]:
    """Any account may have written these files, so rubbish in them is passed over."""
    folders = [folder for uid, folder in ledger.folders().items() if uid != os.geteuid()]
    records = filter(None, (ledger.read(path) for folder in folders for path in ledger.files_in(folder, _SUFFIX)))
    lists = [record.get("images") for record, _ in records]
    return {image for listed in lists if isinstance(listed, list) for image in listed if isinstance(image, str)}
