"""Whether a model's folder is whole, and downloading it with its hub's own client."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import importlib
import importlib.util
import json
import os
import re
import threading
from typing import TYPE_CHECKING

from fleet.remote import store
from fleet.remote.channel.calls import Problem
from fleet.remote.prepare import job
from fleet.remote.transfer.folder import require_room, writing
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.prepare.types import HubLogin, WeightsFolder

CLIENTS = {"hf": "huggingface_hub", "modelscope": "modelscope"}
TOKENS = {"hf": "HF_TOKEN", "modelscope": "MODELSCOPE_API_TOKEN"}
ENDPOINTS = {"hf": ("HF_ENDPOINT",), "modelscope": ("MODELSCOPE_ENDPOINT", "MODELSCOPE_DOMAIN")}
DEFAULT_BRANCH = {"hf": "main", "modelscope": "master"}
# Both marks hold `source` and `revision`. DONE adds `files`, `exclude` and `commits`, and BEGUN adds `listed` once
# the hub has answered. Only `source` and `files` are in every mark that a released fleet wrote.
DONE = ".fleet-weights.json"
BEGUN = ".fleet-download.json"
WEIGHTS = (".safetensors", ".bin", ".gguf", ".pt", ".pth")
PROBE_SECONDS = 8
_FROM_A_PROXY = (407, 502, 503, 504)
_HF_NOTES = ".cache/huggingface/download"
PARTIAL = ".incomplete"
# Newer releases of huggingface_hub give a partial file a random name, and never go back to it.
_NEVER_RESUMED = re.compile(r"(.*\.[0-9a-f]{8}|[0-9a-f]{32})\.incomplete")
_TOKENIZER = re.compile(r"tokenizer\.(json|model)|tiktoken\.model|.*\.tiktoken|vocab\.(json|txt)|tekken\.json")
_NOT_FOR_ENGINES = re.compile(r"(?i)\..*|(licen[cs]e|notice)[^/]*|.*\.(md|pdf|png|jpe?g|gif|svg|mp4)")


@work("looking at the weights in", hung="file", shows="path")
def inspect_folder(path: str, exclude: list[str]) -> WeightsFolder:
    """Whether nothing is missing, and what is known of where the files came from."""
    begun, done = (store.read_record(os.path.join(path, name)) or {} for name in (BEGUN, DONE))
    sizes = _sizes(path)
    if begun.get("found") == len(sizes) and not begun.get("listed"):  # it was stopped before it had begun
        begun = {}
    if begun.get("listed"):
        whole = not _lacking(path, begun["listed"], exclude)
    elif done:
        wanted = [name for name in done["files"] if not _matches(name, exclude)]
        whole = all(_size(path, name) for name in wanted) and set(done.get("exclude", ())) <= set(exclude)
    elif begun:  # it broke off before the hub had listed the files, so the small ones may be missing too
        whole = _seems_whole(path, exclude) and any(map(_TOKENIZER.fullmatch, sizes))
    else:
        whole = _seems_whole(path, exclude)
    mark = (begun or done) if sizes else {}
    commits = {_first_line(os.path.join(path, _HF_NOTES, f"{name}.metadata")) for name in sizes}
    return {
        "whole": whole and bool(sizes),
        "source": mark.get("source"),
        "revision": mark.get("revision"),
        "commits": sorted(commits - {""} or mark.get("commits", [])),
    }


def _lacking(path: str, listed: dict[str, int], exclude: list[str]) -> list[str]:
    """Of the files that the hub listed, those that an engine may miss. Small ones may have been edited since."""
    lacking = []
    for name, size in listed.items():
        if _NOT_FOR_ENGINES.fullmatch(name) or _matches(name, exclude):
            continue
        cut_short = size and name.endswith(WEIGHTS) and _size(path, name) != size  # 0 may stand for "not known"
        if cut_short or not os.path.exists(os.path.join(path, name)):
            lacking.append(name)
    return lacking


def _seems_whole(path: str, exclude: list[str]) -> bool:
    """For a folder that someone else filled, perhaps on a host that cannot ask the hub."""
    indexed: set[str] = set()
    for index in glob.glob(glob.escape(path) + "/*.index.json"):
        try:
            with open(index, "rb") as file:
                indexed.update(json.load(file)["weight_map"].values())
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return False
    if not indexed and glob.glob(glob.escape(path) + "/*-of-*.safetensors"):
        return False  # shards, and their index has not come yet
    shards = [name for name in indexed if not _matches(name, exclude)]
    loose = [name for name in _sizes(path) if name.endswith(WEIGHTS) and "-of-" not in name]
    return bool(shards or loose) and all(_size(path, name) for name in ["config.json", *shards])


@work("marking the weights in", hung="file", shows="path")
def begin(path: str, source: str, revision: str | None, listed: dict[str, int] | None = None) -> None:
    """From here on, the folder does not pass for whole just because it has some of the files."""
    make_folder(path)
    found = len(_sizes(path))
    mark = store.read_record(os.path.join(path, BEGUN)) or {}
    with writing(path):
        if not found:  # it was emptied, so its marks describe nothing
            mark = {}
            _remove(os.path.join(path, DONE))
        mark = {
            "found": found,
            **mark,
            "source": source,
            "revision": revision,
            **({"listed": listed} if listed else {}),
        }
        store.write_record(os.path.join(path, BEGUN), mark, mode=0o644)


@work("marking the weights in", hung="file", shows="path")
def finish(path: str, source: str, revision: str | None, exclude: list[str], commits: list[str]) -> None:
    """`commits` are for files that came from another host, without the client's own notes."""
    files = [name for name, size in _sizes(path).items() if size]
    mark = {"source": source, "revision": revision, "exclude": exclude, "files": files, "commits": commits}
    store.write_record(os.path.join(path, DONE), mark, mode=0o644)
    _remove(os.path.join(path, BEGUN))


