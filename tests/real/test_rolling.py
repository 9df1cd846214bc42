"""A live service is changed under clients that never retry, and no request fails."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from tests.lab import wait_for
from tests.lab.furnished import furnish_host, standin_layer
from tests.load import Load
from tests.prepare.support import commit, project
from tests.real import support
from tests.real.support import PROXIES, REAL, START_SECONDS
from tests.real.test_fleet import cpu_pd, down_leaves_nothing
from tests.real.test_upstream import NEWEST, source_of

pytestmark = [pytest.mark.real, pytest.mark.timeout(2 * START_SECONDS)]
IMAGE = "lab/engine:1"
ENGINE = Path(__file__).with_name("forked_engine.py").read_text(encoding="utf-8")
REQUESTS = 10_000


class Service:
    """Two prefill and two decode stand-ins from a git fork, in containers, behind vllm-ascend's own proxy."""

    def __init__(self, lab, fork):
        self.lab, self.fork = lab, fork
        for host in lab.add_all(["p", "d"], docker=True, share=support.folders()):
            furnish_host(host)
            host.load_image(IMAGE, [standin_layer()])
        self.wanted = {"ref": self.commit("one"), "decoders": 2, "seqs": 16}
        self.pairs = set()

    def commit(self, version, flaw=None):
        code = {"fork/__init__.py": f"VERSION, FLAW = {version!r}, {flaw!r}\n", "fork/__main__.py": ENGINE}
        return commit(self.fork, {**project("fork"), **code})

    def inventory(self, ref, decoders, seqs):
        engine = {
            "image": IMAGE,
            "container": {"mounts": ["/weights:/weights"]},
            "entrypoint": ["python3", "-m", "fork"],
            "tp": 1,
            "env": {"FLEET_SIM_LOAD_SECONDS": "3", "FLEET_SIM_TOKEN_SECONDS": "0.03"},
            "retries": 0,
        }
        proxy = {"python": str(REAL / "venv/bin/python"), "env": {"FLEET_PROXY_DIR": str(source_of(NEWEST))}}
        roles = {
            "prefill": {**engine, "hosts": ["p"], "instances": 2},
            "decode": {**engine, "hosts": ["d"], "instances": decoders, "args": {"max-num-seqs": seqs}},
            "proxy": {**proxy, "hosts": ["p"], "port": 8000},
        }
        install = {"fork": {"git": str(self.fork), "ref": ref}}
        keys = {"hardware": "ascend-a3", "model": "/weights/model", "gateway": True, "install": install}
        return self.lab.inventory("live", roles=roles, **keys)

    def up(self, expect=0, **changes):
        wanted = {**self.wanted, **changes}
        done = self.lab.fleet("up", self.inventory(**wanted), expect=expect, timeout=START_SECONDS)
        if expect == 0:
            self.wanted = wanted
        return done.stdout + done.stderr

    def engines(self):
        """Each engine's pid, read from the hosts' process tables and not from fleet."""
        found = [(host.name, p) for host in self.lab.hosts.values() for p in host.processes()]
        return {(host, p.pid) for host, p in found if p.command.startswith("python3 -m fork")}

    def loads(self):
        """When each attempt of an engine began, and when its weights were in. Also gathers the pairs that they log."""
        found = set()
        for host in self.lab.hosts.values():
            for role in ("prefill", "decode"):
                for attempt in host.path("/var/tmp").glob(f"fleet-0/live/{role}.*/*-*"):
                    log = "".join(part.read_text(errors="replace") for part in attempt.glob("log.[0-9]*"))
                    self.pairs.update(re.findall(r"fork: paired (\S+)", log))
                    if loaded := re.search(r"fork: loaded at (\S+)", log):
                        found.add((json.loads((attempt / "attempt.json").read_text())["time"], float(loaded[1])))
        return found

    def current_revision(self):
        revisions = json.loads(self.lab.fleet("history", "--json").stdout)["revisions"]
        (current,) = [revision for revision in revisions if revision["current"]]
        return current


def waves_of(loads):
    """How many loads were waited for, one after another."""
    waves, busy_until = 0, 0
    for began, loaded in sorted(loads):
        if began > busy_until:
            waves, busy_until = waves + 1, loaded
    return waves


