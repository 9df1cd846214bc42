"""A deployment's revisions on this host: NAME/.revisions/NUMBER.json.

They lie in the deployment's folder, which is private, and which its supervisors keep from the cleaners of /var/tmp.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from typing import TYPE_CHECKING

from fleet.remote import store
from fleet.remote.revisions import images
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.revisions.types import Copy, StoredRevision

_FILE = re.compile(r"([1-9][0-9]{0,8})\.json")


@work("using fleet's records in /var/tmp")
def copies(name: str) -> list[Copy]:
    found: list[Copy] = []
    for number in _numbers(name):
        with contextlib.suppress(FileNotFoundError):  # `history` takes no lock, so an `up` may have dropped it
            revision, here = _load(name, number)
            size = os.path.getsize(_path(name, number))
            found.append({"number": number, "size": size, "summary": revision and revision["summary"], "here": here})
    return found


@work("using fleet's records in /var/tmp")
def read(name: str, number: int) -> StoredRevision | None:
    """None if it is missing or damaged."""
    return _load(name, number)[0]


@work("using fleet's records in /var/tmp")
def write(name: str, revision: StoredRevision, here: str | None) -> None:
    store.user_dir(name, ".revisions")
    content = {"revision": revision, "checksum": _checksum(revision), "here": here}
    store.write_record(_path(name, revision["summary"]["number"]), content)
    if revision["summary"]["images"]:
        images.announce(name, _images(name))


@work("using fleet's records in /var/tmp")
def drop(name: str, numbers: list[int]) -> None:
    for number in numbers:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(_path(name, number))
    images.announce(name, _images(name))


def needed_images() -> set[str]:
    """The images of every revision on this host, of any deployment and any account."""
    top = store.user_dir(create=False)
    names = os.listdir(top) if os.path.isdir(top) else []
    return {image for name in names for image in _images(name)} | images.of_other_accounts()


def _images(name: str) -> list[str]:
    return sorted({image for copy in copies(name) if copy["summary"] for image in copy["summary"]["images"]})


def _path(name: str, number: int) -> str:
    return store.user_dir(name, ".revisions", f"{number}.json", create=False)


def _numbers(name: str) -> list[int]:
    folder = store.user_dir(name, ".revisions", create=False)
    matches = map(_FILE.fullmatch, os.listdir(folder) if os.path.isdir(folder) else [])
    return sorted(int(match.group(1)) for match in matches if match)


def _load(name: str, number: int) -> tuple[StoredRevision | None, str | None]:
    """Its scripts will be run, so damage must show even where it leaves valid JSON."""
    content = store.read_record(_path(name, number)) or {}
    revision = content.get("revision")
    if not revision or content.get("checksum") != _checksum(revision) or revision["summary"]["number"] != number:
        return None, None
    return revision, content.get("here")


def _checksum(revision: object) -> str:
    return hashlib.sha256(json.dumps(revision, sort_keys=True).encode()).hexdigest()
