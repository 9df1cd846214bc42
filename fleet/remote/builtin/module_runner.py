"""The separate program that runs Ansible's modules on a host. It imports nothing of fleet, and fleet never imports it.

It loads the library that all modules share once, since that takes most of a module's time. Then it forks for each
request, and the module runs in the child as it would by itself: with its arguments on standard input.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import sys
import tempfile
from typing import IO, Any, Dict, Sequence, Tuple

FOLDER = sys.path[0]  # in which this file is, with the modules


def main() -> None:
    oldest = tuple(map(int, sys.argv[1:]))
    if sys.version_info < oldest:
        sys.exit(f"it is Python {sys.version.split()[0]}, and they need {oldest[0]}.{oldest[1]} or later")
    sys.dont_write_bytecode = False
    importlib.import_module("ansible.module_utils.basic")
    gc.freeze()  # or each child would copy all memory as it exits
    os.write(1, b"ready\n")
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "w")  # noqa: SIM115
    for line in requests:
        request = json.loads(line)
        with contextlib.ExitStack() as stack:
            outputs = [stack.enter_context(tempfile.TemporaryFile(dir=FOLDER)) for _ in range(2)]
            arguments = os.pipe()
            child = os.fork()
            if not child:
                _take_over(arguments, outputs, [requests, replies])
                break
            print(json.dumps(_wait(child, arguments, request["arguments"], outputs)), file=replies, flush=True)
    else:
        return
    os.environ.update(request["env"])
    del sys.argv[1:]
    known = {"_module_fqn": request["package"], "_modlib_path": FOLDER}  # for a module that starts itself again
    runpy.run_module(request["package"], known, "__main__", alter_sys=True)


def _take_over(arguments: Tuple[int, int], outputs: Sequence[IO[bytes]], channel: Sequence[IO[Any]]) -> None:
    """The child has a session of its own, so that a service that it starts outlives the run."""
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for standard, descriptor in enumerate([arguments[0], *(file.fileno() for file in outputs)]):
        os.dup2(descriptor, standard)
    for descriptor in arguments:
        os.close(descriptor)
    for file in channel:
        file.close()


def _wait(child: int, arguments: Tuple[int, int], text: str, outputs: Sequence[IO[bytes]]) -> Dict[str, object]:
    def end_it(*_: object) -> None:
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGTERM)
        os._exit(1)

    signal.signal(signal.SIGTERM, end_it)
    os.close(arguments[0])
    with contextlib.suppress(BrokenPipeError), open(arguments[1], "wb") as pipe:
        pipe.write(text.encode())
    status = os.waitpid(child, 0)[1]
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    texts = []
    for file in outputs:
        file.seek(0)
        texts.append(file.read().decode(errors="replace"))
    rc = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
    return {"rc": rc, "stdout": texts[0], "stderr": texts[1]}


if __name__ == "__main__":
    main()
