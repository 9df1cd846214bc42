"""What `logs`, `diagnose` and a failing `up` say, over real sshd."""

import json

import pytest

import fleet
from tests.deployment.servers import document, inventory, pids, server, states
from tests.lab import BASE_IMAGE, wait_for


def test_diagnose_names_the_hosts_that_it_cannot_read_and_a_process_that_was_killed(lab):
    h1, h2, h3 = lab.add_all(3)
    roles = {"a": server(8001), "b": server(8001, hosts=["h2"]), "c": server(8001, hosts=["h3"])}
    path = inventory(lab, roles)
    with fleet.load(path, name="mine") as deployment:
        deployment.up()
        assert deployment.diagnose().cause is None
        pid = pids(deployment)["a", 0, 0]
    lab.fleet("check", path, "--name", "mine")
    assert "8001" in lab.fleet("check", path, expect=3).stdout
    h2.power_off()
    h3.power_off()
    assert "no failure was found, but the logs on h2, h3" in lab.fleet("diagnose", "--name", "mine", expect=4).stderr
    assert "the logs on h2, h3" in lab.fleet("logs", expect=4).stderr
    h1.kill(pid)
    h2.boot()
    done = lab.fleet("diagnose", "--json", expect=1)
    found = json.loads(done.stdout)
    assert (found["cause"]["source"], found["cause"]["kind"]) == ("a on h1", "engine-killed")
    assert "its host rebooted" in found["fallout"][0]["line"] and "h3" in done.stderr


def test_a_failing_health_check_is_a_failure_and_a_clean_down_is_not(lab):
    host = lab.add("h1")
    with fleet.load(inventory(lab, {"a": server(8001)})) as deployment:
        deployment.up()
        host.write("/tmp/sick", "")
        assert deployment.diagnose().cause.line == "The process runs, but / answers 503"
        deployment.down()
        assert deployment.diagnose().cause is None


def test_a_syntax_error_gets_one_attempt_and_one_traceback(lab):
    for host in lab.add_all(2):
        host.write("/tmp/fork.py", "def f(:\n")
    role = {"command": ["python3", "-c", "import fork"], "workdir": "/tmp", "ready": {"log": "never"}}
    done = lab.fleet("up", inventory(lab, {"a": {**role, "hosts": ["h1", "h2"]}}), expect=1)
    assert "attempt 1 of 3, not retried" in done.stderr and '"/tmp/fork.py", line 1' in done.stderr
    assert (done.stdout + done.stderr).count("Traceback") == 1


def test_our_health_checks_are_left_out_and_another_hosts_stay(lab):
    h1, h2 = lab.add_all(2)
    role = {"command": ["python3", "-m", "http.server", "8001"], "port": 8001, "ready": {"http": "/"}}
    with fleet.load(inventory(lab, {"a": role}, verify=False)) as deployment:
        deployment.up()
        h2.run(["python3", "-c", f"import urllib.request; urllib.request.urlopen('http://{h1.address}:8001/')"])
        deployment.status()
        (line,) = deployment.logs(lines=1, grep="GET")
        assert line.text.startswith(h2.address)
    assert lab.fleet("logs", "-n", "1", "--health-checks").stdout.startswith(f"a | {h1.address} ")


@pytest.mark.slow
def test_what_docker_and_the_kernel_do_to_a_container_is_named(lab):
    host = lab.add("h1", docker=True)
    host.load_image()

    def role(code, *options):
        keys = {"image": BASE_IMAGE, "container": {"args": list(options)}, "retries": 0}
        return {"command": ["python3", "-c", code], "ready": {"log": "^up"}, **keys}

    def failure(name, *arguments):
        return document(lab, "up", inventory(lab, {"a": role(*arguments)}, name=name), expect=1)["error"]

    # The container's own limit of 64 MB is all that runs out.
    greedy = "import time; time.sleep(6); b'x' * 200_000_000"
    error = failure("greedy", greedy, "--memory=64m", "--memory-swap=64m")
    assert "Killed process" in error["evidence"] and "ran out of RAM" in error["fix"]
    assert document(lab, "diagnose", "--name", "greedy", expect=1)["cause"]["kind"] == "host-oom"

    # The kernel's line about that neighbour is seconds old.
    idle = role("import time; print('up'); time.sleep(999)")
    with fleet.load(inventory(lab, {"a": idle}, name="idle", verify=False)) as deployment:
        deployment.up()
        host.docker("kill", host.docker("ps", "-q", "--filter", "label=fleet.deployment=idle"))
        wait_for(lambda: states(deployment) == {"a": "failed"}, "the failure")
        assert deployment.diagnose().cause.kind == "engine-killed"

    threads = (
        "import threading, time\nfor _ in range(99): threading.Thread(target=time.sleep, args=[9], daemon=True).start()"
    )
    assert "--pids-limit" in failure("limited", threads, "--pids-limit=40")["fix"]
    no_clone3 = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["clone3"], "action": "SCMP_ACT_ERRNO"}]}
    host.write("/tmp/old.json", json.dumps(no_clone3))
    assert "clone3" in failure("old", threads, "--security-opt=seccomp=/tmp/old.json")["fix"]
