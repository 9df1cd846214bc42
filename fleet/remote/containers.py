"""Builds the command that runs something on the host, in a new container, or in a running one.

It does no I/O, so the controller uses it too. The commands need nothing that Docker 18.09 lacks: no `--pull`, and no
`--init`.
"""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

INIT_NAME = "fleet-init"
# The container's first process, in bash because an image need not have Python. Bash reaps orphans while it waits.
# Without `set -m`, the command would ignore INT and QUIT. A signal interrupts `wait`, so it waits again.
_INIT = f"""\
for signal in TERM INT HUP QUIT; do trap "interrupted=1; kill -$signal \\$!" $signal; done
set -m; "$@" <&0 & set +m
exec 2>/dev/null
printf {INIT_NAME} >/proc/self/comm
while interrupted=; wait $!; status=$?; [ -n "$interrupted" ]; do :; done
exit $status"""

# A script holds the user's `env` and `files`. On a command line, every account could read them in `ps`, and they
# could not exceed 128 kB. So this command reads it from standard input, and leaves what follows for the script.
RUN_SCRIPT = (
    "bash",
    "-c",
    'read -r fleet_size && IFS= LC_ALL=C read -r -N "$fleet_size" fleet_script || exit; eval "$fleet_script"',
)


def script_input(script: str) -> bytes:
    """What RUN_SCRIPT reads: a size in bytes, and the script."""
    data = script.replace("\0", "").encode()  # bash would skip a NUL without counting it, and wait for more
    return b"%d\n%b" % (len(data), data)


class Location:
    """Where a command runs: in the running `container`, or else in a new one from `image`, or else on the host."""

    def __init__(
        self,
        docker: Sequence[str] = ("docker",),
        container: str | None = None,
        image: str | None = None,
        options: Sequence[str] = (),  # for `docker run`
    ) -> None:
        self.docker = docker
        self.container = container
        self.image = image
        self.options = options

    @property
    def program(self) -> list[str]:
        """What runs a script there, for messages."""
        if self.container:
            return ["docker", "exec"]
        return ["docker", "run"] if self.image else ["bash"]


def command(
    location: Location,
    argv: Sequence[str] = RUN_SCRIPT,
    env: Mapping[str, str] | None = None,
    stdin: bool = True,
    terminal: bool = False,
) -> list[str]:
    """The host's command that runs `argv` there. `env` goes on the command line, so it must hold no secret."""
    variables = [f"{name}={value}" for name, value in (env or {}).items()]
    options = [f"--env={variable}" for variable in variables]
    if stdin:
        options.append("--interactive")
    if terminal:
        options.append("--tty")
    if location.container:
        return [*location.docker, "exec", *options, location.container, *argv]
    if location.image:
        # A command in the background would lose the terminal, and an interactive bash needs no init.
        init = [] if terminal else ["bash", "-c", _INIT, INIT_NAME]
        return [*_docker_run(location.docker, location.image, [*location.options, *options]), *init, *argv]
    return ["env", *variables, *argv] if variables else list(argv)


def _docker_run(docker: Sequence[str], image: str, options: Sequence[str]) -> list[str]:
    """It runs the image by its id, so it fails with "No such image" and never pulls."""
    find = _line(*docker, "image", "inspect", "--format={{.Id}}", "--", image)
    run = _line(*docker, "run", *options, "--entrypoint=")
    return ["sh", "-c", f'id=$({find} </dev/null) && exec {run} "$id" "$@"', "sh"]


def _line(*words: str) -> str:
    return " ".join(map(shlex.quote, words))
