"""A download with the hub's own client, on whichever machine reaches the hub."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import Failed, FleetError
from fleet.events import Event
from fleet.prepare.container import bind, user_mounts
from fleet.prepare.job import Job, without_passwords
from fleet.prepare.preparation import Preparation
from fleet.prepare.progress import Progress
from fleet.prepare.runtime import host_interpreter, job_interpreter
from fleet.prepare.trees import cache_path
from fleet.prepare.weights.folders import Folder, Group
from fleet.prepare.weights.hub_access import HUBS, Access, Login, choose_access
from fleet.remote.builtin import attributes
from fleet.remote.prepare import weights
from fleet.remote.prepare.weights import CLIENTS, ENDPOINTS, TOKENS
from fleet.ssh import Controller, Link
from fleet.ssh.inner import Interpreter
from fleet.transfer import CONTROLLER

_FOR_CLIENTS = re.compile(r"(HF|MODELSCOPE)_\w+|SSL_CERT_FILE|REQUESTS_CA_BUNDLE|(?i:(https?|no)_proxy)")
_OFFLINE = {"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "0"}  # meant for the engine
_NAMED_FILES = 4


@dataclass(frozen=True)
class Downloader:
    group: Group
    folder: Folder
    job: Job
    access: Access
    reaches_hub: bool
    advice: str = ""  # for when it fails

    def download(self) -> None:
        group, path, caller = self.group, self.folder.path, self.folder.party.caller
        caller.call(weights.begin, path, group.source, group.revision)
        try:
            self._download()
        except Failed as error:
            lacking = caller.call(weights.give_up, path=path, exclude=group.exclude)
            if lacking and self.folder.party is not CONTROLLER:
                names = ", ".join(lacking[:_NAMED_FILES])
                if len(lacking) > _NAMED_FILES:
                    names += f" and {len(lacking) - _NAMED_FILES} more"
                error.fix += f" To go on without the hub, copy in {names}, or name what is not needed in model.exclude."
            error.fix = f"{error.fix}\n{self.advice}".strip()
            raise

    def _download(self) -> None:
        group, hub = self.group, str(self.group.hub)
        self.job.progress.begin(f"downloading {group.label}")
        try:
            self.job.call(
                weights.download,
                path=self.folder.path,
                source=group.source,
                revision=group.revision,
                exclude=group.exclude,
                mirror=self.access.mirror,
                token=self.access.token,
                umask=self.job.link.call(attributes.umask),
            )
        except Failed as error:
            endpoint = without_passwords(self.access.mirror or HUBS[hub])
            error.fix = error.fix or (
                f"Check that {self.folder.host} reaches {endpoint}, and that it has {group.label}. It was asked with "
                f"{self.access.credential}; a private model needs {TOKENS[hub]} on the controller. "
                "The next run resumes."
            )
            raise


def controllers_folder(preparation: Preparation, group: Group) -> Path:
    return cache_path("weights", preparation.plan.name, group.source, group.revision, group.exclude)


def choose_downloader(
    preparation: Preparation, group: Group, lacking: Sequence[Folder], by_hand: Sequence[str]
) -> Downloader:
    """The first host that has the client and reaches the hub, or else the controller."""
    cache = controllers_folder(preparation, group)
    folders = [*lacking, Folder(CONTROLLER, str(cache), lacking[0].process)]
    tried: dict[int, Downloader | FleetError] = {}
    for numbers in ([0], range(1, len(folders))):  # most often the first will do
        tried.update(preparation.pool.each(numbers, lambda number: _try(preparation, group, folders[number])))
        for result in tried.values():
            if isinstance(result, Downloader) and result.reaches_hub:
                if result.folder.party is CONTROLLER:
                    text = f"No host can download {group.label}, so the controller does, into {cache}."
                    preparation.emit(Event("note", "weights", text))
                return result
    advice = "With no way to the hub, copy the weights from a folder: `source: dir:PATH`."
    if by_hand:
        advice = f"To copy the weights that {by_hand[0]} has, set `source: host:{by_hand[0]}`."
    if isinstance(on_controller := tried[len(lacking)], FleetError):
        advice = f"{on_controller.fix}\n{advice}"
    first = tried[0]
    if isinstance(first, FleetError):
        first.fix = f"{first.fix}\n{advice}".strip()
        raise first
    # Its client may know a way that the probe does not. If not, the client's own error says most.
    return Downloader(group, first.folder, first.job, first.access, False, advice)


def _try(preparation: Preparation, group: Group, folder: Folder) -> Downloader:
    hub, process = str(group.hub), folder.process
    env = {name: value for name, value in process.env.items() if value and "$" not in value}
    link: Link | Controller
    if folder.party is CONTROLLER:  # the inventory's proxies and folders are those of the hosts
        link, env = Controller(), {name: env[name] for name in env if name in (TOKENS[hub], *ENDPOINTS[hub])}
        interpreters = [host_interpreter(link)]
    else:
        link, env = (
            preparation.pool.link(folder.host),
            {name: env[name] for name in env if _FOR_CLIENTS.fullmatch(name)},
        )
        interpreters = _interpreters(preparation, link, folder)
    stated = [name for name, value in process.env.items() if value]
    for interpreter in interpreters:
        job = Job(link, interpreter, Progress(preparation.emit, "weights", folder.host), env={**env, **_OFFLINE})
        with job.started() as inner:
            if found := inner.call(weights.client_login, hub=hub):
                logins = (weights.login(hub), link.call(weights.login, hub=hub), found)
                access = choose_access(hub, stated, *(Login(**login) for login in logins))
                return Downloader(group, folder, job, access, inner.call(weights.reaches, access.mirror or HUBS[hub]))
    raise _no_client(preparation, group, folder)


def _interpreters(preparation: Preparation, link: Link, folder: Folder) -> list[Interpreter]:
    """Where the hub's client may be."""
    process, options = folder.process, []
    if image := preparation.runtime(process).image:
        # It runs as the user who logged in, so that the files are theirs.
        owner = link.call(weights.make_folder, folder.path)
        mounts = [bind(folder.path), *(mount for mount in user_mounts(process) if mount.split(":")[1] != folder.path)]
        options = [*mounts, f"--user={owner}", "--env=HOME=/tmp", "--env=USER=fleet"]
    own = job_interpreter(preparation, process, image, options)
    return [own] if process.existing_container else [own, host_interpreter(link)]


def _no_client(preparation: Preparation, group: Group, folder: Folder) -> Failed:
    client = CLIENTS[str(group.hub)]
    if folder.party is CONTROLLER:
        fix = f"If the controller reaches the hub, run `pip install {client}` there, beside fleet."
    elif preparation.runtime(folder.process).image:
        fix = f"Add it to the image with `install: {{{client}: {{pip: {client}}}}}`."
    else:
        fix = (
            f"Run `{folder.process.python} -m pip install {client}` where the engine runs. If pip calls that Python "
            "externally managed, add `--user --break-system-packages`."
        )
    return Failed(f"{folder.host}: {client} is needed to download {group.source}, and is not installed", fix=fix)
