"""Change sets behind a gateway, played on a model of the hosts. No host is needed."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.errors import Refused
from fleet.lifecycle.compare import outdated
from fleet.lifecycle.decide import decide_stored, decide_undo, decide_up, is_anything_new
from fleet.lifecycle.options import Options
from fleet.lifecycle.replan import stored_instances
from fleet.lifecycle.specs import instance_specs
from fleet.lifecycle.state import DeploymentState
from fleet.prepare.preparation import Runtime
from fleet.records import instance_of
from tests.lifecycle.support import report
from tests.plan.build import on, plan

HOSTS = {name: {"address": name, "ssh": {"host": name}} for name in ("h0", "h1", "h2")}


class Interrupted(Exception):
    pass


class Hosts:
    """Does what the Applier would, a step at a time, and notes what clients would have seen."""

    def __init__(self, launched=None):
        self.processes, self.route, self.record = {}, None, None
        self.lists, self.loads, self.was_down, self._steps_left = [], [], False, None
        if launched:
            self.apply(self.up(launched))
            self.lists, self.loads, self.was_down = [], [], False

    @property
    def state(self):
        reports = [
            report(spec, state, tidy=state == "stopped", route=self.route if spec["kind"] == "gateway" else None)
            for spec, state in self.processes.values()
        ]
        surveys = {
            host: {
                "machine_id": host,
                "deployment": self.record,
                "processes": [one for one in reports if one["spec"]["host"] == host],
                "claims": [],
            }
            for host in HOSTS
        }
        return DeploymentState("test", HOSTS, surveys)

    @property
    def stored(self):
        return stored_instances(None, self.state)

    @property
    def running(self):
        return {spec["id"]: spec for spec, state in self.processes.values() if state == "ready"}

    def up(self, wanted, runtime=None, **options):
        runtimes = {process.id: runtime for process in wanted.processes if runtime and process.kind != "gateway"}
        instances = instance_specs(wanted, runtimes, "")
        return decide_up(wanted, instances, self.state, Options("me", **options), 5, self.stored)

    def crash(self, process):
        key = next(key for key in self.processes if key[0] == process)
        self.processes[key] = self.processes[key][0], "failed"
        if process == "gateway.0.0":
            self.route = None

    def apply(self, changes, steps=None):
        self.record, self._steps_left = changes.record or self.record, steps
        self._stop(changes.unused_proxies)
        for wave in changes.waves:
            self._switch(wave.take_out)
            self._stop(wave.stop)
            self._start(wave)
            if engines := [one.id for one in wave.starting if one.kind not in ("helper", "proxy", "gateway")]:
                self.loads.append(engines)
            self._switch(wave.let_in)
        return changes

    def _switch(self, switch):
        if switch is None:
            return
        self._stop(switch.launch.stop)
        self._start(switch.launch)
        self.route = switch.new and switch.new.specs[0]["id"]
        self.lists.append(list(switch.new.specs[0]["behind"]["back_ends"]) if switch.new else None)
        self._step()
        self._stop(switch.cut)
        if switch.old:
            self._end(switch.old.specs[0]["id"], switch.old.specs[0]["host"])

    def _stop(self, processes):
        for process in processes:
            self._end(process.id, process.host)

    def _end(self, process, host):
        self.processes[process, host] = self.processes[process, host][0], "stopped"
        if process == "gateway.0.0":
            self.route = None
        self._step()

    def _start(self, wave):
        for spec in (spec for instance in wave.starting for spec in instance.specs):
            assert spec["id"] != self.route
            for other in self.running.values():
                if other["host"] == spec["host"] and other["id"] != spec["id"]:
                    assert not set(other["devices"]) & set(spec["devices"]), (spec["id"], other["id"])
                    assert not set(other["ports"]) & set(spec["ports"]), (spec["id"], other["id"])
            self.processes[spec["id"], spec["host"]] = spec, "ready"
            self._step()
        assert {instance.specs[0]["id"] for instance in wave.instances} <= self.running.keys()

    def _step(self):
        proxy = self.running.get(self.route)
        listed = proxy["behind"]["back_ends"] if proxy else {}
        servers = [spec for spec in self.running.values() if instance_of(spec["id"]) in listed]
        if not listed or len(servers) < len(listed):
            self.was_down = True
        generations = {str(spec["settings"]["shared"]) + str(spec["settings"]["identity"]) for spec in servers}
        assert len(generations) <= 1, "an old server meets a new one"
        if self._steps_left is not None:
            self._steps_left -= 1
            if self._steps_left < 0:
                raise Interrupted


def service(prefills=2, decodes=2, decode=None, tp=2, proxy=None, more=None, **top):
    roles = {
        "prefill": on(0, tp=2, instances=prefills),
        "decode": on(1, tp=tp, instances=decodes, args=decode or {}),
        "proxy": on(0, **proxy or {}),
        **(more or {}),
    }
    return plan(roles, 3, **{"gateway": True, **top})


def said(changes):
    return [f"{change.action} {change.subject}" for change in changes.changes]


FLAG = {"max-num-seqs": 7}
SHARED = {"dtype": "float16"}
P0, P1, P2, D0, D1, D2 = "prefill.0", "prefill.1", "prefill.2", "decode.0", "decode.1", "decode.2"
ROLLING = {
    "nothing to do": (service(), [], []),
    "a flag of decode": (service(decode=FLAG), [[D0], [D1]], [[P0, P1, D1], [P0, P1, D0], [P0, P1, D0, D1]]),
    "a change to both": (service(args=SHARED), [[P0, D0], [P1, D1]], [[P1, D1], [P0, D0], [P0, P1, D0, D1]]),
    "one more": (service(decodes=3), [[D2]], [[P0, P1, D0, D1, D2]]),
    "one fewer": (service(decodes=1), [], [[P0, P1, D0]]),
    "a flag of the proxy": (service(proxy={"args": {"max-retries": 1}}), [], [[P0, P1, D0, D1]]),
}


@pytest.mark.parametrize(("wanted", "loads", "lists"), ROLLING.values(), ids=ROLLING)
def test_a_change_rolls(wanted, loads, lists):
    hosts = Hosts(service())
    changes = hosts.apply(hosts.up(wanted))
    assert (hosts.loads, hosts.lists) == (loads, lists)
    assert not hosts.was_down and changes.outage is None
    assert not hosts.up(wanted).changes
    assert not is_anything_new(wanted, instance_specs(wanted, {}, ""), hosts.state, Options("me"))


def test_eight_instances_cost_two_loads_and_half_keep_serving():
    hosts = Hosts(service(decodes=8))
    hosts.apply(hosts.up(service(decodes=8, decode=FLAG)))
    assert list(map(len, hosts.loads)) == [4, 4] and not hosts.was_down


def test_a_new_instance_lets_the_only_one_change():
    hosts = Hosts(service(1, 1))
    hosts.apply(hosts.up(service(1, 2, decode=FLAG)))
    assert hosts.loads == [[D1], [D0]] and not hosts.was_down


def test_a_first_launch_opens_the_gateway_only_at_the_end():
    hosts = Hosts()
    changes = hosts.apply(hosts.up(service()))
    assert hosts.lists == [[P0, P1, D0, D1]] and changes.waves[0].let_in.has_newcomers
    assert changes.outage is None and changes.undo is None


POOL = {"kv": {"pool": "mooncake"}}
OUTAGES = {
    "no spare": (service(1, 1), service(1, 1, decode=FLAG), "no other instance can serve in place of decode.0"),
    "a shared change with one prefiller": (service(1, 2), service(1, 2, args=SHARED), "in place of prefill.0"),
    "larger instances on the same chips": (service(), service(decodes=1, tp=4), "chips or ports of all"),
    "another port": (service(), service(proxy={"port": 9000}), "the gateway itself restarts"),
    "the pool": (service(**POOL), service(kv={"pool": {"backend": "mooncake", "port": 50099}}), "pool.0 restarts"),
    "a new gateway": (service(gateway=False), service(), "takes over the proxy's port"),
    "no gateway any more": (service(), service(gateway=False), "gateway.0"),
    "no gateway": (service(gateway=False), service(gateway=False, decode=FLAG), "requests to decode.0, decode.1 fail"),
}


@pytest.mark.parametrize(("before", "after", "reason"), OUTAGES.values(), ids=OUTAGES)
def test_an_outage_is_announced(before, after, reason):
    hosts = Hosts(before)
    changes = hosts.apply(hosts.up(after))
    assert reason in changes.outage.reason and changes.outage.remedy and changes.undo is None
    assert len(hosts.loads) <= 1 and not hosts.up(after).changes


def test_an_install_into_the_live_environment_is_an_outage_and_a_new_image_is_not():
    hosts = Hosts(service())
    assert "installed into" in hosts.up(service(), Runtime(install_pending=True)).outage.reason
    assert hosts.up(service(), Runtime(image_pending=True)).outage is None


def test_a_service_that_is_down_has_no_outage_to_come():
    for gateway in (True, False):
        hosts = Hosts(service(1, 1, gateway=gateway))
        hosts.crash("decode.0.0")
        assert hosts.up(service(1, 1, gateway=gateway, args=FLAG)).outage is None


def test_a_dead_instance_is_taken_out_while_it_loads():
    hosts = Hosts(service())
    hosts.crash("decode.1.0")
    changes = hosts.apply(hosts.up(service()))
    assert hosts.lists == [[P0, P1, D0], [P0, P1, D0, D1]] and changes.undo is None


def test_after_a_dead_gateway_the_living_serve_while_the_dead_load():
    hosts = Hosts(service())
    hosts.crash("gateway.0.0")
    hosts.crash("prefill.0.0")
    hosts.apply(hosts.up(service()))
    assert hosts.lists == [[P1, D0, D1], [P0, P1, D0, D1]] and hosts.loads == [[P0]]


@pytest.mark.parametrize("dead", [["gateway.0.0"], ["proxy.0.0"], ["gateway.0.0", "proxy.0.0"]])
def test_a_change_while_only_the_front_is_down_first_brings_the_old_servers_back(dead):
    hosts = Hosts(service())
    for process in dead:
        hosts.crash(process)
    changes = hosts.apply(hosts.up(service(args=SHARED)))
    assert hosts.lists == [[P1, D1], [P0, D0], [P0, P1, D0, D1]] and changes.waves[0].take_out.has_newcomers
    assert changes.outage is None and changes.undo and not hosts.up(service(args=SHARED)).changes


def test_what_a_moved_instance_left_on_its_old_host_is_cleared():
    hosts = Hosts(service())
    hosts.processes["decode.0.0", "h2"] = {**hosts.running["decode.0.0"], "host": "h2"}, "failed"
    assert [(one.id, one.host) for one in hosts.up(service()).waves[0].stop] == [("decode.0.0", "h2")]


def test_only_says_that_it_leaves_the_proxy():
    assert "proxy.0" in [change.subject for change in Hosts().up(service(), only=("prefill",)).held_back]
    hosts, wanted = Hosts(service()), service(decodes=1, proxy={"args": {"max-retries": 1}})
    changes = hosts.apply(hosts.up(wanted, only=("decode",)))
    assert [change.subject for change in changes.held_back] == ["proxy.0"] and not hosts.was_down
    assert said(hosts.up(wanted)) == ["restart proxy.1"]


@pytest.mark.parametrize(("decodes", "lists"), [(2, [[P0, P1, D1]]), (1, [None])])
def test_an_instance_that_is_given_up_stays_out(decodes, lists):
    hosts, wanted = Hosts(service(decodes=decodes)), instance_specs(service(decodes=decodes), {}, "")
    hosts.crash("decode.0.0")
    hosts.apply(decide_stored(wanted, hosts.stored, hosts.state, leave=[D0]))
    assert hosts.lists == lists and not hosts.loads
    assert not decide_stored(wanted, hosts.stored, hosts.state, leave=[D0]).changes


def test_a_proxy_that_is_given_up_is_not_started_in_either_slot():
    hosts, wanted = Hosts(service()), instance_specs(service(), {}, "")
    hosts.crash("proxy.0.0")
    assert said(decide_stored(wanted, hosts.stored, hosts.state)) == ["restart proxy.0"]
    assert not decide_stored(wanted, hosts.stored, hosts.state, leave=["proxy.1"]).starting


def test_restart_rolls_too_and_the_record_follows_the_proxy():
    hosts, wanted = Hosts(service()), instance_specs(service(), {}, "")
    hosts.apply(decide_stored(wanted, hosts.stored, hosts.state, restart=[D0, D1]))
    assert hosts.loads == [[D0], [D1]] and not hosts.was_down
    assert [process["id"] for process in hosts.state.record["processes"] if process["kind"] == "proxy"] == ["proxy.1.0"]
    assert not outdated(wanted, hosts.state)
    hosts.apply(decide_stored(wanted, hosts.stored, hosts.state, restart=["proxy.1"]))
    assert hosts.route == "proxy.0.0" and not hosts.was_down


def test_only_cannot_split_a_shared_change():
    hosts = Hosts(service())
    with pytest.raises(Refused, match=r"new decode\.0 would exchange KV cache with the old prefill\.0"):
        hosts.up(service(args=SHARED), only=("decode",))
    with pytest.raises(Refused, match="would exchange"):
        hosts.up(service(), Runtime(identity={"vllm": "new"}), only=("decode",))
    renamed = {"p": on(2, tp=2, kind="prefill"), "decode": on(1, tp=2, instances=2), "proxy": {}}
    with pytest.raises(Refused, match="would exchange"):
        hosts.up(plan(renamed, 3, gateway=True, args=SHARED), only=("decode",))
    hosts.apply(hosts.up(service(args=FLAG), only=("decode",)))
    assert hosts.loads == [[D0], [D1]] and not hosts.was_down


def test_a_helper_that_waits_for_the_proxy_starts_once_requests_are_let_in():
    changes = Hosts().up(service(more={"warm": on(0, command="warm", after="proxy"), "stats": on(0, command="stats")}))
    first, last = changes.waves
    assert "stats.0" in first.start and first.let_in and last.start == {"warm.0"}


def test_helpers_that_a_server_needs_through_others_start_first():
    chain = {name: on(0, command=name, after=after) for name, after in (("a", []), ("b", "a"), ("c", "b"))}
    (wave,) = Hosts().up(service(proxy={"after": "c"}, more=chain)).waves
    assert {"a.0", "b.0", "c.0"} <= wave.start


def test_a_failed_first_wave_is_undone():
    hosts = Hosts(service())
    before = dict(hosts.running), hosts.record["inventory"]
    changes = hosts.up(service(decodes=3, args=SHARED))
    with pytest.raises(Interrupted):
        hosts.apply(changes, steps=7)
    assert {"decode.0.0", "decode.2.0"} <= hosts.running.keys() and hosts.lists == [[P1, D1]]
    hosts.apply(decide_undo(changes.undo, hosts.stored, hosts.state))
    assert not hosts.was_down and not hosts.up(service()).changes
    assert hosts.running.keys() == before[0].keys() and hosts.record["inventory"] == before[1]


shapes = st.builds(
    service,
    prefills=st.integers(1, 3),
    decodes=st.integers(1, 4),
    decode=st.sampled_from([None, FLAG]),
    tp=st.sampled_from([2, 4]),
    args=st.sampled_from([{}, SHARED]),
)


victims = st.sampled_from([None, None, "gateway.0.0", "proxy.0.0", "proxy.1.0", "decode.0.0", "prefill.1.0"])


@settings(max_examples=100, deadline=None, derandomize=True)
@given(first=shapes, second=shapes, third=shapes, steps=st.integers(0, 24), go_on=st.booleans(), dies=victims)
def test_any_change_interrupted_anywhere_converges_and_is_down_only_if_it_said_so(
    first, second, third, steps, go_on, dies
):
    hosts, last = Hosts(first), second if go_on else third
    outages = []
    for wanted, limit in ((second, steps), (last, None)):
        changes, hosts.loads = hosts.up(wanted), []
        outages.append(changes.outage)
        try:
            hosts.apply(changes, limit)
        except Interrupted:
            if dies in hosts.running:
                hosts.crash(dies)
                outages.append(dies)
            continue
        assert len(hosts.loads) <= 2
    assert hosts.was_down <= any(outages)
    assert not hosts.up(last).changes
    assert len(hosts.running) == len(last.processes)
    assert set(itertools.chain(hosts.running[hosts.route]["behind"]["back_ends"], ["proxy.0", "gateway.0"])) == {
        instance.id for instance in last.instances
    }
