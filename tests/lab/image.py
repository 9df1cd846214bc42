"""Docker images made from this machine's own files, since the lab reaches no registry."""

import fcntl
import functools
import hashlib
import io
import json
import os
import platform
import re
import shutil
import tarfile
from pathlib import Path

from tests.lab.support import CACHE, PATH, run

BASE_IMAGE = "lab/base:1"
PROGRAMS = """bash sh env python3 cat chmod chown cp cut date df dirname basename du echo false find grep gzip head
hostname id ip kill ln ls mkdir mktemp mv printenv printf ps readlink realpath rm rmdir sed seq setsid sha256sum sleep
sort stat tail tar tee test timeout touch tr true uname wc which xargs awk git"""
PACKAGES = ("pip*", "setuptools*", "pkg_resources", "_distutils_hack", "wheel*")
LEFT_OUT = re.compile(r"/(test|config-3[^/]*|idlelib|tkinter|lib2to3|EXTERNALLY-MANAGED)(/|$)|\.opt-\d\.pyc$")
PIP = '#!/bin/sh\nexec python3 -m pip "$@"\n'


def _cached(name, write):
    path = CACHE / "images" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tarfile.open(f"{path}.part", "w") as archive:
                write(archive)
            os.replace(f"{path}.part", path)
    return path


def _add(archive, name, content=None, mode=0o755):
    """Adds a file; a link, if the content is a Path; or without content a folder."""
    entry = tarfile.TarInfo(name.lstrip("/"))
    entry.mode = mode
    if content is None:
        entry.type = tarfile.DIRTYPE
        archive.addfile(entry)
    elif isinstance(content, Path):
        entry.type, entry.linkname = tarfile.SYMTYPE, str(content)
        archive.addfile(entry)
    else:
        data = content if isinstance(content, bytes) else content.encode()
        entry.size = len(data)
        archive.addfile(entry, io.BytesIO(data))


def _with_links(path):
    """A file's real place, and every link on the way to it."""
    for step in (*reversed(path.parents), path):
        if step.is_symlink():
            yield step.parent.resolve() / step.name
            yield from _with_links(step.parent.resolve() / os.readlink(step))
    yield path.resolve()


def _write_base(archive):
    programs = [
        Path(found) for name in PROGRAMS.split() if (found := shutil.which(name, path="/usr/bin:/usr/sbin:/bin"))
    ]
    library = Path(run("/usr/bin/python3", "-c", "import os; print(os.path.dirname(os.__file__))").stdout.strip())
    trees = [library, *(tree for name in PACKAGES for tree in Path("/usr/lib/python3/dist-packages").glob(name))]
    files = [path for tree in trees for path in tree.rglob("*") if path.is_file() and not LEFT_OUT.search(str(path))]
    linked = run("ldd", *programs, *library.glob("lib-dynload/*.so"), check=False).stdout
    files += [*programs, Path("/bin/sh"), Path("/bin/bash"), *map(Path, re.findall(r"(/\S+) \(0x", linked))]
    files += [*Path("/usr/lib").glob("*/libgcc_s.so.1"), *Path("/usr/share/python-wheels").glob("*.whl")]
    for path in sorted({each for file in files for each in _with_links(file)}):
        archive.add(path, recursive=False)
    for folder, mode in {"tmp": 0o1777, "var/tmp": 0o1777, "root": 0o700}.items():
        _add(archive, folder, mode=mode)
    _add(archive, "etc/passwd", "root:x:0:0::/root:/bin/bash\n", 0o644)
    _add(archive, "etc/group", "root:x:0:\n", 0o644)
    _add(archive, "usr/bin/python", '#!/bin/sh\nexec python3 "$@"\n')
    _add(archive, "usr/bin/pip", PIP)
    _add(archive, "usr/bin/pip3", PIP)


@functools.cache
def _base_layer():
    recipe = Path(__file__).read_bytes() + Path("/usr/bin/python3").read_bytes()
    path = _cached(f"base-{hashlib.sha256(recipe).hexdigest()[:16]}.tar", _write_base)
    return path, hashlib.sha256(path.read_bytes()).hexdigest()


def image_archive(name=BASE_IMAGE, layers=(), **config):
    """A `docker save` archive of bash, Python and pip, under `layers`, each a map of paths to (executable) content.

    `config` adds to the image's configuration, as in Entrypoint=[...]. The same arguments give the same image id.
    """
    base, base_digest = _base_layer()
    extra = {}
    for files in layers:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as layer:
            for path, content in sorted(files.items()):
                _add(layer, path, content)
        extra[hashlib.sha256(buffer.getvalue()).hexdigest()] = buffer.getvalue()
    digests = [base_digest, *extra]
    description = json.dumps(
        {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": [f"PATH={PATH}", "LANG=C.UTF-8"], "Cmd": ["bash"], **config},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
        }
    )
    image_id = hashlib.sha256(description.encode()).hexdigest()
    tag = name if ":" in name.rpartition("/")[2] else f"{name}:latest"
    manifest = json.dumps(
        [{"Config": f"{image_id}.json", "RepoTags": [tag], "Layers": [f"{digest}/layer.tar" for digest in digests]}]
    )

    def write(archive):
        archive.add(base, f"{base_digest}/layer.tar")
        for digest, content in extra.items():
            _add(archive, f"{digest}/layer.tar", content, 0o644)
        _add(archive, f"{image_id}.json", description, 0o644)
        _add(archive, "manifest.json", manifest, 0o644)

    _forget_old_archives()
    return _cached(f"image-{hashlib.sha256(manifest.encode()).hexdigest()[:16]}.tar", write)


def _forget_old_archives(keep=40):
    archives = sorted(CACHE.glob("images/image-*.tar"), key=lambda path: path.stat().st_mtime)
    for path in archives[:-keep]:
        path.unlink(missing_ok=True)
