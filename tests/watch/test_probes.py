"""How each kind of server is asked, and what its silence means. A scripted server takes the place of the hosts."""

import json

import pytest

from fleet.lifecycle.heal import probes
from fleet.lifecycle.heal.hangs import continued
from fleet.ssh import Pool

TIMEOUT = {"status": None, "body": b"", "error": "no answer", "timeout": True}


def reply(status, body=""):
    return {"status": status, "body": body.encode(), "error": None, "timeout": False}


class Scripted:
    """`steps` has the tokens that each rank makes between two readings of /metrics."""

    def __init__(self, steps=(0,), running=0, answers=lambda path, rank: TIMEOUT):
        self.steps, self.running, self.answers = steps, running, answers
        self.readings, self.asked = 0, []

    def fetch(self, spec, path, body, timeout, headers=None):
        if path != "/metrics":
            rank = (headers or {}).get("X-data-parallel-rank")
            self.asked.append((path, rank, body))
            return self.answers(path, rank)
        self.readings += 1
        lines = ["# HELP"]
        for rank, step in enumerate(self.steps):
            lines.append(f'vllm:generation_tokens_total{{engine="{rank}"}} {step * self.readings}')
            lines.append(f'vllm:num_requests_running{{engine="{rank}"}} {self.running}')
        return reply(200, "\n".join(lines))

    def verdicts(self, kind="serve", connector=None, engine="vllm", gate="http"):
        argv = ["vllm", "serve", "m"]
        argv += ["--kv-transfer-config", json.dumps({"kv_connector": connector})] if connector else []
        spec = {"id": "a.0.0", "kind": kind, "engine": engine, "port": 1, "settings": {"argv": argv}}
        with Pool({}) as self.pool:
            pulses = probes.take_pulses(self, [{**spec, "gate": {"kind": gate, "target": "/up"}}], 1)
        return [pulse.verdict for pulse in pulses]


@pytest.fixture(autouse=True)
def _no_pause(monkeypatch):
    monkeypatch.setattr(probes, "GLANCE_SECONDS", 0)


def test_a_server_whose_counters_move_is_alive_and_under_load_is_not_even_asked():
    loaded = Scripted(steps=[5], running=8)
    assert loaded.verdicts() == ["alive"] and not loaded.asked
    assert Scripted(steps=[5]).verdicts() == ["alive"]
    assert Scripted(steps=[0], running=8).verdicts() == ["silent"]


def test_without_counters_silence_proves_nothing():
    assert Scripted(steps=[]).verdicts() == ["unclear"]


def test_one_data_parallel_rank_can_hang_while_the_others_work():
    server = Scripted(steps=[5, 0, 0], running=1, answers=lambda _, rank: TIMEOUT if rank == "2" else reply(200))
    assert server.verdicts() == ["alive", "alive", "silent"]


def test_an_embedding_server_gets_a_request_that_it_can_take():
    server = Scripted(answers=lambda path, _: TIMEOUT if path == "/v1/embeddings" else reply(400))
    assert server.verdicts() == ["silent"]


def test_a_refusal_is_not_a_hang():
    assert Scripted(answers=lambda *_: reply(401)).verdicts() == ["unknown"]


@pytest.mark.parametrize("connector", ["NixlConnector", "MooncakeConnectorV1", "MooncakeLayerwiseConnector"])
def test_a_decoder_is_not_asked_to_wait_for_a_prefiller(connector):
    server = Scripted()
    assert server.verdicts("decode", connector) == ["silent"]
    assert [body for *_, body in server.asked] == [{"prompt": "Hi", "max_tokens": 1}]


@pytest.mark.parametrize(
    "spec",
    [{"kind": "decode", "connector": "P2pNcclConnector"}, {"kind": "encode"}, {"engine": "command", "gate": "tcp"}],
)
def test_what_a_request_could_harm_gets_none(spec):
    server = Scripted()
    assert server.verdicts(**spec) == ["unknown"] and not server.asked


def test_a_server_error_is_a_problem_unless_it_only_means_unsupported():
    assert Scripted(answers=lambda path, _: reply(500 if path == "/v1/completions" else 400)).verdicts() == ["failing"]
    assert Scripted(answers=lambda path, _: reply(501 if path == "/v1/completions" else 200)).verdicts() == ["alive"]


@pytest.mark.parametrize(
    ("before", "after", "now", "silent_for"),
    [
        ({"n": 1}, {"n": 1}, 600, 600),
        ({"n": 1}, {"n": 2}, 600, 0),
        ({"n": 1}, {}, 600, 30),
        ({}, {}, 600, 30),
        ({}, {}, 40, 40),
    ],
)
def test_only_counters_that_stood_still_vouch_for_the_time_between_two_probes(before, after, now, silent_for):
    assert now - continued({"since": 0, "last": 30, "counters": before}, after, now, 30)["since"] == silent_for
