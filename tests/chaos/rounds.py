"""One round: start a command, strike at a random point, heal, and hold fleet to its promises."""

import contextlib
import signal
import time
import traceback
from dataclasses import dataclass, replace
from pathlib import Path

from fleet.errors import Refused
from tests.chaos.command import Command
from tests.chaos.following import follow_logs
from tests.chaos.schedule import PHASES
from tests.chaos.services import Service
from tests.chaos.turn import NOTICE_SECONDS, Turn
from tests.chaos.world import NAME
from tests.lab import wait_for
from tests.load import Load

ROLLING = ("roll", "resize", "bad", "rollback")
MENDING_SECONDS = 240  # the watcher waits 30 s before a second restart, and 120 s before a third


@dataclass(frozen=True)
class Scene:
    """What has been set up for the command that is struck."""

    words: tuple
    next_commands: tuple[str, ...] = ("up",)
    exits: tuple[int, ...] = (0,)  # of the undisturbed command
    earlier: Service | None = None  # the revision that a later `rollback` goes to, and its number
    number: int | None = None

    @property
    def endless(self):
        return self.words[0] == "watch" and "--once" not in self.words


def launch_and_number(turn):
    turn.launch()
    return turn.service, turn.world.stored_revision(turn.world.hosts[0], turn.service.user)[0]


def first_up(turn):
    return Scene(("up", turn.good_inventory))


def down(turn):
    turn.launch()
    return Scene(("down", "-i", NAME))


def change(turn):
    turn.launch()
    turn.want(revision=1)
    return Scene(("up", turn.good_inventory))


def roll(turn, **changes):
    earlier, number = launch_and_number(turn)
    turn.want(**changes or {"revision": 1})
    return Scene(("up", turn.good_inventory), ("up", "up", "earlier up", "rollback"), earlier=earlier, number=number)


def resize(turn):
    before, after = turn.random.sample([2, 4], 2)
    turn.note(f"{before} to {after}")
    turn.want(instances=before)
    return roll(turn, instances=after)


def bad_change(turn):
    _, number = launch_and_number(turn)
    bad = (
        replace(turn.service, revision=1, broken=True).inventory(turn.world).rename(turn.world.lab.folder / "bad.yaml")
    )
    turn.want()
    return Scene(("up", bad), ("up", "rollback"), (1,), turn.service, number)


def rollback(turn):
    earlier, number = launch_and_number(turn)
    turn.want(revision=1)
    turn.launch()
    return Scene(("rollback", "-i", NAME), ("up", "rollback", "rollback"), earlier=earlier, number=number)


def watch(turn):
    turn.launch()
    running = [(host, process) for host in turn.world.hosts for process in turn.world.ours(host)]
    host, victim = turn.random.choice(running)
    turn.note(f"mending {victim.command.split()[3].rpartition('/')[2]} on {host.name}")
    host.kill(victim.pid)
    wait_for(lambda: not host.alive(victim.pid))
    once = ["--once"] if turn.random.random() < 0.8 else []
    return Scene(("watch", "-i", NAME, *once), ("up", "watch", "watch"))


SCENES = {
    "up": first_up,
    "change": change,
    "down": down,
    "launch": first_up,
    "roll": roll,
    "resize": resize,
    "bad": bad_change,
    "rollback": rollback,
    "watch": watch,
    "stop": down,
}


def play(turn):
    result, fault = turn.result, turn.fault
    scene = SCENES[result.phase](turn)
    result.then = turn.random.choice(scene.next_commands) if turn.random.random() < 0.8 else "down"
    before = start(turn, scene)
    must_serve = result.phase in ROLLING and fault.spares_service
    with contextlib.ExitStack() as clients:
        load = clients.enter_context(Load(turn.world.endpoint, clients=2, pause=0.3)) if must_serve else None
        strike(turn, scene)
        result.packets = 0 if must_serve else packets_sent() - before
        if load:
            load.more(4)
        if result.then in ("earlier up", "rollback"):
            turn.service = scene.earlier
            turn.want()
        with turn.connected() as deployment:
            converge(turn, scene, deployment)
            clients.close()
            if load:
                result.requests = len(load.outcomes)
                assert not load.failures, f"{load.report()}\n{turn.command.output}"
            if result.then != "down":
                check_converged(turn, deployment)
            turn.patiently(deployment.down)
    turn.check_down()
    slowest = max(result.noticed or 0, result.unknown or 0)
    assert slowest <= NOTICE_SECONDS, f"a silent host went unreported for {slowest:.1f} s"


def packets_sent():
    line = next(line for line in Path("/proc/thread-self/net/dev").read_text().splitlines() if "eth0:" in line)
    return int(line.split(":")[1].split()[9])


