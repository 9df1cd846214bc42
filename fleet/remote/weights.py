"""Whether a model's folder is whole, and downloading it with its hub's own client."""

from __future__ import annotations

import contextlib
import glob
import importlib
import importlib.util
import json
import os
import threading
from typing import Any

from . import job, store

CLIENTS = {"hf": "huggingface_hub", "modelscope": "modelscope"}
DONE = ".fleet-weights.json"
BEGUN = ".fleet-download.json"
WEIGHTS = (".safetensors", ".bin", ".gguf", ".pt", ".pth")


def look(path: str) -> dict[str, Any]:
    """Whether nothing is missing, and which source we filled the folder from, if we did."""
    begun, done = (store.read_record(os.path.join(path, name)) for name in (BEGUN, DONE))
    if begun:
        return {"whole": False, "source": begun["source"] if _sizes(path) else None}
    if done:
        return {"whole": all(_size(path, file) for file in done["files"]), "source": done["source"]}
    return {"whole": _seems_whole(path), "source": None}


def _seems_whole(path: str) -> bool:
    """For a folder that someone else filled, perhaps on a host that cannot ask the hub."""
    shards: set[str] = set()
    for index in glob.glob(glob.escape(path) + "/*.index.json"):
        try:
            with open(index, "rb") as file:
                shards.update(json.load(file)["weight_map"].values())
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return False
    loose = [name for name in _sizes(path) if name.endswith(WEIGHTS) and "-of-" not in name]
    return bool(shards or loose) and all(_size(path, name) for name in ["config.json", *shards])


def begin(path: str, source: str, run: str, host: str) -> str:
    """The host that downloads into this folder: the first of this run to leave its mark there."""
    os.makedirs(path, exist_ok=True)
    mark = store.read_record(os.path.join(path, BEGUN)) or {}
    if mark.get("run") == run:
        return str(mark["host"])
    mark = {"source": source, "run": run, "host": host, "found": mark.get("found", len(_sizes(path)))}
    store.write_record(os.path.join(path, BEGUN), mark, mode=0o644)
    return host


def give_up(path: str) -> None:
    """A download that brought nothing leaves no mark, so that the folder can still be filled by hand."""
    if (store.read_record(os.path.join(path, BEGUN)) or {}).get("found") == len(_sizes(path)):
        os.unlink(os.path.join(path, BEGUN))


def download(path: str, source: str) -> bool:
    """Fetch what is missing; both clients resume. False where this interpreter lacks the client."""
    hub, _, repository = source.partition(":")
    if importlib.util.find_spec(CLIENTS[hub]) is None:
        return False
    os.environ.update({"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TQDM_DISABLE": "1"})
    with job.locked(os.path.join(path, ".fleet-lock"), "waiting for another download into this folder"):
        finished = threading.Event()
        threading.Thread(target=_report, args=(path, finished), daemon=True).start()
        try:
            client = importlib.import_module(CLIENTS[hub])
            if hub == "hf":
                # When the hub is out of reach, snapshot_download passes off a folder that is not empty as finished.
                client.HfApi().list_repo_files(repository)
            client.snapshot_download(repository, local_dir=path)
        finally:
            finished.set()
        files = [name for name, size in _sizes(path).items() if size]
        store.write_record(os.path.join(path, DONE), {"source": source, "files": files}, mode=0o644)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(path, BEGUN))
    return True


def _report(path: str, finished: threading.Event) -> None:
    while True:
        job.tell(bytes=sum(_sizes(path, hidden=True).values()))
        if finished.wait(2):
            return


def _size(path: str, name: str) -> int:
    try:
        return os.path.getsize(os.path.join(path, name))
    except OSError:
        return 0


def _sizes(path: str, hidden: bool = False) -> dict[str, int]:
    """The files in a folder. Clients keep unfinished ones in hidden folders."""
    names = [os.path.relpath(os.path.join(top, file), path) for top, _, files in os.walk(path) for file in files]
    return {name: _size(path, name) for name in names if hidden or not name.startswith(".")}


def user() -> str:
    return f"{os.getuid()}:{os.getgid()}"
