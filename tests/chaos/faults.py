"""The faults. Each strikes a round in mid-command, and returns what heals it, if anything does."""

import contextlib
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import fleet
from fleet.errors import Refused
from tests.chaos.world import NAME
from tests.lab import wait_for

RECORDS = (".json", ".tuning", ".originals", ".copy", ".claim")
DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "garbled": lambda data: b"\xff\xfe" + data[::-1],
    "a list": lambda data: b"[1, 2]",
    "bare": lambda data: b'{"format": 1}',
}


@dataclass(frozen=True)
class Fault:
    strike: Callable
    exits: tuple[int, ...]  # besides 0: the command may be done with whatever is struck
    title: str
    share: int = 4  # of the rounds. The slow faults get less
    silences: bool = False  # the host stops answering, and nothing says so
    spares_service: bool = False  # it strikes only the controller or its connection
    needs_gateway: bool = False


def ctrl_c(turn):
    turn.command.send(signal.SIGINT)


def kill_controller(turn):
    turn.command.send(signal.SIGKILL)


def cut_link(turn):
    turn.host.cut()
    return turn.host.mend


def freeze_host(turn):
    turn.host.freeze()
    return turn.host.thaw


def kill_ssh(turn):
    turn.note(f"{turn.host.kill_ssh()} sshd processes")


def full_disk(turn):
    leave = turn.random.choice([0, 0, 4096, 20000])
    turn.note(f"{leave} bytes left")
    turn.host.fill_disk(leave)
    return turn.host.free_disk


def reboot(turn):
    turn.world.check_bystanders()
    turn.host.reboot()
    turn.rebooted = True


def _supervisors(turn, role=""):
    return [process for process in turn.host.processes(f"/{NAME}/{role}") if "/supervisor " in process.command]


def _choose(turn, find):
    """One of what `find` gives, as soon as there is any."""
    wait_for(lambda: find() or not turn.command.running, "something to strike", 120, pause=0.06)
    if found := find():
        return turn.random.choice(found)
    turn.missed = True
    return None


def kill_engine(turn):
    if engine := _choose(turn, lambda: turn.world.servers(turn.host)):
        turn.note(engine.command.split()[3])
        turn.host.kill(engine.pid)


def kill_supervisor(turn):
    if supervisor := _choose(turn, lambda: _supervisors(turn)):
        turn.note(supervisor.command.split("/")[-2])
        turn.host.kill(supervisor.pid)


def kill_gateway(turn):
    if gateway := _choose(turn, turn.world.gateways):
        turn.host.kill(gateway.pid)


def freeze_gateway(turn):
    """Half of the time it stays frozen, for the next command to deal with."""
    if not (gateway := _choose(turn, turn.world.gateways)):
        return None
    turn.host.kill(gateway.pid, sig=signal.SIGSTOP)
    if turn.random.random() < 0.5:
        turn.note("for good")
        return None
    return lambda: turn.host.kill(gateway.pid, sig=signal.SIGCONT)


def kill_gateway_supervisor(turn):
    if supervisor := _choose(turn, lambda: _supervisors(turn, "gateway.")):
        turn.host.kill(supervisor.pid)


def recycle_pid(turn):
    """Engines and supervisors die unseen, and strangers are born under their numbers."""
    host = turn.host
    if not _choose(turn, lambda: turn.world.servers(host)):
        return
    pids = [process.pid for process in (*_supervisors(turn), *turn.world.ours(host))]
    host.kill(*pids)
    wait_for(lambda: not any(host.path(f"/proc/{pid}").exists() for pid in pids), "the dead to be reaped")
    # A number stays taken while an orphan has it as its session or group.
    strangers = [pid for pid in pids if host.spawn_as(pid)]
    turn.note(f"{len(strangers)} of {len(pids)} pids")
    turn.missed = not strangers
    for pid in strangers:
        wait_for(lambda pid=pid: pid in [process.pid for process in host.processes("sleep infinity")])
        turn.add_bystander(pid, "sleep infinity")
    return


def corrupt_state(turn):
    def files():
        on_controller = [path for path in sorted(Path(os.environ["FLEET_HOME"]).rglob("*")) if path.is_file()]
        found = on_controller + turn.world.state_files(turn.host)
        return [path for path in found if path.suffix in RECORDS or path.name in ("lock", "launch.sh", "procs.py")]

    if not _choose(turn, files):
        return
    # By name first, so that the many files of old attempts do not crowd out the rest.
    found = files()
    name = turn.random.choice(sorted({path.name for path in found}))
    how = turn.random.choice(sorted(DAMAGE))
    turn.note(f"{name} {how}")
    for path in found:
        if path.name == name:
            with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
                data = DAMAGE[how](file.read())
                file.seek(0)
                file.write(data)
                file.truncate()


def second_up(turn):
    """A person's `up` of the last good inventory."""
    try:
        with fleet.load(turn.good_inventory) as deployment:
            deployment.up()
    except Refused as refusal:
        assert "locked" in refusal.message, refusal
        turn.rival_refused = True
    turn.note("the second was refused" if turn.rival_refused else "the second went through")


FAULTS = {
    "ctrl-c": Fault(ctrl_c, (130, -signal.SIGINT), "Ctrl-C", 6, spares_service=True),
    "kill-controller": Fault(kill_controller, (-signal.SIGKILL,), "SIGKILL of the command", 8, spares_service=True),
    "cut-link": Fault(cut_link, (4,), "a cut link", 2, silences=True),
    "kill-ssh": Fault(kill_ssh, (4,), "a killed SSH connection", spares_service=True),
    "freeze-host": Fault(freeze_host, (4,), "a frozen host", 2, silences=True),
    "kill-engine": Fault(kill_engine, (1,), "a killed engine or proxy"),
    "kill-supervisor": Fault(kill_supervisor, (1,), "a killed supervisor"),
    "full-disk": Fault(full_disk, (1, 3), "a full disk"),
    "recycle-pid": Fault(recycle_pid, (1,), "pids reused by other programs", 3),
    "corrupt-state": Fault(corrupt_state, (1, 2, 3), "a record or script emptied, cut short or garbled"),
    "second-up": Fault(second_up, (3,), "a person's `up` at the same time", spares_service=True),
    "reboot": Fault(reboot, (4,), "a reboot", 2),
    "kill-gateway": Fault(kill_gateway, (1,), "a killed gateway", needs_gateway=True),
    "freeze-gateway": Fault(freeze_gateway, (1,), "a frozen gateway", 3, needs_gateway=True),
    "kill-gateway-supervisor": Fault(
        kill_gateway_supervisor, (1,), "the gateway's supervisor killed", 3, needs_gateway=True
    ),
}
