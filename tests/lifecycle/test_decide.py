"""The change set of each verb, from a real plan and hosts' reports. No host is needed."""

import pytest

from fleet.errors import Failed, Refused
from fleet.lifecycle.conflicts import require_free_after_crash, require_unclaimed
from fleet.lifecycle.decide import decide_down, decide_restart, decide_up, is_anything_new
from fleet.lifecycle.options import Options
from fleet.lifecycle.specs import instance_specs
from fleet.lifecycle.state import DeploymentState
from tests.lifecycle.support import report
from tests.plan.build import on, plan

HOSTS = {name: {"address": name, "ssh": {"host": name}} for name in ("h0", "h1", "h2")}


def service(decode=None, hosts=(1,), **more):
    return plan({"prefill": on(0, tp=2), "decode": on(*hosts, tp=2, args=decode or {}), "proxy": on(0), **more}, 3)


def state_of(reports=(), record=None, claims=(), errors=None):
    surveys = {
        host: {
            "machine_id": host,
            "deployment": record,
            "processes": [one for one in reports if one["spec"]["host"] == host],
            "claims": list(claims),
        }
        for host in HOSTS
        if host not in (errors or {})
    }
    return DeploymentState("test", HOSTS, surveys, errors or {})


def up(wanted, state, **options):
    return decide_up(wanted, instance_specs(wanted, {}, ""), state, Options("me", **options), now=5)


def running(launched, failed=(), **state):
    """The state after a launch of this plan, with these processes crashed."""
    specs = [spec for instance in instance_specs(launched, {}, "") for spec in instance.specs]
    reports = [report(spec, "failed" if spec["id"] in failed else "ready") for spec in specs]
    return state_of(reports, up(launched, state_of()).record, **state)


def steps(changes):
    """What each wave stops, and what it starts."""
    return [([one.id for one in wave.stop], [one.id for one in wave.starting]) for wave in changes.waves]


EDITED = {"max-num-seqs": 7}
CASES = {
    "a first launch": (service(), state_of(), {}, [], ["prefill.0", "decode.0", "proxy.0"]),
    "nothing to do": (service(), running(service()), {}, [], []),
    "one flag": (service(EDITED), running(service()), {}, ["decode.0.0"], ["decode.0"]),
    "a crash": (service(), running(service(), ["decode.0.0"]), {}, ["decode.0.0"], ["decode.0"]),
    "the proxy serves on while an instance is added": (
        service(hosts=(1, 2)),
        running(service()),
        {},
        [],
        ["decode.1", "proxy.0"],
    ),
    "an instance is removed": (service(), running(service(hosts=(1, 2))), {}, ["decode.1.0"], ["proxy.0"]),
    "what a removed instance left behind is cleared": (
        service(),
        running(service(hosts=(1, 2)), ["decode.1.0"]),
        {},
        ["decode.1.0"],
        ["proxy.0"],
    ),
    "--only": (service(EDITED), running(service()), {"only": ("prefill",)}, [], []),
}


@pytest.mark.parametrize(("wanted", "state", "options", "stop", "start"), CASES.values(), ids=CASES)
def test_up(wanted, state, options, stop, start):
    changes = up(wanted, state, **options)
    assert steps(changes) == [(stop, start)]
    assert [change.subject for change in changes.changes if change.action != "remove"] == start
    assert changes.record["serial"] == (2 if state.record else 1)


def test_what_only_holds_back_is_not_waited_for_and_stays_on_record_as_it_runs():
    wanted = service(proxy=on(0, port=9000))
    changes = up(wanted, running(service()), only=("decode",))
    assert [change.subject for change in changes.held_back] == ["proxy.0"]
    assert [instance.id for instance in changes.waves[0].instances] == ["prefill.0", "decode.0"]
    assert changes.record["endpoint"] == service().endpoint != wanted.endpoint


def test_only_cannot_break_the_service():
    with pytest.raises(Refused, match=r"proxy would go on sending requests to decode\.1"):
        up(service(), running(service(hosts=(1, 2))), only=("decode",))
    with pytest.raises(Failed, match=r"prefill\.0 must be ready first"):
        up(service(), state_of(), only=("proxy",))


def test_a_host_leaves_the_record_only_when_it_is_known_to_run_nothing():
    before = service(hosts=(1, 2))
    changes = up(service(), running(before))
    assert list(changes.record["hosts"]) == ["h0", "h1", "h2"] and changes.vacated == ["h2"]
    silent = up(service(), running(before, errors={"h2": Failed("no answer")}))
    assert "h2" in silent.record["hosts"] and not silent.vacated
    assert not up(service(), running(before), only=("prefill",)).vacated
    assert list(up(service(), running(service())).record["hosts"]) == ["h0", "h1"]


def test_the_checks_run_only_for_something_new():
    def is_new(wanted, state):
        return is_anything_new(wanted, instance_specs(wanted, {}, ""), state, Options("me"))

    assert not is_new(service(), running(service()))
    assert is_new(service(EDITED), running(service()))
    assert is_new(service(), running(service(), ["proxy.0.0"]))


def test_another_deployments_claim_is_in_the_way_only_of_what_starts():
    claims = [{"name": "theirs", "owner": "them", "devices": [1], "ports": []}]
    require_unclaimed(up(service(), running(service(), claims=claims)))
    with pytest.raises(Refused, match="decode needs chips 1 on h1, which theirs of them holds"):
        require_unclaimed(up(service(EDITED), running(service(), claims=claims)))


def test_restart_goes_an_instance_at_a_time_and_not_onto_chips_lost_in_a_crash():
    launched = service(hosts=(1, 2))
    decoders = [instance for instance in instance_specs(launched, {}, "") if instance.id.startswith("decode")]
    changes = decide_restart(decoders, running(launched, ["decode.1.0"]))
    assert steps(changes) == [(["decode.0.0"], ["decode.0"]), (["decode.1.0"], ["decode.1"])]
    assert changes.record is None
    require_free_after_crash(changes, {"h1": {0}})
    with pytest.raises(Refused, match=r"decode\.1 is not started: chips 0 on h2"):
        require_free_after_crash(changes, {"h2": {0}})


def test_down_stops_everything_and_counts_what_ran():
    changes = decide_down(running(service(), ["decode.0.0"]))
    assert steps(changes) == [(["prefill.0.0", "proxy.0.0", "decode.0.0"], [])]
    assert [change.subject for change in changes.changes] == ["prefill.0", "proxy.0"]
