"""Keeps what a process writes to its working directory, so that it outlives the container.

    /var/tmp/fleet-UID/.work/NAME/INSTANCE/    mounted in the container

A mount on the image's own working directory would hide what is there. So the process starts in the kept folder
instead, where each of the image's entries has a link.
"""

from __future__ import annotations

import os

from fleet.remote import store
from fleet.remote.lifecycle.attempt import Attempt

INSIDE = "/var/lib/fleet/work"
# It does nothing in a container of an older fleet, or where the user has mounted the working directory.
ENTER = (
    f'if [ -w {INSIDE} ] && [ "$(stat -c %d . 2>&-)" = "$(stat -c %d / 2>&-)" ]; then {{ '
    f"find {INSIDE} -maxdepth 1 -xtype l -delete; "
    f'find "$PWD" -mindepth 1 -maxdepth 1 -exec ln -s -t {INSIDE} {{}} +; '
    f"cd {INSIDE}; }} 2>/dev/null; fi; "
)


def mount(attempt: Attempt) -> list[str]:
    """The options of `docker run`. An instance's ranks on one host share the folder, as they do without an image."""
    if attempt.spec["settings"].get("workdir"):
        return []
    folder = store.user_dir(".work", attempt.deployment, attempt.id.rpartition(".")[0])
    os.chmod(folder, 0o777)  # the image may run as any user. On the host, the folders above keep it private
    return [f"--volume={folder}:{INSIDE}"]