@work("looking at the weights in", hung="file", shows="path")
def give_up(path: str, exclude: list[str]) -> list[str]:
    """The files that are known to be missing. A download that brought nothing leaves no mark."""
    mark = store.read_record(os.path.join(path, BEGUN)) or {}
    if mark.get("found") == len(_sizes(path)):
        _remove(os.path.join(path, BEGUN))
    return _lacking(path, mark.get("listed", {}), exclude)


@work("reading its saved login to the hub")
def login(hub: str) -> HubLogin:
    """The endpoint and the tokens that a hub's client would find in this environment."""
    endpoint = next(filter(None, map(os.environ.get, ENDPOINTS[hub])), "")
    saved = ""
    if hub == "hf":
        cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        home = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
        saved = _first_line(os.path.expanduser(os.environ.get("HF_TOKEN_PATH") or os.path.join(home, "token")))
    return {"endpoint": endpoint, "exported": os.environ.get(TOKENS[hub], "").strip(), "saved": saved}


@work("looking for the hub's client")
def client_login(hub: str) -> HubLogin | None:
    """None where this interpreter lacks the client."""
    return login(hub) if importlib.util.find_spec(CLIENTS[hub]) else None


@work("looking for the hub")
def reaches(endpoint: str) -> bool:
    """Whether anything answers there. The clients would try for minutes where packets are dropped."""
    import urllib.error
    import urllib.parse
    import urllib.request

    url = urllib.parse.urlsplit(endpoint)
    try:
        bare = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
        urllib.request.urlopen(urllib.request.Request(bare, method="HEAD"), timeout=PROBE_SECONDS).close()
    except urllib.error.HTTPError as error:
        return error.code not in _FROM_A_PROXY
    except Exception as error:  # the client may trust other certificates than this Python does
        return "CERTIFICATE" in str(error)
    return True


@work("downloading weights into", limit=None, shows="path")
def download(
    path: str, source: str, revision: str | None, exclude: list[str], mirror: str, token: str | None, umask: int
) -> None:
    """Fetch what is missing. With a `token` of None the client uses its own login, and with "" it uses none."""
    hub, _, repository = source.partition(":")
    os.umask(umask)
    os.environ.update({"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TQDM_DISABLE": "1"})
    with job.locked(os.path.join(path, ".fleet-lock"), "waiting for another download into this folder") as alone:
        if alone:
            for name in _partial(path):
                if name.startswith(_HF_NOTES) and _NEVER_RESUMED.fullmatch(os.path.basename(name)):
                    _remove(os.path.join(path, name))
        client_class = _HuggingFace if hub == "hf" else _ModelScope
        client = client_class(repository, revision, mirror, token)
        listed = client.sizes()
        mark = store.read_record(os.path.join(path, BEGUN)) or {"source": source, "revision": revision}
        store.write_record(os.path.join(path, BEGUN), {**mark, "listed": listed}, mode=0o644)
        begun = sum(_size(path, name) for name in _partial(path))
        require_room(path, sum(listed[name] for name in _lacking(path, listed, exclude)) - begun)
        finished = threading.Event()
        threading.Thread(target=_report, args=(path, finished), daemon=True).start()
        try:
            client.fetch(local_dir=path, **({"ignore_patterns": exclude} if exclude else {}))
        finally:
            finished.set()
        # Some releases of the clients skip a file with no more than a line in their log.
        if _lacking(path, listed, exclude) or not _sizes(path):
            raise Problem(f"{CLIENTS[hub]} ended without an error, but did not fetch all of {source}")
        if alone:
            for name in _partial(path):
                _remove(os.path.join(path, name))
        finish(path, source, revision, exclude, commits=[])


