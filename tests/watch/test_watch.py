"""The watcher on small real servers, over real sshd."""

import fleet
from tests.deployment.servers import document, inventory, pids, server, states
from tests.lab import wait_for


def kill(host, deployment, role):
    host.kill(pids(deployment)[role, 0, 0])
    wait_for(lambda: states(deployment)[role] == "failed", f"{role} to be seen dead")


def test_once_mends_from_what_is_stored_and_leaves_alone_what_down_stopped(lab):
    host = lab.add("h1")
    path = inventory(lab, {"a": server(8001, before='echo "word: $WORD"'), "b": server(8002)})
    with fleet.load(path, set=["roles.a.env.WORD=kept"]) as deployment:
        deployment.up()
        path.write_text("not: [an inventory")
        assert deployment.watch(once=True) == fleet.Watched([])
        before = pids(deployment)
        kill(host, deployment, "a")
        done = lab.fleet("watch", "--once")
        assert "a.0 on h1 was killed by SIGKILL" in done.stdout and "a.0 is well again" in done.stdout
        assert states(deployment) == {"a": "ready", "b": "ready"} and pids(deployment)["b", 0, 0] == before["b", 0, 0]
        assert "word: kept" in [line.text for line in deployment.logs("a")]
        deployment.down()
        assert document(lab, "watch", "--once")["down"]
        assert states(deployment) == {"a": "stopped", "b": "stopped"}
