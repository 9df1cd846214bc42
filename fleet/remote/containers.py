"""Builds the commands that start containers and run scripts. No I/O, so the controller uses it too.

They need nothing that Docker 18.09 lacks: no `--pull`, and no `--init`.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence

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


def run_command(
    docker: Sequence[str], image: str, options: Sequence[str], argv: Sequence[str], terminal: bool = False
) -> list[str]:
    """The host command that runs `argv` in a new container. It fails with "No such image", and never pulls."""
    find = _line(*docker, "image", "inspect", "--format={{.Id}}", "--", image)
    run = _line(*docker, "run", *options, "--entrypoint=")
    # A command in the background would lose the terminal, and an interactive bash needs no init.
    init = [] if terminal else ["bash", "-c", _INIT, INIT_NAME]
    return ["sh", "-c", f'id=$({find} </dev/null) && exec {run} "$id" "$@"', "sh", *init, *argv]


def is_run_command(argv: Sequence[str]) -> bool:
    return list(argv[:2]) == ["sh", "-c"] and argv[2].startswith("id=$(")


def _line(*words: str) -> str:
    return " ".join(map(shlex.quote, words))
