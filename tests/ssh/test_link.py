"""The helper, through real sshd."""

import gc
import os
import signal
import threading

import pytest

from fleet.errors import Failed, Unreachable
from fleet.remote.channel import frames
from fleet.ssh import Pool, RemoteError
from fleet.ssh.bootstrap import NESTED_ARGUMENTS, send_all
from tests.lab import wait_for
from tests.ssh import sample
from tests.ssh.support import STUBBORN, Terminal, sshd_log, target

AWKWARD = "a b 'c' \"d\" $(e) !f\n你好"


@pytest.fixture(scope="module")
def host(module_lab):
    return module_lab.add(sshd="AllowTcpForwarding no")


@pytest.fixture
def pool(host):
    with Pool({"h": target(host)}) as pool:
        yield pool


@pytest.fixture
def link(pool):
    return pool.link("h")


def test_values_and_errors_come_back(link):
    values = {"function": AWKWARD, "blob": os.urandom(3_000_000), "nested": [{"empty": b""}, None, 1.5]}
    assert link.call(sample.echo, **values) == values
    with pytest.raises(RemoteError, match=r"^h: .*/nowhere") as caught:
        link.call(sample.read, path="/nowhere")
    assert (caught.value.type, caught.value.errno) == ("FileNotFoundError", 2)
    assert link.call(sample.read, "/proc/sys/kernel/ostype") == b"Linux\n"  # an argument needs no name
    with pytest.raises(RemoteError, match="a set cannot be sent"):
        link.call(sample.unsendable)
    stream = link.stream(sample.fail_midway)
    assert next(stream) == 1
    with pytest.raises(RemoteError, match="KeyError"):
        next(stream)


def test_requests_run_side_by_side_on_one_connection(host):
    before = sshd_log(host).count("Accepted")
    with Pool({"h": target(host)}) as pool:
        places = pool.all(map(str, range(20)), lambda _: pool.link("h").call(sample.meet))
    assert sorted(places.values()) == list(range(20))
    assert sshd_log(host).count("Accepted") == before + 1


def test_nothing_else_can_use_the_channel(link):
    assert link.call(sample.chatter) == 0
    assert link.run(["bash", "-c", "ls /proc/$$/fd; true"]).stdout.split() == ["0", "1", "2"]


def test_run(link):
    script = 'printf "%s|%s|%s|%s|" "$0" "$A" "${HOME-unset}" "$PWD"; cat; echo oops >&2; exit 3'
    done = link.run(["sh", "-c", script, AWKWARD], env={"A": AWKWARD, "HOME": None}, cwd="/tmp", stdin=b"in")
    assert done == (3, f"{AWKWARD}|{AWKWARD}|unset|/tmp|in", "oops\n")
    text = "汉" * 1_000_000
    assert link.run(["cat"], stdin=text.encode()).stdout == text
    assert link.run(["true"], stdin=text.encode()).rc == 0
    assert link.run(["nope"]) == (127, "", "nope: command not found\n")
    assert link.run(["true"], cwd="/nowhere") == (126, "", "/nowhere: No such file or directory\n")
    assert link.run(["sh", "-c", "kill -9 $$"]).rc == 137
    assert link.run(["sh", "-c", "exec >&- 2>&-; sleep 0.3; exit 4"]).rc == 4


def test_what_a_command_leaves_in_the_background_neither_holds_it_up_nor_dies(link, host):
    pid = int(link.run(["sh", "-c", "sleep 9872 & echo $!"]).stdout)
    assert host.alive(pid)
    host.kill(pid)


def test_lines_are_whole_and_in_order(link):
    items = list(link.lines(["sh", "-c", "seq 500000; printf end >&2; exit 2"]))
    chunks = [item["out"] for item in items if "out" in item]
    assert all(chunk.endswith(b"\n") for chunk in chunks)
    assert b"".join(chunks).split() == [b"%d" % number for number in range(1, 500001)]
    assert items[-2:] == [{"err": b"end"}, {"rc": 2}]


def test_a_timeout_kills_the_whole_group(link, host):
    done = link.run(STUBBORN, timeout=0.5)
    assert (done.rc, done.stderr) == (124, "bash: timed out after 0.5 s\n")
    wait_for(lambda: not host.processes("sleep 9871"), "the group to go")


def test_a_stream_waits_for_its_reader_and_holds_up_nothing_else(link):
    limit = frames.CREDIT_BYTES // 100_000 + 1
    stream = link.stream(sample.flood)
    wait_for(lambda: link.call(sample.state)["made"] >= limit, "the credit to run out")
    assert link.run(["sleep", "0.2"]).rc == 0
    assert link.call(sample.state) == {"made": limit, "closed": 0}
    assert sum(len(next(stream)) for _ in range(3 * limit)) == 300_000 * limit
    del stream
    wait_for(lambda: link.call(sample.state)["closed"], "a dropped stream to be cancelled")