def start(turn, scene):
    """Starts the command, and returns at a random point of it, with the count of packets before it."""
    point, pause = turn.random.random(), turn.random.choice([0, 0.05, 0.3]) * turn.random.random()
    turn.note(f"at {point:.0%}")
    before = packets_sent()
    goal, deadline = before + 1 + point * PHASES[turn.result.phase].packets, time.monotonic() + 60
    turn.command = command = Command(turn.world.lab, *scene.words)
    # Stray packets of the last command must not time a strike at a process that has not become fleet yet.
    while command.running and (packets_sent() < goal or not command.is_connecting) and time.monotonic() < deadline:
        time.sleep(0.02)
    time.sleep(pause)
    return before


def strike(turn, scene):
    """Strikes, lets the command end, and heals."""
    result, fault, command = turn.result, turn.fault, turn.command
    running, struck = command.running, time.monotonic()
    heal = fault.strike(turn)
    result.landed = running and not turn.missed
    outlives_it = scene.endless and result.fault not in ("ctrl-c", "kill-controller")
    if outlives_it:
        time.sleep(NOTICE_SECONDS if fault.silences else 2)
    else:
        result.exit = command.wait()
        if fault.silences and result.exit == 4:
            result.noticed = time.monotonic() - struck
        check_exit(turn, scene)
        if fault.silences and result.phase not in ("up", "launch") and turn.random.random() < 0.3:
            result.unknown = time_to_unknown(turn)
    if heal:
        heal()
    if turn.rebooted:
        turn.world.settle_bystanders(watchers=int(outlives_it))
    if outlives_it:
        wait_until_mended(turn, lambda: command.running or fail(f"the watcher ended:\n{command.output}"))
        command.send(signal.SIGINT)
        result.exit = command.wait()
        assert result.exit in (0, 130) and "Traceback" not in command.output, command.output


def fail(message):
    raise AssertionError(message)


def check_exit(turn, scene):
    result, output = turn.result, turn.command.output
    allowed = (*scene.exits, *turn.fault.exits)
    assert "Traceback" not in output and result.exit in allowed, f"exit {result.exit}:\n{output}"
    assert result.exit != 4 or turn.host.name in output.partition("✗")[2], f"exit 4 names no host:\n{output}"
    assert result.exit != 3 or not turn.rival_refused, "each of two commands was refused for the other"
    if scene.words[0] == "down" and result.exit in (0, 4) and result.fault != "second-up":
        answering = [host for host in turn.world.hosts if result.exit == 0 or host is not turn.host]
        left = [process for host in answering for process in turn.world.ours(host)]
        assert not left, f"down exited with {result.exit} and left {left}:\n{output}"


def time_to_unknown(turn):
    began = time.monotonic()
    with turn.connected() as deployment:
        states = {process.state for process in deployment.status().processes if process.host == turn.host.name}
    assert states == {"unknown"}, f"status calls a silent host's processes {states}"
    return time.monotonic() - began


def converge(turn, scene, deployment):
    """Runs the next command. A person gives it once, and cron until all is well."""
    then = turn.result.then
    if then in ("up", "earlier up"):
        turn.patiently(deployment.up)
    elif then == "rollback":
        turn.patiently(deployment.rollback, scene.number)
    elif then == "watch":
        wait_until_mended(turn, lambda: watch_once(deployment))


def watch_once(deployment):
    try:
        return deployment.watch(once=True)
    except Refused as skipped:  # a dead connection still holds a lock
        return skipped


def wait_until_mended(turn, each_time):
    deadline = time.monotonic() + MENDING_SECONDS
    while True:
        said = each_time()
        try:
            return turn.service.check_serving(turn.world)
        except (AssertionError, OSError) as error:
            assert time.monotonic() < deadline, f"not mended: {error}\n{said}\n{turn.command.output}"
        time.sleep(5)


def check_converged(turn, deployment):
    if turn.result.then == "watch" and turn.result.fault == "corrupt-state":  # a watcher writes no record, and up does
        assert turn.patiently(deployment.up).changed == 0, "the watcher left something for up to start"
    turn.service.check_up(turn.world, deployment)
    turn.world.check_bystanders()
    assert turn.patiently(deployment.up).changed == 0, "another up changed something"


def run(world, result):
    """A failure is in the result."""
    began, turn = time.monotonic(), Turn(world, result)
    try:
        (follow_logs if result.phase == "logs" else play)(turn)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        result.error = f"in {' > '.join(frame.name for frame in frames[1:5])}: {type(error).__name__}: {error}"
        if turn.command and turn.command.output not in result.error:
            result.error += f"\nThe struck command said:\n{turn.command.output[-3000:]}"
    finally:
        if turn.command:
            turn.command.send(signal.SIGKILL)
    result.seconds = round(time.monotonic() - began, 1)
    return result
