"""What all parts of the loader share: where they are, and the problems that they have found."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fleet.errors import BadInput, Failed
from fleet.inventory.ansible_yaml import Source, load_yaml
from fleet.playbook.config import SearchPaths
from fleet.playbook.lookups import NO_EFFECTS
from fleet.playbook.model import Role, Settings, Step
from fleet.playbook.task import FindModule, Task
from fleet.playbook.templating import Scope, render
from fleet.text import read_text


class Missing(BadInput):
    """A file or a role is not there. For an include that is an error only if the run comes to it."""


class Loop(BadInput):
    """A file or a role leads back to itself."""


@dataclass
class Found:
    """What the reading of one play, or of one include, gathers on its way."""

    problems: list[BadInput]
    handlers: dict[Path, tuple[Step, ...]] = field(default_factory=dict)  # by role
    public: list[Role] = field(default_factory=list)
    later_handlers: list[Step] = field(default_factory=list)  # that includes will add
    has_unknown_roles: bool = False


@dataclass(frozen=True)
class Reader:
    tasks: Mapping[str, Task]
    find_module: FindModule | None
    paths: SearchPaths
    playbook_dir: Path
    folder: Path  # of the file that is being read
    found: Found
    extra_vars: Mapping[str, Any] = field(default_factory=dict)
    play_vars: Mapping[str, Any] = field(default_factory=dict)
    files: tuple[Path, ...] = ()  # those being read, outermost first

    @contextlib.contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except BadInput as problem:
            self.found.problems.append(problem)

    def open(self, path: Path, where: str) -> tuple[Reader, Any]:
        if where != str(path) and not path.is_file():
            raise Missing(f"{where}: there is no file {path}", fix="Paths start at the file that names them.")
        data = load_yaml(read_text(path), str(path))
        if path.resolve() in self.files:
            raise Loop(f"{where}: {path} imports itself", fix="Remove the loop.")
        return replace(self, folder=path.parent, files=(*self.files, path.resolve())), data

    def name(self, written: Any, where: str, settings: Settings) -> str:
        """The name of a file or a role that is imported, and so has to be known before the run."""
        if not isinstance(written, str) or "\0" in written:
            raise BadInput(f"{where}: expected the name of a file", fix="Write the path out.")
        if not isinstance(written, Source):
            return written
        roles = settings.roles[::-1]
        places = {"playbook_dir": str(self.playbook_dir), NO_EFFECTS: True}
        if roles:
            places["role_path"] = str(roles[0].path)
        own = [settings.params, settings.vars, *(role.vars for role in roles), self.play_vars]
        try:
            return str(render(written, Scope(places, self.extra_vars, *own, *(role.defaults for role in roles))))
        except Failed as error:
            fix = "An import can use only -e and the variables of the play and its roles. An include can use all."
            raise BadInput(error.message, fix=fix) from None

    def task_folders(self, settings: Settings) -> list[Path]:
        """Where a file of tasks is looked for."""
        in_role = [folder for role in settings.roles[-1:] for folder in (role.path / "tasks", role.path)]
        return [self.folder, *in_role, self.playbook_dir]

    def task_file(self, name: str, settings: Settings) -> Path:
        candidates = [folder / Path(name).expanduser() for folder in self.task_folders(settings)]
        return next(filter(Path.is_file, candidates), candidates[0])


def raise_all(problems: list[BadInput], subject: object) -> None:
    distinct = list({problem.message: problem for problem in problems}.values())
    if len(distinct) > 1:
        said: set[str] = set()
        lines = []
        for problem in distinct:  # the same advice is given once
            lines += [problem.message, *(f"  {line}" for line in problem.fix.splitlines() if line not in said)]
            said.update(problem.fix.splitlines())
        raise BadInput(f"{subject} has {len(distinct)} problems", evidence="\n".join(lines))
    if distinct:
        raise distinct[0]
