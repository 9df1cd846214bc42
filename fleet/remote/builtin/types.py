"""The arguments and results of the general tasks' functions. A result's keys are Ansible's, as `register` shows them.

Host code imports this file only under TYPE_CHECKING, so it is never sent.
"""

from __future__ import annotations

from typing import TypedDict


class Wanted(TypedDict):
    """The attributes that a task gives a file. None leaves one as it is."""

    mode: int | str | None
    owner: int | str | None
    group: int | str | None


class Attributes(TypedDict):
    """The attributes that a file has."""

    mode: str
    uid: int
    gid: int
    owner: str
    group: str
    size: int


class FileResult(TypedDict, total=False):
    """What a function that may change a file returns."""

    changed: bool
    failed: bool
    msg: str
    rc: int
    path: str
    dest: str
    state: str
    mode: str
    uid: int
    gid: int
    owner: str
    group: str
    size: int
    checksum: str
    backup: str  # lineinfile's name for backup_file
    backup_file: str
    found: int  # how many lines were removed
    send_to: str  # the file to replace, when the content has yet to be sent
    before: str  # the controller turns this and `after` into `diff`
    after: str
    diff: str


class FileToPut(TypedDict):
    folder: str | None  # below the task's `dest`; None if the task has only this file
    name: str  # used if `dest` is a folder
    checksum: str
    wanted: Wanted
    data: bytes | None
    was_sent: bool


class Copying(TypedDict):
    check: bool
    diff: bool
    force: bool
    backup: bool


class ModuleRun(TypedDict):
    package: str  # the module's name in Python
    python: str  # empty for the helper's own
    arguments: str  # JSON
    env: dict[str, str]
    oldest_python: list[int]


class Stat(TypedDict, total=False):
    """What `stat` returns. A file that is not there has only `exists`."""

    exists: bool
    path: str
    mode: str
    uid: int
    gid: int
    size: int
    inode: int
    pw_name: str
    gr_name: str
    atime: float
    mtime: float
    ctime: float
    nlink: int
    dev: int
    isdir: bool
    isreg: bool
    islnk: bool
    ischr: bool
    isblk: bool
    isfifo: bool
    issock: bool
    readable: bool
    writeable: bool
    executable: bool
    lnk_source: str
    lnk_target: str
    checksum: str


class LineRule(TypedDict):
    """Which lines `lineinfile` replaces or removes, and where it puts a new one."""

    line: str | None
    regexp: str | None
    search_string: str | None
    insertafter: str
    insertbefore: str
    backrefs: bool
    firstmatch: bool


class CommandOptions(TypedDict):
    """What `command`, `shell` and `script` have in common. Empty text means that the option was not given."""

    env: dict[str, str]
    check: bool
    creates: str
    removes: str
    stdin: str


class _Output(TypedDict):
    changed: bool
    msg: str
    rc: int
    stdout: str
    stderr: str


class CommandResult(_Output, total=False):
    skipped: bool
    failed: bool
    start: str
    end: str
    delta: str


class _Answer(TypedDict):
    status: int  # -1 if no answer came
    url: str
    msg: str
    content: str
    headers: dict[str, str]  # by name, in lower case and with _ for -


class UriReply(_Answer, total=False):
    redirected: bool


class Match(TypedDict):
    """What the pattern of `wait_for` matched."""

    match_groups: list[str | None]
    match_groupdict: dict[str, str | None]
