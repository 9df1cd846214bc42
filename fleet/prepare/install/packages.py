"""The entries of `install`, each pinned to something that can be compared."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import BadInput
from fleet.events import Event, Listener
from fleet.inventory import Install
from fleet.plan.hardware import HARDWARE
from fleet.prepare.install import git
from fleet.prepare.trees import Tree, key_of, read_tree, walk
from fleet.remote.prepare.types import Step

_ORDER = {"vllm": 1, "vllm-ascend": 2}
_LITTER = (".git", ".venv", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache")
_NOT_BUILT = ("docs", "tests", "examples", "benchmarks", ".github", ".buildkite")
_NOT_INSTALLED = ("csrc", "cmake", "tools", "scripts", "benchmark", "third_party")
# SGLang keeps its project in python/, and its own pyproject.toml is for CUDA.
_PROJECT_FOLDERS = ("", "python/")


@dataclass
class Package:
    name: str
    entry: Install
    id: str  # a commit, a hash of files, or a pin
    tree: Tree | None = None
    release: tuple[str, str] = git.NO_VERSION
    checkout: str | None = None  # as the user's git would show it

    @property
    def kind(self) -> str:
        if self.entry.pip:
            return "pin"
        return "wheel" if str(self.entry.path).endswith(".whl") else "tree"

    def fetch(self, emit: Listener) -> None:
        """Get the files, which only a build needs."""
        if self.entry.git and self.tree is None:
            emit(Event("progress", "install", f"fetching {self.name} at {self.id[:10]}"))
            self.tree, self.release = git.check_out(self.name, self.entry.git, self.id)
        elif self.entry.path and self.kind == "tree" and git.is_work_tree(Path(self.entry.path)):
            self.release = git.version(Path(self.entry.path))
        if self.kind == "tree" and self.tree:
            self._project(self.tree)
            if not self.release[0] and (stated := _stated_release(self.tree)):
                self.release = (stated, stated)

    def _project(self, tree: Tree) -> str:
        for folder in _PROJECT_FOLDERS:
            if f"{folder}setup.py" in tree.files or f"{folder}pyproject.toml" in tree.files:
                return folder
        raise BadInput(
            f"install.{self.name}: there is no pyproject.toml or setup.py at the top of it, or in python/",
            fix="Give the project's own folder or a wheel. A folder of wheels goes under pip.wheels.",
        )

    def modules(self) -> list[str]:
        """The files of its tree that an `import` can reach once it is installed."""
        assert self.tree, "the package has been fetched"
        return importable(self.tree.files, self._project(self.tree), self.name)

    def step_id(self, settings: str) -> str:
        return step_id(self.id, settings)

    def step(self, settings: str, hardware: str) -> Step:
        """What a host needs to install it. Call `fetch` first."""
        step_id = self.step_id(settings)
        if self.entry.pip:
            return {"name": self.name, "id": step_id, "kind": "pin", "requirement": self.entry.pip}
        assert self.tree, "the package has been fetched"
        files = self.tree.files
        if self.kind == "wheel":
            return {"name": self.name, "id": step_id, "kind": "wheel", "files": files}
        project = self._project(self.tree)
        choices = HARDWARE[hardware].pyprojects
        pyproject = next((name for name in choices if project + name in files), None)
        native = key_of(compiled_from(files, project), self.release[0], settings)
        return {
            "name": self.name,
            "id": step_id,
            "kind": "tree",
            "files": files,
            "version": self.release[1],
            "native": key_of(native, pyproject) if pyproject else native,
            "project": project,
            "pyproject": pyproject,
        }


def step_id(package_id: str, settings: str) -> str:
    """Names one build of a package. `settings` stands for what else decides how it is compiled."""
    return key_of(package_id, settings)


def _stated_release(tree: Tree) -> str | None:
    """An unpacked source release has no tags, but says which release it is."""
    if "PKG-INFO" not in tree.files:
        return None
    found = re.search(r"^Version: (\S+)", tree.read("PKG-INFO").decode(errors="replace"), re.MULTILINE)
    return git.release_of(found[1]) if found else None


def canonical(name: str) -> str:
    """Unlike packaging's canonicalize_name, this keeps dots: the name is in stored records and in images' keys."""
    return name.lower().replace("_", "-")


def in_order(packages: Iterable[Package]) -> list[Package]:
    """Pins and wheels, which builds may need, then vllm, vllm-ascend and other trees."""
    return sorted(packages, key=lambda package: _ORDER.get(package.name, 3 if package.kind == "tree" else 0))


def compiled_from(files: Mapping[str, tuple[str, str]], project: str) -> dict[str, tuple[str, str] | None]:
    """The files whose change calls for another build. A new top-level package counts, whatever is in it."""
    found: dict[str, tuple[str, str] | None] = {}
    for path, content in files.items():
        *folders, name = path.removeprefix(project).split("/")
        if folders and folders[0] in _NOT_BUILT:
            continue
        if not name.endswith((".py", ".pyi", ".md", ".rst")) or name == "setup.py" or {"csrc", "cmake"} & set(folders):
            found[path] = content
        elif name == "__init__.py" and len(folders) == 1:
            found[path] = None
    return found


def importable(files: Mapping[str, tuple[str, str]], project: str, name: str) -> list[str]:
    """The Python files in a project's packages, or, if it has none, those at its top.

    Tests, examples and the build's own scripts are left out. They may be templates, or be meant for another Python.
    """
    root = f"{project}src/" if any(re.fullmatch(f"{project}src/[^/]+/__init__.py", path) for path in files) else project
    modules = {
        path: path[len(root) : -len(".py")].split("/")
        for path, (mode, _) in files.items()
        if path.startswith(root) and path.endswith(".py") and mode != "link"
    }
    own = name.replace("-", "_")
    packages = {parts[0] for parts in modules.values() if parts[1:] == ["__init__"]} - {*_NOT_BUILT, *_NOT_INSTALLED}
    return [
        path
        for path, parts in modules.items()
        if (parts[0] in {own, *packages} or (len(parts) == 1 and not packages))
        and all(part.isidentifier() for part in parts)
        and not {"test", "tests"} & set(parts[:-1])
    ]


def local(name: str, entry: Install, emit: Listener) -> Package:
    path, checkout = Path(str(entry.path)).resolve(), None
    if path.is_file() and path.suffix == ".whl":
        tree = read_tree(path.parent, [path.name])
    elif not path.is_dir():
        problem = "is not a folder or a wheel" if path.exists() else "does not exist"
        raise BadInput(
            f"install.{name}: {path} {problem}", fix="`path` is on the controller; `pip` takes a host's path."
        )
    elif git.is_work_tree(path):
        files = [file for file in git.working_files(path) if not _is_litter(file)]
        for empty in (file for file in files if file.endswith("/")):
            emit(Event("warning", name, f"{path / empty} is empty: run `git submodule update --init --recursive`"))
        tree, checkout = read_tree(path, files), git.describe(path, _is_litter)
    else:
        tree = read_tree(path, walk(path, lambda file: file in ("build", "dist") or _is_litter(file)))
    return Package(name, entry, key_of(tree.files), tree, checkout=checkout)


def wheel_folder(folder: str | None) -> Tree:
    if folder is None:
        return Tree(Path(), {})
    root = Path(folder)
    return read_tree(root, walk(root, lambda name: not name.endswith((".whl", ".tar.gz", ".zip"))))


def _is_litter(path: str) -> bool:
    return any(part in _LITTER or part.endswith(".egg-info") for part in path.split("/"))
