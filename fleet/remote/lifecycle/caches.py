"""Keeps an engine's compile caches on the host, so that they outlive its container.

    /var/tmp/fleet-UID/.caches/NAME/INSTANCE/    mounted in the container
      PROCESS/KEY/VARIABLE/

No two processes write to one folder, so colleagues and ranks cannot spoil each other's.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import json
import os
import shutil
import time

from fleet.remote import store
from fleet.remote.lifecycle.attempt import Attempt, attempts_of

INSIDE = "/var/cache/fleet"
MAX_MEGABYTES = 10240  # for one process, which gathers a cache for each set of flags
UNUSED_SECONDS = 30 * 24 * 3600


def prepare(attempt: Attempt) -> tuple[list[str], str]:
    """The options of `docker run`, and the bash that goes before the launch script, on its first line."""
    variables = attempt.spec["place"].get("caches")
    # Triton loads libraries from its cache, which a file system that is mounted noexec forbids.
    if not variables or os.statvfs(attempt.folder).f_flag & os.ST_NOEXEC:
        return [], ""
    own = store.user_dir(".caches", attempt.deployment, attempt.id.rpartition(".")[0], attempt.id)
    # The image may run as any user. On the host, the folders above keep these private.
    os.chmod(os.path.dirname(own), 0o755)
    os.chmod(own, 0o777)
    os.utime(own)
    _drop_unused()
    return [f"--volume={os.path.dirname(own)}:{INSIDE}"], _preamble(attempt, variables)


def _drop_unused() -> None:
    """Those of deployments that are long gone. What belongs to another user of a container has to stay."""
    for folder in glob.glob(glob.escape(store.user_dir(".caches")) + "/*/*/*"):
        *_, name, _, process = folder.split("/")
        with contextlib.suppress(OSError):
            is_old = time.time() - os.path.getmtime(folder) > UNUSED_SECONDS
            if is_old and not any(Attempt(each).running for each in attempts_of(name, process)):
                shutil.rmtree(folder, ignore_errors=True)


def _preamble(attempt: Attempt, variables: list[str]) -> str:
    """Old caches are removed from inside, since they belong to the container's user."""
    top, key, previous = f"{INSIDE}/{attempt.id}", _key(attempt), attempt.previous
    # A start that was cut short may have left half a file, on which every later start would fail.
    sound = previous is None or previous.marked("ready")
    spare = f"! -name {key}" if sound else ""
    defaults = " ".join(f'{name}="${{{name}:-{top}/{key}/{name}}}"' for name in variables)
    clear = f"find {top} -mindepth 1 -maxdepth 1 {spare} -exec rm -rf {{}} +"
    is_large = f'[ "$(du -sm {top} | cut -f1)" -gt {MAX_MEGABYTES} ]'
    return (
        f"{{ {clear}; ! {is_large} || rm -rf {top}/{key}; mkdir -p {top}/{key} && export {defaults}; }} 2>/dev/null; "
    )


def _key(attempt: Attempt) -> str:
    """vLLM keys its cache by its own flags. It misses an edit to a fork, another CANN, and vllm-ascend's variables."""
    settings = attempt.spec["settings"]
    shaping = [attempt.spec["hardware"], settings["identity"], settings["env"], settings["container"]]
    return hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()[:16]