def test_the_collector_may_close_a_stream_in_the_middle_of_a_send(link, host, monkeypatch):
    def items():
        with link.lines(["sh", "-c", "echo started; exec sleep 9875"]) as stream:
            yield from stream

    def collect_and_send(channel, data):
        gc.collect()
        send_all(channel, data)

    cycle = [items()]
    cycle.append(cycle)
    next(cycle[0])
    monkeypatch.setattr("fleet.ssh.link.send_all", collect_and_send)
    del cycle
    caller = threading.Thread(target=link.run, args=(["true"],), daemon=True)
    caller.start()
    caller.join(10)
    assert not caller.is_alive()
    wait_for(lambda: not host.processes("sleep 9875"), "the command to go")


def test_closing_a_stream_from_another_thread_ends_it_and_its_command(link, host):
    stream = link.lines(["sh", "-c", "echo started; exec sleep 9873"])
    assert next(stream) == {"out": b"started\n"}
    threading.Timer(0.05, stream.close).start()
    assert list(stream) == []
    wait_for(lambda: not host.processes("sleep 9873"), "the command to go")


@pytest.mark.parametrize("ending", ["close", "killed sshd", "TERM"])
def test_the_helper_leaves_nothing_behind(pool, link, host, ending):
    host.run("rm -f /tmp/cleaned /tmp/finally")
    link.call(sample.lock, path="/tmp/lock")
    link.call(sample.touch_at_exit, path="/tmp/cleaned")
    streams = [link.lines(["sh", "-c", "echo; exec sleep 9874"]), link.stream(sample.idle, path="/tmp/finally")]
    assert all(map(next, streams))
    if ending == "close":
        pool.close()
        assert host.run("flock -n /tmp/lock true", check=False).returncode == 0
    elif ending == "TERM":
        host.kill(link.call(sample.about)["pid"], sig=signal.SIGTERM)
    else:
        host.kill_ssh()
    wait_for(lambda: not host.workload(), "the host to be empty")
    assert host.path("/tmp/cleaned").exists() and host.path("/tmp/finally").exists()
    with pytest.raises(Unreachable, match="unknown"):
        pool.link("h").run(["true"])


def test_a_lost_link_stays_lost_until_asked(pool, link, host):
    with pytest.raises(Unreachable, match=r"^h: .*state is unknown"):
        link.run(["sh", "-c", "kill -9 $PPID"])
    assert pool.link("h") is link and not link.alive
    again = pool.reconnect("h")
    assert again.run(["true"]).rc == 0
    pool.revive()
    assert pool.link("h") is again
    host.kill_ssh()
    wait_for(lambda: not again.alive, "the loss to be noticed")
    pool.revive()
    assert pool.link("h").run(["true"]).rc == 0


def test_a_nested_helper_runs_where_its_command_leads_and_ends_alone(link, host):
    argv = ["bash", "-c", 'read -r folder; echo noise; cd "$folder"; exec python3 "$@"', "bash", *NESTED_ARGUMENTS]
    with link.nested(argv, b"/etc\n") as nested:
        assert nested.run(["pwd"]).stdout == "/etc\n"
        host.kill(nested.call(sample.about)["pid"])
        with pytest.raises(Unreachable):
            nested.run(["true"])
    with link.nested(argv, b"/tmp\n") as nested:
        job = nested.lines(["sh", "-c", "echo; exec sleep 9876"])
        assert next(job)
    assert not host.processes("sleep 9876")
    with pytest.raises(Failed, match=r"(?s)could not start Python.*no such"), link.nested(["echo", "no such"], b""):
        pass
    assert link.run(["true"]).rc == 0


def test_more_nested_helpers_than_max_sessions(pool, link):
    def echo(word):
        with link.nested(["python3", *NESTED_ARGUMENTS], b"") as nested:
            return nested.run(["sh", "-c", f"sleep 0.3; echo {word}"]).stdout

    assert all(said == f"{word}\n" for word, said in pool.all(map(str, range(14)), echo).items())


def test_terminal(host):
    argv = ["sh", "-c", 'tty; printf "%s? " "$0"; read word; echo "got $word"; exit 7', "it's 你 $(x)"]
    with Terminal({"h": target(host)}, f"print('rc', pool.link('h').terminal({argv!r}))") as terminal:
        terminal.answer("it's 你 $(x)? ", "hello")
        screen = terminal.finish()
        assert "/dev/pts/" in screen and "got hello" in screen and "rc 7" in screen
        assert terminal.is_cooked
