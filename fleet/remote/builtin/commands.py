"""What `command`, `shell` and `script` do on a host."""

from __future__ import annotations

import os
import time

from fleet.remote import shell
from fleet.remote.work import work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.remote.builtin.types import CommandOptions, CommandResult


@work("running the task's command", limit=None)
def run(
    argv: list[str], chdir: str, options: CommandOptions, expand: bool = False, strip: bool = False
) -> CommandResult:
    """`expand` expands variables and ~ in the words, as no shell will. `strip` drops the last line ends."""
    env, creates, removes = options["env"], options["creates"], options["removes"]
    cwd = _expand(chdir, env)
    if creates and _exists(cwd, _expand(creates, env)):
        return _not_needed(f"{creates} exists")
    if removes and not _exists(cwd, _expand(removes, env)):
        return _not_needed(f"{removes} does not exist")
    if options["check"]:
        result: CommandResult = {"changed": False, "rc": 0, "stdout": "", "stderr": "", "msg": "not run with --check"}
        if creates or removes:
            result["changed"] = True
        else:
            result["skipped"] = True
        return result
    began = time.time()
    words = [_expand(word, env) for word in argv] if expand else argv
    rc, stdout, stderr = shell.run(words, env, cwd or None, options["stdin"].encode(errors="surrogateescape"))
    ended = time.time()
    took = ended - began
    return {
        "changed": True,
        "failed": rc != 0,
        "msg": "non-zero return code" if rc else "",
        "rc": rc,
        "stdout": stdout.rstrip("\r\n") if strip else stdout,
        "stderr": stderr.rstrip("\r\n") if strip else stderr,
        "start": _stamp(began),
        "end": _stamp(ended),
        "delta": f"{took // 3600:.0f}:{took // 60 % 60:02.0f}:{took % 60:09.6f}",
    }


@work("running the task's command", limit=None)
def script(
    text: bytes, name: str, executable: str, argv: list[str], chdir: str, options: CommandOptions
) -> CommandResult:
    import tempfile

    from fleet.remote import store

    with tempfile.TemporaryDirectory(prefix=".script-", dir=store.user_dir()) as folder:
        path = os.path.join(folder, name)
        # Written by a child: a descriptor of ours, open while another request forks, would make the file "busy".
        written = shell.run(["/bin/sh", "-c", 'cat > "$0" && chmod 700 "$0"', path], stdin=text)
        if written.rc:
            raise OSError(written.stderr.strip())
        # Through a shell, which also runs a script that has no #! line.
        return run(["/bin/sh", "-c", f'{executable} "$0" "$@"', path, *argv], chdir, options)


def _not_needed(reason: str) -> CommandResult:
    return {"changed": False, "rc": 0, "stdout": f"skipped, since {reason}", "stderr": "", "msg": f"not run: {reason}"}


def _expand(word: str, env: dict[str, str]) -> str:
    if "$" in word:
        import re

        known = {**os.environ, **env}
        word = re.sub(r"\$(\w+|\{[^}]*\})", lambda found: known.get(found.group(1).strip("{}"), found.group()), word)
    return os.path.expanduser(word)


def _exists(cwd: str, pattern: str) -> bool:
    import glob

    return bool(glob.glob(os.path.join(glob.escape(cwd), pattern)))


def _stamp(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)) + f".{int(moment % 1 * 1e6):06d}"
