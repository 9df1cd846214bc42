"""The links to simulated hosts: fleet's own, and those on which the user's code runs in a sandbox."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from fleet.errors import Failed, Refused
from fleet.inventory import Ssh
from fleet.sim import server_control
from fleet.sim.simulation import make_folders
from fleet.ssh import Link, Pool
from fleet.ssh.once import Once

CONTROLLER = "the controller"  # no host can have this name


class SimulatedPool(Pool):
    """A `playbook.local.Sandbox`. fleet's own login is not sandboxed, as it must see and stop the engines."""

    def __init__(self, name: str) -> None:
        super().__init__({})
        self._folder = server_control.folder_of(name)
        self._sandboxed = Pool({})
        self._sandboxed.patience = self.patience
        self._tried: Once[bool] = Once()

    def add(self, host: str, ssh: Ssh) -> None:
        super().add(host, ssh)
        self._sandboxed.add(host, ssh.model_copy(update={"user": f"{ssh.user}+sandbox"}))
        self._sandboxed.add(CONTROLLER, ssh.model_copy(update={"user": "+sandbox"}))

    def sandboxed(self) -> Pool:
        """The same hosts, for the user's code. Refuses where this machine cannot confine it."""
        self._tried.get(self._try_sandbox)
        return self._sandboxed

    def controller(self) -> Link:
        return self.sandboxed().link(CONTROLLER)

    def downloads(self) -> Path:
        return self._folder / "fetched"

    def revive(self) -> None:
        super().revive()
        self._sandboxed.revive()

    def end_stuck_helpers(self) -> None:
        super().end_stuck_helpers()
        self._sandboxed.end_stuck_helpers()

    def close(self) -> None:
        try:
            self._sandboxed.close()
        finally:
            super().close()

    def _try_sandbox(self) -> bool:
        root = self._folder / "controller"
        try:
            make_folders(root)
        except OSError as error:
            raise Failed(f"cannot make {root}", evidence=str(error)) from None
        script = Path(__file__).with_name("sandbox.py")
        argv = [sys.executable, "-I", "-S", str(script), str(root), "host", "/bin/sh", "-c", ":"]
        done = subprocess.run(
            argv, env={"PATH": os.defpath}, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise Refused(
                "--sim cannot confine your commands on this machine, so it does not run them",
                evidence=done.stderr.strip(),
                fix="That needs Linux 5.12 or later and user namespaces, which containers and Ubuntu 24.04 restrict.\n"
                "Use a virtual machine. `up`, `status`, `logs`, `ask` and `down` work here as they are.",
            )
        return True
