"""Transfers between lab hosts, and what can go wrong in them."""

import contextlib
import json
import os
import re

import pytest

import fleet
from tests.lab import wait_for
from tests.lab.distance import limit_downlink, limit_uplink
from tests.transfer.support import MB, counters, differences, listeners, partial_bytes, partial_files, weights

slow = pytest.mark.slow
SIZE = 24 * MB


@pytest.fixture
def hosts(lab):
    return lab.add_all(3)


@pytest.fixture
def folder(tmp_path):
    return weights(tmp_path / "model", SIZE // MB)


def start(lab, folder, megabits=80):
    """The command, once every host has begun."""
    limit_uplink(lab, megabits)
    command = lab.start_fleet("cp", folder, "all:/model", "-i", lab.inventory(), "--json")
    wait_for(lambda: all(partial_bytes(host, "/model") > 2 * MB for host in lab.hosts.values()), "a start")
    return command


def in_chain_order(hosts):
    """Each host is connected to the listener of the one before it."""

    def supplier(host):
        own = set(listeners(host))
        pairs = [line.split()[2:4] for line in host.out("ss -Htn state established").splitlines()]
        far = {peer.split(":")[0] for near, peer in pairs if not near.endswith(":22") and near not in own}
        return next((other for other in hosts if other.address in far), None)

    suppliers, order = {host: supplier(host) for host in hosts}, [None]
    for _ in hosts:
        order += [host for host in hosts if suppliers[host] is order[-1]]
    return order[1:]


def finish(lab, folder):
    """The next run, which must leave identical files and nothing else. Returns the bytes sent to each host."""
    results = fleet.cp(folder, "all:/model", which=lab.inventory())
    for name, host in lab.hosts.items():
        assert (results[name].error, differences(folder, host, "/model"), listeners(host)) == (None, "", [])
    return {name: copied.bytes_sent for name, copied in results.items()}


def assert_nothing_part_written(host, folder):
    for path in host.path("/model").rglob("[!.]*"):
        assert path.is_dir() or path.read_bytes() == (folder / path.relative_to(host.path("/model"))).read_bytes()


def test_bytes_leave_the_controller_once_and_a_second_run_sends_none(lab, hosts, folder):
    assert set(finish(lab, folder).values()) == {SIZE + 3}
    assert SIZE < counters(lab)[1] < 1.1 * SIZE
    assert set(finish(lab, folder).values()) == {0}


@pytest.mark.parametrize("verdict", ["reject with tcp reset", pytest.param("drop", marks=slow)])
def test_hosts_that_cannot_reach_each_other_are_served_over_ssh(lab, hosts, folder, verdict):
    for host in hosts:
        rule = f"tcp flags syn tcp dport != 22 {verdict}"
        host.run(["nft", f"table inet f {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"])
    done = lab.fleet("cp", folder, "all:/model", "-i", lab.inventory())
    assert len(re.findall("so it takes another way", done.stdout)) == 1
    assert not any(differences(folder, host, "/model") for host in hosts)


def test_a_killed_middle_host_holds_no_other_back_and_resumes(lab, hosts, folder):
    command = start(lab, folder)
    first, middle, last = in_chain_order(hosts)
    middle.kill(*(process.pid for process in middle.processes("python3")))
    out, err = command.communicate(timeout=60)
    assert command.returncode == 4 and f"{middle.name}: the link was lost after" in err
    assert [json.loads(out)["hosts"][host.name]["error"] for host in (first, last)] == [None, None]
    assert counters(lab)[1] < 1.2 * SIZE
    assert_nothing_part_written(middle, folder)
    sent = finish(lab, folder)
    assert (sent[first.name], sent[last.name]) == (0, 0) and 0 < sent[middle.name] <= SIZE - 2 * MB


@slow
def test_a_cut_link_is_named_and_the_others_go_round_it(lab, hosts, folder):
    command = start(lab, folder)
    first, middle, last = in_chain_order(hosts)
    middle.cut()
    _, err = command.communicate(timeout=90)
    assert command.returncode == 4 and f"{middle.name}: the link was lost after" in err
    assert differences(folder, first, "/model") == differences(folder, last, "/model") == ""
    wait_for(lambda: not listeners(middle), "its listener to go")
    middle.mend()
    assert 0 < finish(lab, folder)[middle.name] <= SIZE - 2 * MB


def test_a_killed_controller_leaves_no_listener_and_the_next_run_sends_the_rest(lab, hosts, folder):
    command = start(lab, folder)
    assert all(listeners(host) for host in hosts)
    command.kill()
    wait_for(lambda: not any(host.workload() for host in hosts), "the helpers to go")
    for host in hosts:
        assert not listeners(host) and partial_files(host, "/model")
        assert_nothing_part_written(host, folder)
    limit_uplink(lab, None)
    assert all(0 < sent <= SIZE - 2 * MB for sent in finish(lab, folder).values())


def test_a_full_disk_is_found_first(lab, hosts, folder):
    hosts[1].fill_disk(leave=SIZE // 2)
    done = lab.fleet("cp", folder, "all:/model", "-i", lab.inventory(), expect=1)
    assert "h2: not enough disk space in /model: 25 MB are needed" in done.stderr
    assert counters(hosts[1])[0] < MB
    hosts[1].free_disk()
    assert finish(lab, folder) == {"h1": 0, "h2": SIZE + 3, "h3": 0}


def test_a_disk_that_fills_meanwhile_is_named_and_resumed(lab, hosts, folder):
    command = start(lab, folder, megabits=40)
    first, middle, last = in_chain_order(hosts)
    middle.fill_disk()
    limit_uplink(lab, None)
    _, err = command.communicate(timeout=60)
    assert command.returncode == 1 and re.search(f"{middle.name}: cannot write /model/.*: no space left", err)
    assert differences(folder, first, "/model") == differences(folder, last, "/model") == ""
    assert_nothing_part_written(middle, folder)
    middle.free_disk()
    assert 0 < finish(lab, folder)[middle.name] <= SIZE - 2 * MB


def test_a_chunk_that_a_host_spoils_is_caught_and_taken_from_further_up(lab, hosts, folder):
    limit_downlink(hosts[2], 40)
    command = lab.start_fleet("cp", folder, "all:/model", "-i", lab.inventory())
    shard = hosts[1].path("/model/model-1.safetensors")
    wait_for(shard.exists, "the middle host to finish")
    with shard.open("r+b") as file:
        file.seek(SIZE // 2 - 100)
        file.write(b"spoiled")
    out, _ = command.communicate(timeout=60)
    assert command.returncode == 0 and "from h2 (a chunk arrived spoiled)" in out
    assert differences(folder, hosts[2], "/model") == ""
    assert finish(lab, folder) == {"h1": 0, "h2": MB, "h3": 0}


def test_a_spoiled_partial_file_is_not_resumed_blindly(lab, hosts, folder):
    start(lab, folder).kill()
    wait_for(lambda: not any(host.workload() for host in hosts), "the helpers to go")
    for partial in partial_files(hosts[0], "/model"):
        partial.write_bytes(os.urandom(partial.stat().st_size))
    limit_uplink(lab, None)
    assert finish(lab, folder)["h1"] >= SIZE // 2


def test_a_host_with_a_wrong_secret_gets_nothing_from_the_others(lab, hosts, folder, monkeypatch):
    stream, events = fleet.ssh.Link.stream, []

    def with_wrong_secret(link, function, key, turn, address, credentials):
        return stream(link, function, key, turn, address, {**credentials, "secret": bytes(32)})

    monkeypatch.setattr("fleet.ssh.Link.stream", with_wrong_secret)
    fleet.cp(folder, "all:/model", which=lab.inventory(), on_event=events.append)
    assert all(counters(host)[1] < MB and not differences(folder, host, "/model") for host in hosts)
    assert any("takes another way" in event.text for event in events)


@slow
def test_the_hosts_behind_a_slow_one_do_not_wait_for_it(lab, hosts, tmp_path):
    folder = weights(tmp_path / "model", 100)
    limit_downlink(hosts[1], 16)
    command = lab.start_fleet("cp", folder, "all:/model", "-i", lab.inventory())
    wait_for(lambda: all(hosts[2].path(f"/model/model-{n}.safetensors").exists() for n in range(2)), "the last host")
    assert counters(hosts[1])[0] < 60 * MB and counters(lab)[1] < 120 * MB
    with contextlib.suppress(ProcessLookupError):
        command.terminate()
