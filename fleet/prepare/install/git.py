"""git on the controller, so that hosts need neither git nor a way to GitHub."""

from __future__ import annotations

import fcntl
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from fleet.errors import BadInput, Failed, suggest
from fleet.prepare.job import without_passwords
from fleet.prepare.trees import Tree, cache_path, read_tree

NO_VERSION = ("", "0.0.0")
# A release, its pre-release or post-release part, and perhaps a fork's own suffix, as in v0.14.1+npu.
_RELEASE = re.compile(r"v?(\d+(?:\.\d+)*)(?:[-.]?(a|b|rc|post)\.?(\d+))?([-+_.].+)?")
_PASSING = re.compile(r"timed out|reset by peer|early EOF|RPC failed|unexpected disconnect|TLS|error: 5\d\d", re.I)
# A hook that runs fleet would otherwise point every command at its own repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def _git(*words: str, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    env = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    settings = ["core.autocrlf=false", "core.fsmonitor=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=60"]
    try:
        return subprocess.run(
            ["git", *(word for setting in settings for word in ("-c", setting)), *words],
            cwd=cwd,
            env={**env, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )
    except FileNotFoundError:
        raise Failed("git is not installed on the controller", fix="Install it.") from None


@retry(
    retry=retry_if_exception(lambda error: isinstance(error, Failed) and bool(_PASSING.search(error.evidence))),
    stop=stop_after_attempt(3),
    wait=wait_exponential(),
    reraise=True,
)
def _must(what: str, *words: str, cwd: Path | None = None) -> str:
    done = _git(*words, cwd=cwd)
    if done.returncode:
        evidence = without_passwords("\n".join(done.stderr.strip().splitlines()[-6:]))
        raise Failed(without_passwords(f"git could not {what}"), evidence=evidence, fix=_advice(done.stderr))
    return done.stdout


def _advice(stderr: str) -> str:
    if dubious := re.search(r"dubious ownership in repository at '(.*)'", stderr):
        command = f"git config --global --add safe.directory {shlex.quote(dubious[1])}"
        return f"Another user owns it. Use a clone of your own or, if you trust them, run `{command}`."
    return "Check that git on the controller can read it without a prompt."


def resolve(name: str, url: str, ref: str) -> str:
    """The commit that a branch, tag, pull request or abbreviation stands for now."""
    if re.fullmatch(r"[0-9a-f]{40}", ref):
        return ref
    full = re.sub(r"^(?:refs/)?pull/(\d+)$", r"pull/\1/head", ref)
    wanted = [full, f"refs/{full}", f"refs/tags/{full}", f"refs/heads/{full}"]
    listing = _must(f"read {url}", "ls-remote", "--", url, *wanted, *(f"{each}^{{}}" for each in wanted))
    commits = {line.split()[1]: line.split()[0] for line in listing.splitlines()}
    for each in wanted:
        if each in commits:
            return commits.get(f"{each}^{{}}", commits[each])
    if re.fullmatch(r"[0-9a-f]{6,39}", ref):
        found = _git("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}", cwd=_clone(name, url, fetch=True))
        if not found.returncode:
            return found.stdout.strip()
    known = re.findall(
        r"refs/(?:heads|tags)/([^\s^]+)", _must(f"read {url}", "ls-remote", "--heads", "--tags", "--", url)
    )
    fix = suggest(ref, known)
    raise BadInput(
        f"install.{name}: {without_passwords(url)} has no branch, tag or commit '{ref}'",
        fix=fix if len(fix) < 200 else "See what it has with `git ls-remote`.",
    )


def _clone(name: str, url: str, fetch: bool = False) -> Path:
    """A clone with all the history, which versions come from, but only the files that are asked for."""
    folder = cache_path("git", name, url)
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        _must(f"clone {url}", "clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", url, str(partial))
        partial.rename(folder)
    elif fetch:
        _must(f"fetch {url}", "fetch", "--quiet", "--tags", "--force", "--no-recurse-submodules", cwd=folder)
    return folder


def is_cloned(name: str, url: str) -> bool:
    return cache_path("git", name, url).exists()


def check_out(name: str, url: str, commit: str) -> tuple[Tree, tuple[str, str]]:
    """A commit's files, submodules included, and its version."""
    with cache_path("git", name, url).with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        folder = _clone(name, url)
        (folder / ".git" / "index.lock").unlink(missing_ok=True)  # a killed run may have left it
        if not _git("for-each-ref", "--count=1", f"--contains={commit}", cwd=folder).stdout:
            _clone(name, url, fetch=True)
            if _git("fetch", "--quiet", "origin", f"{commit}:refs/pinned/{commit}", cwd=folder).returncode and (
                _git("cat-file", "-e", f"{commit}^{{commit}}", cwd=folder).returncode
            ):
                raise BadInput(
                    f"install.{name}: {without_passwords(url)} has no commit {commit}",
                    fix="Check the ref. If the branch was rewritten, run `fleet up --update`.",
                )
        _must(f"check out {commit} of {url}", "checkout", "--quiet", "--force", "--detach", commit, cwd=folder)
        _must(f"read the submodules of {url}", "submodule", "sync", "--recursive", cwd=folder)
        _must(f"fetch the submodules of {url}", "submodule", "update", "--init", "--recursive", "--force", cwd=folder)
        listing = _must(f"list {url}", "ls-files", "-z", "--recurse-submodules", cwd=folder)
        return read_tree(folder, filter(None, listing.split("\0"))), version(folder)


def is_work_tree(folder: Path) -> bool:
    """Whether git knows what belongs in this folder."""
    if (folder / ".git").exists():
        return True
    return bool(shutil.which("git")) and bool(_git("ls-files", cwd=folder).stdout)


def working_files(folder: Path) -> Iterator[str]:
    """Tracked files and new ones that are not ignored, in submodules too. A submodule without files ends in a slash."""
    listing = _must(f"list {folder}", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=folder)
    for path in {path.rstrip("/") for path in listing.split("\0") if path}:
        inner = os.path.join(folder, path)
        if not os.path.isdir(inner) or os.path.islink(inner):
            yield path
        elif os.path.exists(os.path.join(inner, ".git")):
            yield from (f"{path}/{file}" for file in working_files(Path(inner)))
        elif not os.listdir(inner):
            yield f"{path}/"


def describe(folder: Path, ignored: Callable[[str], bool]) -> str | None:
    """A work tree's commit, and whether the files differ from it. None before the first commit."""
    head = _git("rev-parse", "--verify", "--quiet", "HEAD", cwd=folder)
    if head.returncode:
        return None
    options = ["--porcelain", "-z", "--no-renames", "--untracked-files=all"]
    status = _must(f"read {folder}", "--no-optional-locks", "status", *options, "--", ".", cwd=folder)
    edited = any(not ignored(entry[3:]) for entry in status.split("\0") if entry)
    return f"{short(head.stdout)} with edits" if edited else short(head.stdout)


def short(commit: str) -> str:
    return commit[:12]


def release_of(tag: str) -> str | None:
    """The release that a tag names. A suffix is dropped, since vllm-ascend compares vLLM's version exactly."""
    found = _RELEASE.fullmatch(tag)
    if not found:
        return None
    numbers, phase, count, suffix = found.groups()
    if suffix and ("." not in numbers or re.match(r"[-.]?dev\d*\b|\.[x\d]", suffix)):
        return None  # a date, a development version, or a series such as v0.14.x
    if phase is None:
        return numbers
    return f"{numbers}.post{count}" if phase == "post" else f"{numbers}{phase}{count}"


def version(folder: Path) -> tuple[str, str]:
    """The nearest release tag, and the version that setuptools-scm would make of it if it had the history."""
    tags = _git("tag", "--list", "v[0-9]*", "[0-9]*", cwd=folder).stdout.split()
    options = ["--tags", "--long", "--match=v[0-9]*", "--match=[0-9]*"]
    options += [f"--exclude={tag}" for tag in tags if not release_of(tag)]
    described = _git("describe", *options, cwd=folder)
    if described.returncode:
        commit = _git("rev-parse", "--short", "HEAD", cwd=folder)
        return NO_VERSION if commit.returncode else ("", f"0.1.dev0+g{commit.stdout.strip()}")
    tag, distance, node = described.stdout.strip().rsplit("-", 2)
    release = str(release_of(tag))
    if distance == "0":
        return release, release
    following = re.sub(r"\d+$", lambda last: str(int(last[0]) + 1), release)
    return release, f"{following}.dev{distance}+{node}"
