"""The `weights` task: downloads what `model.source` names and `model.path` lacks, once for each storage."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from fleet.errors import BadInput, Failed, Refused
from fleet.events import Event
from fleet.inventory import Model
from fleet.plan.model import Process
from fleet.prepare.container import bind, inspect_existing, outside_path, user_mounts
from fleet.prepare.hub_access import HUBS, Access, Login, choose_access
from fleet.prepare.job import Job, without_passwords
from fleet.prepare.preparation import Preparation, Prepared, runs_in_image
from fleet.prepare.progress import Progress
from fleet.prepare.runtime import host_interpreter, job_interpreter
from fleet.remote.builtin import attributes
from fleet.remote.prepare import weights
from fleet.remote.prepare.types import WeightsFolder
from fleet.remote.prepare.weights import CLIENTS, DEFAULT_BRANCH, TOKENS
from fleet.ssh import Link, RemoteError
from fleet.ssh.inner import Interpreter

P = ParamSpec("P")
R = TypeVar("R")

_COMMIT = re.compile(r"[0-9a-f]{7,40}")
_FOR_CLIENTS = re.compile(r"(HF|MODELSCOPE)_\w+|SSL_CERT_FILE|REQUESTS_CA_BUNDLE|(?i:(https?|no)_proxy)")
_OFFLINE = {"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "0"}  # meant for the engine


def provide_weights(preparation: Preparation) -> Prepared | None:
    """None if no model has a source."""
    processes = [p for p in preparation.plan.processes if p.model and p.model.source and p.kind != "proxy"]
    if not processes:
        return None
    existing = inspect_existing(preparation)
    preparation = preparation.with_runtimes(existing)
    folders: dict[str, dict[str, _Folder]] = {}
    for process in processes:
        if process.model:
            folder = _folder_of(preparation, process, process.model)
            first = folders.setdefault(process.host, {}).setdefault(folder.path, folder)
            if (first.revision, first.exclude) != (folder.revision, folder.exclude):
                raise BadInput(
                    f"{folder.host}: {first.process.role} and {process.role} want different files in {folder.path}",
                    fix="Give them the same model.revision and model.exclude, or each its own model.path.",
                )
    seen = preparation.pool.all(list(folders), lambda host: [f for f in folders[host].values() if not f.is_whole()])
    lacking = [folder for each in seen.values() for folder in each]
    if not preparation.dry_run:
        token = secrets.token_hex(8)
        # In turn, so that a host sees the mark of an earlier one that shares its storage.
        lacking = [folder for folder in lacking if folder.begin(token)]

        def download(host: str) -> None:
            for folder in lacking:
                if folder.host == host:
                    folder.download()

        preparation.pool.all(list(folders), download)
    return Prepared(existing, [f"download {folder.label} to {folder.path} on {folder.host}" for folder in lacking])


def _folder_of(preparation: Preparation, process: Process, model: Model) -> _Folder:
    source, path = model.source or "", model.path or ""
    on_host = outside_path(process, os.path.normpath(path)) if runs_in_image(process) else path
    if not on_host.startswith("/"):
        raise BadInput(
            f"model.source needs a folder on the host to download {source} into, and {on_host!r} is not one",
            fix="Set model.path to an absolute path.",
        )
    exclude = sorted(f"{pattern}*" if pattern.endswith("/") else pattern for pattern in model.exclude)
    return _Folder(preparation, process, process.host, source, model.revision, exclude, on_host)


@dataclass
class _Folder:
    preparation: Preparation
    process: Process
    host: str
    source: str
    revision: str | None
    exclude: list[str]
    path: str

    @property
    def link(self) -> Link:
        return self.preparation.pool.link(self.host)

    @property
    def hub(self) -> str:
        return self.source.partition(":")[0]

    @property
    def label(self) -> str:
        return f"{self.source} at {self.revision}" if self.revision else self.source

    def is_whole(self) -> bool:
        seen = self._call(weights.inspect_folder, path=self.path, exclude=self.exclude)
        if seen["source"] not in (None, self.source):
            raise Refused(
                f"{self.host}: {self.path} holds {seen['source']}, not {self.source}",
                fix="Give each model a folder of its own. If they are the same model, leave model.source out.",
            )
        held, wanted = self._revision_held(seen), self.revision or DEFAULT_BRANCH[self.hub]
        if held and held != wanted:
            raise Refused(
                f"{self.host}: {self.path} holds revision {held} of {self.source}, not {wanted}",
                fix=f"Give each revision a model.path of its own, or set model.revision to {held}.",
            )
        if self.revision and not held and seen["whole"]:
            text = f"fleet did not fill {self.path}, so cannot tell whether it holds revision {self.revision}"
            self.preparation.emit(Event("warning", "weights", text, self.host))
        return seen["whole"]

    def _revision_held(self, seen: WeightsFolder) -> str | None:
        """As fleet's mark says, or as huggingface_hub noted beside each file, whoever ran it."""
        marked = (seen["revision"] or DEFAULT_BRANCH[self.hub]) if seen["source"] else None
        if self.revision and self.revision != marked and _COMMIT.fullmatch(self.revision) and seen["commits"]:
            others = [commit for commit in seen["commits"] if not commit.startswith(self.revision)]
            return others[0] if others else self.revision
        return marked

    def begin(self, token: str) -> bool:
        """Whether this host is the one that downloads into the folder."""
        downloader = self._call(
            weights.begin,
            path=self.path,
            source=self.source,
            revision=self.revision,
            run=token,
            host=self.host,
            umask=self.link.call(attributes.umask),
        )
        return downloader == self.host

    def download(self) -> None:
        try:
            self._download()
        except Failed as error:
            if lacking := self._call(weights.give_up, path=self.path, exclude=self.exclude):
                names = ", ".join(lacking[:4])
                if len(lacking) > 4:
                    names += f" and {len(lacking) - 4} more"
                error.fix += f" To go on without the hub, copy in {names}, or name what is not needed in model.exclude."
            raise

    def _download(self) -> None:
        interpreter, engine = self._find_client()
        access = self._access(engine)
        job = self._job(interpreter, self._variables())
        job.progress.begin(f"downloading {self.label}")
        try:
            job.call(
                weights.download,
                path=self.path,
                source=self.source,
                revision=self.revision,
                exclude=self.exclude,
                mirror=access.mirror,
                token=access.token,
                umask=self.link.call(attributes.umask),
            )
        except Failed as error:
            endpoint = without_passwords(access.mirror or HUBS[self.hub])
            error.fix = error.fix or (
                f"Check that {self.host} reaches {endpoint}, and that it has {self.label}. It was asked with "
                f"{access.credential}; a private model needs {TOKENS[self.hub]} on the controller. "
                "The next run resumes."
            )
            raise

    def _find_client(self) -> tuple[Interpreter, Login]:
        """An interpreter that can import the hub's client, and the login that the client would find there."""
        image, options = self.preparation.runtime(self.process).image, []
        if image:
            # It runs as the user who logged in, so that the files are theirs.
            owner = self.link.call(weights.user)
            mounts = [bind(self.path), *(m for m in user_mounts(self.process) if m.split(":")[1] != self.path)]
            options = [*mounts, f"--user={owner}", "--env=HOME=/tmp", "--env=USER=fleet"]
        interpreters = [job_interpreter(self.preparation, self.process, image, options)]
        if not self.process.existing_container:
            interpreters.append(host_interpreter(self.link))
        for interpreter in interpreters:
            if found := self._job(interpreter, self._variables()).call(weights.client_login, hub=self.hub):
                return interpreter, Login(**found)
        client = CLIENTS[self.hub]
        if image:
            fix = f"Add it to the image with `install: {{{client}: {{pip: {client}}}}}`."
        else:
            fix = (
                f"Run `{self.process.python} -m pip install {client}` where the engine runs. If pip calls that Python "
                "externally managed, add `--user --break-system-packages`."
            )
        raise Failed(f"{self.host}: {client} is needed to download {self.source}, and is not installed", fix=fix)

    def _access(self, engine: Login) -> Access:
        host = Login(**self.link.call(weights.login, hub=self.hub))
        stated = [name for name, value in self.process.env.items() if value]
        return choose_access(self.hub, stated, Login(**weights.login(self.hub)), host, engine)

    def _variables(self) -> dict[str, str]:
        env = {name: value for name, value in self.process.env.items() if value and "$" not in value}
        return {**{name: env[name] for name in env if _FOR_CLIENTS.fullmatch(name)}, **_OFFLINE}

    def _job(self, interpreter: Interpreter, env: dict[str, str]) -> Job:
        return Job(self.link, interpreter, Progress(self.preparation.emit, "weights", self.host), env=env)

    def _call(self, function: Callable[P, R], /, *positional: P.args, **named: P.kwargs) -> R:
        """Run a function where the folder is: in the user's container, or else on the host."""
        if self.process.existing_container:
            job = self._job(job_interpreter(self.preparation, self.process), env={})
            return job.call(function, *positional, **named)
        try:
            return self.link.call(function, *positional, **named)
        except RemoteError as error:
            fix = "Make the folder writable for the user who logs in, or choose another model.path."
            raise Failed(f"{self.host}: cannot download into {self.path}", evidence=error.reason, fix=fix) from None