class Trial:
    def __init__(self, service, short, long):
        self.service, self.short, self.long = service, short, long

    @contextlib.contextmanager
    def step(self, name, *, serves, decoders, loads=None, waves=None):
        """`serves` is how every answer's fingerprint must begin afterwards. `loads` counts the engines started."""
        before = self.service.loads()
        with self.short.step(name), self.long.step(name):
            yield
        new = self.service.loads() - before
        for load in (self.short, self.long):
            assert {outcome.streamed for outcome in load.during(name)} == {True, False}, f"no traffic during {name}"
            assert not load.failures, load.report()
        wait_for(lambda: len(self.decoders_in_use(serves)) == decoders, f"{decoders} decoders to share the load")
        assert len(self.service.engines()) == 2 + decoders
        assert loads in (None, len(new)) and waves in (None, waves_of(new)), f"{name} loaded at {sorted(new)}"

    def decoders_in_use(self, serves):
        seen = {outcome.fingerprint for outcome in self.short.more(60)}
        assert all(fingerprint.startswith(serves + " ") for fingerprint in seen), seen
        return seen


def test_no_request_fails_behind_upstreams_proxy(lab, tmp_path):
    service = Service(lab, tmp_path / "fork")
    service.up()
    endpoint = f"http://{lab.hosts['p'].address}:8000"
    # A long answer takes 3 s, so a proxy or an engine that is stopped without a drain cuts one.
    with Load(endpoint, clients=24) as short, Load(endpoint, clients=4, tokens=100) as long:
        step = Trial(service, short, long).step
        before = service.engines()
        with step("adding an instance", serves="one>one seqs=16", decoders=3, loads=1):
            service.up(decoders=3)
        assert before < service.engines()

        with step("a flag change", serves="one>one seqs=32", decoders=3, loads=3, waves=2):
            service.up(seqs=32)
        assert {host for host, _ in before & service.engines()} == {"p"}

        with step("removing an instance", serves="one>one seqs=32", decoders=2, loads=0):
            service.up(decoders=2)
        first_fork = service.current_revision()

        with step("a fork change", serves="two>two seqs=32", decoders=2, loads=4, waves=2):
            service.up(ref=service.commit("two"))
        second_fork = service.current_revision()
        assert second_fork["revision"] > first_fork["revision"] and second_fork["verified"]

        for flaw, cause in [("dies loading", "model.embed_tokens.weight"), ("answers 500", "500")]:
            before = service.engines()
            with step(f"a fork that {flaw}", serves="two>two seqs=32", decoders=2):
                assert cause in service.up(ref=service.commit("bad", flaw), expect=1)
            assert len(before & service.engines()) == 2, "the second wave was touched"
            assert service.current_revision()["revision"] == second_fork["revision"]
            lab.fleet("status")

        with step("a rollback", serves="one>one seqs=32", decoders=2, loads=4, waves=2):
            service.fork.rename(tmp_path / "gone")
            (lab.folder / "live.yaml").unlink()
            lab.fleet("rollback", "-i", "live", timeout=START_SECONDS)

        short.more(max(1, REQUESTS - len(short.outcomes)))

    print(short.report(), long.report(), sep="\n")
    assert len(short.outcomes) >= REQUESTS and not short.failures + long.failures
    assert (len(short.connections), len(long.connections)) == (24, 4), "a client lost its connection"
    assert all(outcome.text.endswith(f'"{outcome.number}' + " a" * 90 + " ") for outcome in long.outcomes)
    answered = {outcome.fingerprint.split()[0] for outcome in short.outcomes + long.outcomes}
    assert answered == {"one>one", "two>two"}
    assert {pair for pair in service.pairs if not pair.startswith("nobody>")} == answered
    down_leaves_nothing(lab)


def test_no_request_fails_across_a_flag_change_on_real_vllm(lab):
    roles = {
        "decode": {"instances": 2, "args": {"max-num-seqs": 16}},
        "proxy": {"env": {"FLEET_PROXY_DIR": str(PROXIES.parent)}},
    }
    inventory = cpu_pd(lab, {"p": ["prefill", "proxy"], "d": ["decode"]}, roles=roles, gateway=True)
    lab.fleet("up", inventory, timeout=START_SECONDS)

    def flags():
        return [re.search(r"--max-num-seqs (\d+)", p.command)[1] for p in lab.hosts["d"].processes("--max-num-seqs")]

    assert flags() == ["16", "16"]
    with Load(f"http://{lab.hosts['p'].address}:8000", model="smol", clients=2, pause=1, timeout=300) as load:
        with load.step("a flag change"):
            lab.fleet("up", inventory, "--set", "roles.decode.args.max-num-seqs=8", timeout=START_SECONDS)
        load.more(4)
    print(load.report())
    assert flags() == ["8", "8"]
    assert not load.failures, load.report()
    assert {outcome.streamed for outcome in load.during("a flag change")} == {True, False}
    down_leaves_nothing(lab)
