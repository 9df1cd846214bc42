"""sweep from end to end, on simulated hosts."""

import pytest

import fleet
from tests.measure.support import PD, cli, service
from tests.sim.test_shapes import simulated, written

P, D = "roles.prefill.env.FLEET_SIM_PREFILL_TOKENS", "roles.decode.args.max-num-seqs"
WORK = {"input_len": 256, "output_len": 12, "seconds": 0.5, "concurrency": 8}


def test_a_bad_key_is_refused_and_a_dry_run_launches_nothing(tmp_path):
    path = written(tmp_path, PD)
    assert "unknown key 'tpp'" in cli("sweep", path, "--sim", "--try", "roles.decode.tpp=1,2", expect=2)
    assert "decoed" in cli("sweep", path, "--sim", "--try", "roles.decoed.tp=1,2", expect=2)
    assert "invalid int" in cli("sweep", path, "--sim", "--try", f"{D}=few,many", expect=3)
    assert "no sweep to resume" in cli("sweep", path, "--sim", "--resume", expect=2)
    tries = ["--try", f"{P}=1000,2000", "--try", f"{D}=1,2,many,4"]
    planned = cli("sweep", path, "--sim", *tries, "--dry-run", "--json")
    assert planned["loads"] == 4 and planned["best"] is None
    assert [one["set"] for one in planned["candidates"] if one["problem"]] == [[f"{D}=many"]]
    assert "nothing is up" in cli("status", expect=1)


@pytest.mark.slow
def test_it_skips_what_dies_resumes_and_puts_the_service_back(tmp_path):
    tries = [f"{P}=2000,20000,fails", f"{D}=2,8"]
    with service(tmp_path, PD, f"{D}=3") as deployment:
        launched, results = deployment.show(), []

        def interrupt(event):
            results.append(event) if event.kind == "result" else None
            if len(results) == 3:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            deployment.sweep(tries, **WORK, on_event=interrupt)
        with pytest.raises(fleet.Refused, match="has not finished"):
            deployment.sweep(tries, **WORK)
        with pytest.raises(fleet.BadInput, match="other candidates"):
            deployment.sweep(tries[:1], resume=True)
        done = deployment.sweep(resume=True, report=tmp_path / "r.html")

        assert done.best.set == [f"{P}=20000", f"{D}=8"] and done.loads == 4
        (skipped,) = [one for one in done.candidates if one.problem]
        assert skipped.set == [f"{P}=fails"] and "could not convert" in skipped.problem
        assert [run.part for run in fleet.runs()] == ["prefill", "decode", "prefill", "decode", "service"]
        assert deployment.show() == launched and deployment.status(probe=True).answering
        assert [revision.trial for revision in deployment.history()] == [False, True, True, True, True, False]
        assert "could not convert" in (tmp_path / "r.html").read_text()


@pytest.mark.slow
def test_splits_find_the_side_that_needs_more_and_what_was_down_ends_down(tmp_path):
    text = "roles: {prefill: {hosts: [a], instances: 2}, decode: {hosts: [a], instances: 2}, proxy: {hosts: [b]}}"
    path = written(tmp_path, text)
    with simulated(path):
        flags = ["--input-len", 64, "--output-len", 12, "--seconds", 0.5, "--concurrency", 8]
        said = cli("sweep", path, "--sim", "--set", f"{D}=1", "--splits", *flags)
        assert said.index("at most 2 loads") < said.index("Trying") and "simulated: no model ran" in said
        assert "--set roles.prefill.instances=1\n  --set roles.decode.instances=3" in said
        assert "stopped" in cli("status", expect=1)
