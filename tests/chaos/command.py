"""The `fleet` command, forked from a process that has imported it. Importing would take a fifth of the suite's time."""

import faulthandler
import multiprocessing
import os
import pkgutil
import signal
import sys
from pathlib import Path

import fleet.cli
from tests.lab.lab import join_network

# fleet imports most of itself only when it is needed.
MODULES = [
    module.name
    for module in pkgutil.walk_packages(fleet.__path__, "fleet.")
    if not module.name.startswith(("fleet.remote", "fleet.sim")) and not module.name.endswith("__main__")
]
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, *MODULES])


def _become_fleet(words, network, environment, out, err):
    with open(network) as file:
        join_network(file.fileno())
    os.environ.clear()
    os.environ.update(environment)
    for number, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.register(signal.SIGUSR1, 2)
    sys.argv = ["fleet", *words]
    fleet.cli.main()


class Command:
    def __init__(self, lab, *words):
        self.out, self._err = lab.folder / "command.out", lab.folder / "command.err"
        for path in (self.out, self._err):
            path.write_bytes(b"")
        arguments = (list(map(str, words)), lab.network, dict(os.environ), self.out, self._err)
        self._process = _forks.Process(target=_become_fleet, args=arguments, daemon=True)
        self._process.start()

    @property
    def running(self):
        return self._process.exitcode is None

    @property
    def is_connecting(self):
        """Its first threads are those of its connections."""
        try:
            return "Threads:\t1\n" not in Path(f"/proc/{self._process.pid}/status").read_text()
        except OSError:
            return False

    @property
    def output(self):
        return "".join(path.read_text(encoding="utf-8", errors="replace") for path in (self.out, self._err))

    def send(self, sig):
        if self.running:
            os.kill(self._process.pid, sig)

    def wait(self, timeout=180):
        self._process.join(timeout)
        if self.running:
            self.send(signal.SIGUSR1)  # its stacks show where it waits
            self._process.join(2)
        assert not self.running, f"the command still runs after {timeout} s:\n{self.output}"
        return self._process.exitcode
