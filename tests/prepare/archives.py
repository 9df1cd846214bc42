"""Small images for the tests of the `image` task."""

import io
import json
import os
import tarfile
from hashlib import sha256


def small_archive(path, name, layers, arch=None, created="2026-01-01T00:00:00Z"):
    """An image of these layers alone, which is quick to load."""
    members = {}
    for number, content in enumerate(layers):
        members[f"{number}/layer.tar"] = tar({f"file{number}": content})
    stack = [f"sha256:{sha256(data).hexdigest()}" for data in members.values()]
    arch = arch or {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    config = {"architecture": arch, "os": "linux", "config": {"Cmd": ["a && b <é>"]}, "created": created}
    config["history"] = [{"created": created} for _ in layers]
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": list(members)}]
    members["config.json"] = json.dumps({**config, "rootfs": {"type": "layers", "diff_ids": stack}}).encode()
    path.write_bytes(tar({**members, "manifest.json": json.dumps(manifest).encode()}))
    return path


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def load(host, archive):
    host.write("/tmp/image.tar", archive.read_bytes())
    host.docker("load", "-i", "/tmp/image.tar")


def layers(host, name):
    return host.docker("image", "inspect", "--format", "{{.RootFS.Layers}}", name)
