"""Where Ansible looks for roles, collections and modules. Nothing else is read from ansible.cfg."""

from __future__ import annotations

import logging
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import BadInput
from fleet.text import read_text

_log = logging.getLogger("fleet")

_SHARES = ("~/.ansible", "/usr/share/ansible")


@dataclass(frozen=True)
class SearchPaths:
    roles: tuple[Path, ...]
    collections: tuple[Path, ...]  # each holds a folder named ansible_collections
    modules: tuple[Path, ...]

    def collection(self, name: str) -> Path | None:
        """The folder of NAMESPACE.NAME."""
        if not re.fullmatch(r"\w+\.\w+", name):
            return None
        folders = (top.joinpath("ansible_collections", *name.split(".")) for top in self.collections)
        return next(filter(Path.is_dir, folders), None)


def search_paths(playbook_dir: Path) -> SearchPaths:
    folder, settings = _settings(playbook_dir)

    def paths(variable: str, key: str, usual: str) -> list[Path]:
        if variable in os.environ:
            return _split(os.environ[variable], Path())
        stated = settings.get(key) or settings.get(f"{key}s")
        return _split(stated or os.pathsep.join(f"{share}/{usual}" for share in _SHARES), folder)

    collections = [playbook_dir / "collections", *paths("ANSIBLE_COLLECTIONS_PATH", "collections_path", "collections")]
    collections = [path.parent if path.name == "ansible_collections" else path for path in collections]
    return SearchPaths(
        roles=(playbook_dir / "roles", *paths("ANSIBLE_ROLES_PATH", "roles_path", "roles"), Path("/etc/ansible/roles")),
        collections=(*collections, *map(Path, filter(None, sys.path))),  # the package `ansible` brings many
        modules=(playbook_dir / "library", *paths("ANSIBLE_LIBRARY", "library", "plugins/modules")),
    )


def _split(text: str, folder: Path) -> list[Path]:
    return [
        (folder / os.path.expanduser(os.path.expandvars(path))).absolute() for path in text.split(os.pathsep) if path
    ]


def _settings(playbook_dir: Path) -> tuple[Path, dict[str, str]]:
    names = [os.environ.get("ANSIBLE_CONFIG"), "ansible.cfg", playbook_dir / "ansible.cfg", "~/.ansible.cfg"]
    files = [Path(os.path.expanduser(name)) for name in (*names, "/etc/ansible/ansible.cfg") if name]
    # As in Ansible, a file is passed over if anyone could have put it there.
    file = next((one for one in files if os.path.isfile(one) and not one.parent.stat().st_mode & 0o002), None)
    if file is None:
        return Path(), {}
    import configparser  # most runs have no such file

    parser = configparser.ConfigParser(inline_comment_prefixes=(";",), interpolation=None, strict=False)
    try:
        parser.read_string(read_text(file), str(file))
    except (configparser.Error, BadInput) as error:  # it must not stand in the way of `fleet down`
        _log.warning("%s is not used until you correct it: %s", file, " ".join(error.message.split()))
        return Path(), {}
    return file.parent, dict(parser["defaults"]) if "defaults" in parser else {}
