"""The `weights` task: downloads what `model.source` names and `model.path` lacks, once for each storage."""

from __future__ import annotations

import os
import re
import secrets
from dataclasses import dataclass
from typing import Any

from fleet.errors import BadInput, Failed, Refused
from fleet.plan.model import Process
from fleet.playbook.task import Call, Result, Task
from fleet.remote.weights import CLIENTS
from fleet.ssh import RemoteError
from fleet.tasks.container import bind, outside_path, require_existing, user_mounts
from fleet.tasks.image import runs_in_image
from fleet.tasks.job import Job, beside, on_the_host
from fleet.tasks.progress import Progress, not_asked_for, outcome
from fleet.tasks.rollout import Rollout, rollout_of

TOKENS = {"hf": "HF_TOKEN", "modelscope": "MODELSCOPE_API_TOKEN"}
_FOR_CLIENTS = re.compile(r"(HF|MODELSCOPE)_\w+|SSL_CERT_FILE|REQUESTS_CA_BUNDLE|(?i:(https?|no)_proxy)")
_OFFLINE = {"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "0"}  # meant for the engine


def run(call: Call) -> Result:
    rollout = rollout_of(call)
    folders: dict[str, dict[str, _Folder]] = {}
    for process in rollout.plan.processes:
        if process.model and process.model.source and process.kind != "proxy":
            folder = _folder_of(rollout, process, process.model.source, process.model.path or "")
            folders.setdefault(process.host, {}).setdefault(folder.path, folder)
    if not folders:
        return not_asked_for()
    require_existing(rollout)
    seen = rollout.pool.all(list(folders), lambda host: [f for f in folders[host].values() if not f.is_whole()])
    lacking = [folder for each in seen.values() for folder in each]
    if not call.check:
        token = secrets.token_hex(8)
        # In turn, so that a host sees the mark of an earlier one that shares its storage.
        lacking = [folder for folder in lacking if folder.begin(token)]

        def download(host: str) -> None:
            for folder in lacking:
                if folder.host == host:
                    folder.download()

        rollout.pool.all(list(folders), download)
    return outcome(call, (f"download {folder.source} to {folder.path} on {folder.host}" for folder in lacking))


def _folder_of(rollout: Rollout, process: Process, source: str, path: str) -> _Folder:
    on_host = outside_path(process, os.path.normpath(path)) if runs_in_image(process) else path
    if not on_host.startswith("/"):
        raise BadInput(
            f"model.source needs a folder on the host to download {source} into, and {on_host!r} is not one",
            fix="Set model.path to an absolute path.",
        )
    return _Folder(rollout, process, process.host, source, on_host)


@dataclass
class _Folder:
    rollout: Rollout
    process: Process
    host: str
    source: str
    path: str

    def is_whole(self) -> bool:
        seen = self._call("look")
        if seen["source"] not in (None, self.source):
            raise Refused(
                f"{self.host}: {self.path} holds {seen['source']}, not {self.source}",
                fix="Give each model a folder of its own. If they are the same model, leave model.source out.",
            )
        return bool(seen["whole"])

    def begin(self, token: str) -> bool:
        return bool(self._call("begin", source=self.source, run=token, host=self.host) == self.host)

    def download(self) -> None:
        try:
            self._download()
        except Failed:
            self._call("give_up")
            raise

    def _download(self) -> None:
        hub = self.source.partition(":")[0]
        inside = None
        if image := self.rollout.runtime(self.process).image:
            # As the user who logged in, so that the files are theirs.
            owner = self.rollout.pool.link(self.host).call("weights.user")
            mounts = [bind(self.path), *(m for m in user_mounts(self.process) if m.split(":")[1] != self.path)]
            inside = (image, [*mounts, f"--user={owner}", "--env=HOME=/tmp", "--env=USER=fleet"])
        for argv in (beside(self.rollout, self.process, inside), on_the_host):
            job = self._job(argv)
            job.env = self._variables(hub)
            job.progress.begin(f"downloading {self.source}")
            try:
                if job.run("weights.download", path=self.path, source=self.source):
                    return
            except Failed as error:
                error.fix = error.fix or (
                    f"Check model.source, and that {self.host} reaches the hub. A private model needs {TOKENS[hub]} "
                    "on the controller. The next run resumes."
                )
                raise
            if self.process.existing_container:
                break
        raise Failed(
            f"{self.host}: {CLIENTS[hub]} is needed to download {self.source}, and is not installed",
            fix=f"Run `pip install {CLIENTS[hub]}` where the engine runs, or with the host's python3.",
        )

    def _variables(self, hub: str) -> dict[str, str]:
        token = {TOKENS[hub]: os.environ[TOKENS[hub]]} if os.environ.get(TOKENS[hub]) else {}
        env = {name: value for name, value in self.process.env.items() if value and "$" not in value}
        return {**token, **{name: env[name] for name in env if _FOR_CLIENTS.fullmatch(name)}, **_OFFLINE}

    def _job(self, argv: list[str]) -> Job:
        return Job(self.rollout.pool.link(self.host), argv, Progress(self.rollout.emit, "weights", self.host))

    def _call(self, function: str, **arguments: Any) -> Any:
        if self.process.existing_container:
            return self._job(beside(self.rollout, self.process)).run(f"weights.{function}", path=self.path, **arguments)
        try:
            return self.rollout.pool.link(self.host).call(f"weights.{function}", path=self.path, **arguments)
        except RemoteError as error:
            fix = "Make the folder writable for the user who logs in, or choose another model.path."
            raise Failed(f"{self.host}: cannot download into {self.path}", evidence=error.reason, fix=fix) from None


TASK = Task(run)