class _HuggingFace:
    def __init__(self, repository: str, revision: str | None, mirror: str, token: str | None) -> None:
        if mirror:
            os.environ["HF_ENDPOINT"] = mirror
            os.environ.setdefault("HF_HUB_DISABLE_XET", "1")  # or large files still come from the hub's own storage
        self.module = importlib.import_module(CLIENTS["hf"])
        self.request = {"repo_id": repository, "revision": revision, "token": False if token == "" else token}

    def sizes(self) -> dict[str, int]:
        """This also proves that the hub answers. If it does not, snapshot_download passes any folder as finished."""
        info = self.module.HfApi().model_info(files_metadata=True, **self.request)
        return {file.rfilename: file.size or 0 for file in info.siblings}

    def fetch(self, **options: object) -> None:
        self.module.snapshot_download(**self.request, **options)


class _ModelScope:
    def __init__(self, repository: str, revision: str | None, mirror: str, token: str | None) -> None:
        if mirror:  # older releases read only the domain
            os.environ.update(MODELSCOPE_ENDPOINT=mirror, MODELSCOPE_DOMAIN=mirror.partition("://")[2])
        if token is not None:
            # A login is saved to disk, where it must not replace the account's own or stay for its other users.
            folder = job.secret_folder()
            os.environ.update(MODELSCOPE_API_TOKEN=token, MODELSCOPE_HOME=folder, MODELSCOPE_CREDENTIALS_PATH=folder)
        # Without a revision, older releases take a tag of their own age.
        self.repository, self.revision = repository, revision or DEFAULT_BRANCH["modelscope"]
        self.api = importlib.import_module("modelscope.hub.api")
        if token:
            try:
                self.api.HubApi().login(token)  # older releases do not read the variable by themselves
            except Exception as error:
                print(f"ModelScope's login failed, which a public model does not need: {error}", flush=True)

    def sizes(self) -> dict[str, int]:
        """Empty where this fails: snapshot_download tries ModelScope's other site too, and says what is wrong."""
        try:
            cookies = self.api.ModelScopeConfig.get_cookies() or False
            entries = self.api.HubApi().get_model_files(
                self.repository, revision=self.revision, recursive=True, use_cookies=cookies
            )
        except Exception:
            return {}
        return {entry["Path"]: entry["Size"] for entry in entries if entry.get("Type") != "tree"}

    def fetch(self, **options: object) -> None:
        client = importlib.import_module(CLIENTS["modelscope"])
        client.snapshot_download(self.repository, revision=self.revision, **options)


def _report(path: str, finished: threading.Event) -> None:
    while True:
        job.tell({"downloaded": sum(_size(path, name) for name in _names(path))})
        if finished.wait(2):
            return


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _first_line(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.readline(8192).strip()
    except OSError:
        return ""


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def _size(path: str, name: str) -> int:
    try:
        return os.path.getsize(os.path.join(path, name))
    except OSError:
        return 0


def _names(path: str) -> list[str]:
    return [os.path.relpath(os.path.join(top, file), path) for top, _, files in os.walk(path) for file in files]


def _partial(path: str) -> list[str]:
    return [name for name in _names(path) if name.endswith(PARTIAL)]


def _sizes(path: str) -> dict[str, int]:
    """The model's files, without the clients' notes and unfinished downloads."""
    return {name: _size(path, name) for name in _names(path) if not name.startswith(".") and not name.endswith(PARTIAL)}


@work("making the folder", hung="file", shows="path")
def make_folder(path: str) -> str:
    """Returns the user and the group whose it is to fill."""
    with writing(path):
        os.makedirs(path, exist_ok=True)
    return f"{os.getuid()}:{os.getgid()}"
