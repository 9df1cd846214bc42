"""Changes, crashes and colleagues, over real sshd."""

import json
import shutil
import tarfile

import pytest

import fleet
from fleet import assets
from tests.deployment.servers import document, inventory, pids, server, states, wait_until_idle
from tests.lab import PASSWORD, wait_for
from tests.lab.furnished import furnish_host


def test_plan_names_the_flag_and_up_restarts_only_what_it_touches(lab):
    lab.add("h1")
    with fleet.load(inventory(lab, {"a": server(8001, "--size", "1"), "b": server(8002), "c": server(8003)})) as old:
        old.up()
        before = pids(old)
        assert old.plan() == []
    path = inventory(lab, {"a": server(8001, "--size", "2", env={"X": "y"}), "b": server(8002), "d": server(8004)})
    with fleet.load(path) as new:
        assert new.plan() == [
            fleet.Change("a.0", "restart", ("--size: 1 → 2", "X: (none) → y")),
            fleet.Change("d.0", "start", ("not running on h1",)),
            fleet.Change("c.0", "remove", ("no longer in the inventory",)),
        ]
        assert pids(new) == before
        assert new.up(only="d").changed == 1
        assert new.up().changed == 2
        after = pids(new)
    assert after["b", 0, 0] == before["b", 0, 0] and after["a", 0, 0] != before["a", 0, 0]
    assert {role for role, _, _ in after} == {"a", "b", "d"}


def test_a_host_that_left_the_inventory_is_cleared_and_then_left_alone(lab):
    _, h2 = lab.add_all(2)
    lab.fleet("up", inventory(lab, {"a": server(8001, hosts=["h2"])}))
    path = inventory(lab, {"a": server(8001)}, hosts={"h1": {}})
    lab.fleet("up", path)
    wait_until_idle(h2)
    h2.power_off()
    assert "h2" not in lab.fleet("up", path).stdout
    lab.fleet("down")


def test_restart_and_down_use_what_was_launched_whatever_became_of_the_file(lab):
    host = lab.add("h1")
    path = inventory(lab, {"a": server(8001, "launched")})
    lab.fleet("up", path)
    path.write_text("not: [an inventory")
    assert document(lab, "restart", "a", "-i", path)["changed"] == 1
    assert lab.fleet("logs", "a").stdout == "a | serving launched\n"
    assert "Did you mean 'h1'" in lab.fleet("logs", "h11", expect=2).stderr
    path.unlink()
    assert "launched" in lab.fleet("show").stdout
    lab.fleet("down", "-i", path)
    wait_until_idle(host)


def test_up_mends_a_crash_a_sick_server_a_reboot_and_damaged_records(lab):
    host = lab.add("h1")
    with fleet.load(inventory(lab, {"a": server(8001, before="rm -f /tmp/sick")})) as deployment:

        def mended(state, detail):
            wait_for(lambda: states(deployment) == {"a": state}, state)
            assert detail in deployment.status().processes[0].detail
            assert deployment.up().changed == 1
            assert len([p for p in host.workload() if p.command.startswith("python3 -c \nimport http")]) == 1

        deployment.up()
        host.kill(pids(deployment)["a", 0, 0])
        mended("failed", "killed by SIGKILL")
        host.write("/tmp/sick", "")
        mended("failed", "answers 503")
        host.kill(*(process.pid for process in host.processes("/supervisor ")))
        mended("failed", "its supervisor died")
        host.run("find /var/tmp/fleet-0 -name '*.json' -exec truncate -s 9 {} +")
        mended("failed", "its record is damaged")
        deployment.close()
        host.reboot()
        mended("stopped", "rebooted")


def test_a_host_that_does_not_answer_is_unknown_never_stopped(lab):
    h1, h2 = lab.add_all(2)
    lab.fleet("up", inventory(lab, {"a": server(8001), "b": server(8002, hosts=["h2"])}))
    h2.run("kill $(cat /run/sshd.pid 2>/dev/null || pgrep -xo sshd)")
    assert [p["state"] for p in document(lab, "status", expect=4)["processes"]] == ["ready", "unknown"]
    assert "may still be running on h2" in lab.fleet("down", expect=4).stderr
    wait_until_idle(h1)
    lab.fleet("down", "--forget")
    assert lab.fleet("down").stdout == "Nothing is up.\n"


def test_a_colleague_reads_everything_and_changes_nothing_without_take_over(lab, tmp_path):
    h1, _ = lab.add_all(2)
    path = inventory(lab, {"a": server(8001), "b": server(8002, hosts=["h2"])})
    lab.fleet("up", path, env={"FLEET_OWNER": "first"})
    theirs = {"env": {"FLEET_HOME": str(tmp_path / "empty"), "FLEET_OWNER": "second"}}
    hosts = tmp_path / "lab.yaml"
    hosts.write_text(json.dumps({"ssh": lab.ssh(), "hosts": {"box": {"address": h1.address}}}))

    def essentials(status):
        return [{key: value for key, value in one.items() if key != "uptime"} for one in status["processes"]]

    assert essentials(document(lab, "status", "-i", hosts, **theirs)) == essentials(document(lab, "status"))
    assert lab.fleet("logs", "b", "-i", hosts, **theirs).stdout == "b | serving\n"
    assert lab.fleet("exec", "b", "-i", hosts, "--once", "--", "hostname", **theirs).stdout == "h2\n"
    (held,) = document(lab, "ls", "-i", hosts, **theirs)["holdings"]
    assert (held["deployment"], held["owner"], held["ports"]) == ("demo", "first", [8001])
    for verb in (["up", path], ["down", "-i", hosts], ["restart", "a", "-i", path]):
        assert "belongs to first" in lab.fleet(*verb, expect=3, **theirs).stderr
    assert "demo" in lab.fleet("up", path, "--name", "mine", expect=3, **theirs).stderr
    assert document(lab, "up", path, "--take-over", **theirs)["changed"] == 0
    assert "belongs to second" in lab.fleet("down", expect=3, env={"FLEET_OWNER": "first"}).stderr

    def owners():
        return {document(lab, "status")["owner"], *(held["owner"] for held in document(lab, "ls")["holdings"])}

    assert owners() == {"second"}
    lab.fleet("restart", "a", "--take-over", env={"FLEET_OWNER": "3"})
    assert owners() == {"3"}
    lab.fleet("down", env={"FLEET_OWNER": "3"})


def test_another_account_cannot_take_a_claimed_port_even_past_the_checks(lab):
    lab.add("h1")
    lab.fleet(
        "up",
        inventory(lab, {"a": {"command": ["sleep", "999"], "port": 8001, "ready": {"log": ""}}}),
        "--timeout",
        "0.2",
        expect=1,
    )
    path = inventory(lab, {"a": server(8001)}, name="theirs", ssh=lab.ssh("bob"))
    with fleet.load(path) as theirs, pytest.raises(fleet.Refused, match="demo"):
        theirs.up()


def test_two_files_with_one_name_do_not_take_each_other_down(lab, tmp_path):
    lab.add_all(2)
    first = inventory(lab, {"a": server(8001)}, hosts={"h1": {}}).rename(tmp_path / "first.yaml")
    lab.fleet("up", first, "--name", "demo")
    second = inventory(lab, {"a": server(8001, hosts=["h2"])}, hosts={"h2": {}})
    assert "another demo is up" in lab.fleet("up", second, expect=3).stderr
    lab.fleet("down", "-i", second)
    lab.fleet("status", "-i", "demo")


def test_hooks_run_around_the_steps_and_a_failing_one_stops_up(lab, tmp_path):
    h1, h2 = lab.add_all(2)
    hooks = {}
    for hook in ("before_launch", "after_verify", "after_down"):
        play = {
            "hosts": "all",
            "gather_facts": False,
            "tasks": [{"shell": f"echo {hook} >>/tmp/hooks; ! ls /tmp/veto"}],
        }
        (tmp_path / f"{hook}.yaml").write_text(json.dumps([play]))
        hooks[hook] = str(tmp_path / f"{hook}.yaml")
    roles = {"a": server(8001, before="echo launch >>/tmp/hooks"), "b": server(8002, hosts=["h2"])}
    with fleet.load(inventory(lab, roles, hooks=hooks)) as deployment:
        h2.write("/tmp/veto", "")
        with pytest.raises(fleet.Failed):
            deployment.up()
        h2.run("rm /tmp/veto")
        deployment.up()
        deployment.down()
    assert h1.read("/tmp/hooks").split() == ["before_launch", "before_launch", "launch", "after_verify", "after_down"]


def test_a_users_playbook_can_launch(lab, tmp_path):
    lab.add("h1")
    playbook = tmp_path / "mine.yaml"
    playbook.write_text("- hosts: all\n  gather_facts: false\n  tasks:\n    - launch:\n      run_once: true\n")
    lab.fleet("run", playbook, "-i", inventory(lab, {"a": server(8001)}))
    lab.fleet("status")


def test_exec_folds_hosts_and_enters_a_roles_environment(lab):
    lab.add_all(3)
    path = inventory(lab, {"a": server(8001, env={"WHO": "角色"}, hosts=["h1", "h2"])})
    assert lab.fleet("exec", "all", "-i", path, "--", "echo", "[red]$X").stdout == "h1, h2, h3\n[red]$X\n"
    lab.fleet("up", path)
    assert lab.fleet("exec", "a", "--", "echo $WHO").stdout == "h1, h2\n角色\n"
    assert lab.fleet("exec", "h2", "--", "echo x$WHO; exit 3", expect=1).stdout == "h2 (exit 3)\nx\n"
    assert lab.fleet("exec", "a", "--once", "--", "hostname; exit 9", expect=9).stdout == "h1\n"


def test_the_api_key_reaches_the_process_and_nothing_else(lab, tmp_path, monkeypatch):
    host = lab.add("h1")
    key = "sk-very-private-0123"
    leak = 'echo "key=$VLLM_API_KEY"; printf %s "$VLLM_API_KEY" | sha1sum >/tmp/seen'
    path = inventory(lab, {"serve": server(8001, before=leak)}, api_key_env="THE_KEY", verify=False)
    assert "THE_KEY, which is not set" in lab.fleet("up", path, expect=2).stderr
    monkeypatch.setenv("THE_KEY", key)
    outputs = [lab.fleet("up", path), lab.fleet("logs", env={"THE_KEY": ""}), lab.fleet("status", "--json")]
    assert host.read("/tmp/seen") == host.run("sha1sum", stdin=key).stdout
    assert "key=********" in outputs[1].stdout
    assert not any(key in done.stdout + done.stderr for done in outputs)
    assert not host.processes(key) and host.run(["grep", "-r", key, "/var/tmp"], check=False).returncode == 1
    lab.fleet("diagnose", "--bundle", tmp_path / "report.tar.gz", expect=None)
    with tarfile.open(tmp_path / "report.tar.gz") as bundle:
        members = {member.name: bundle.extractfile(member).read() for member in bundle}
    assert any(name.endswith("scripts/serve.0.0.sh") for name in members)
    assert not any(key.encode() in content for content in members.values())


def test_the_users_template_and_its_variables_are_part_of_the_fingerprint(lab, tmp_path):
    lab.add("h1")
    template = tmp_path / "mine.j2"
    template.write_text('{% extends "launch.sh.j2" %}{% block before_exec %}echo {{ vars.word }}\n{% endblock %}')
    path = inventory(lab, {"a": server(8001)}, templates={"launch": str(template)}, vars={"word": "one"})
    with fleet.load(path) as first, fleet.load(path, set="vars.word=two") as second:
        first.up()
        assert [line.text for line in first.logs()] == ["one", "serving"]
        assert first.plan() == []
        assert second.plan() == [fleet.Change("a.0", "restart", ("the template changed",))]


def test_a_down_that_could_not_restore_the_kernel_is_finished_by_the_next(lab):
    host = lab.add("h1")
    ssh, before = {**lab.ssh("alice"), "password_env": "SUDO_WORD"}, host.tuning()
    path = inventory(lab, {"a": server(8001)}, ssh=ssh, tuning={"sysctl": {"vm.swappiness": 1}})
    lab.fleet("up", path, env={"SUDO_WORD": PASSWORD})
    assert "needs root" in lab.fleet("down", expect=1, env={"SUDO_WORD": "wrong"}).stderr
    lab.fleet("down", env={"SUDO_WORD": PASSWORD})
    assert host.tuning() == before


def test_one_bad_answer_or_an_edited_gate_restarts_nothing(lab):
    host = lab.add("h1")
    path = inventory(lab, {"a": server(8001)})
    with (
        fleet.load(path) as deployment,
        fleet.load(path, set=["roles.a.ready.http=null", "roles.a.ready.tcp=9"]) as typo,
    ):
        deployment.up()
        host.write("/tmp/sick", "once")
        assert deployment.up().changed == 0 and not host.path("/tmp/sick").exists()
        with pytest.raises(fleet.Failed, match="not ready"):
            typo.up(timeout=0.3)
        assert deployment.up().changed == 0


def test_down_finds_a_process_whose_records_were_deleted(lab, tmp_path):
    host = lab.add("h1")
    path = inventory(lab, {"a": server(8001)})
    lab.fleet("up", path)
    assert "Did you mean 'demo'" in lab.fleet("down", "--name", "dmeo", expect=2).stderr
    host.run("rm -rf /var/tmp/fleet-*")
    (assets.home() / "deployments/demo.json").write_text("")
    assert "demo.json is damaged" in lab.fleet("down", expect=1).stderr
    assert document(lab, "down", "-i", path)["stopped"] == 1
    wait_until_idle(host)
    lab.fleet("down")


def test_the_inventory_can_give_a_new_way_to_log_in(lab, tmp_path):
    lab.add("h1")
    key = shutil.copy(lab.key, tmp_path / "old-key")
    lab.fleet("up", inventory(lab, {"a": server(8001)}, ssh={**lab.ssh(), "key": str(key)}))
    key.unlink()
    assert document(lab, "down", "-i", inventory(lab, {"a": server(8001)}))["stopped"] == 1


def test_only_does_not_start_onto_a_role_that_it_leaves_out(lab):
    lab.add("h1")
    lab.fleet("up", inventory(lab, {"a": server(8001), "b": server(8002)}))
    swapped = inventory(lab, {"a": server(8002), "b": server(8001)})
    assert "which b.0.0" in lab.fleet("up", swapped, "--only", "a", expect=3).stderr
    lab.fleet("status")


def test_hosts_with_one_address_and_two_logins_are_two_hosts(lab):
    h1, h2 = lab.add_all(2)
    hosts = {name: {"address": "127.0.0.1", "ssh": {"host": host.address}} for name, host in lab.hosts.items()}
    lab.fleet("up", inventory(lab, {"a": server(8001), "b": server(8002, hosts=["h2"])}, hosts=hosts))
    with fleet.load(inventory(lab, {"a": server(8001)}, hosts={"h1": hosts["h1"]})) as smaller:
        assert smaller.up().changed == 1
        assert smaller.down().stopped == 1
    wait_until_idle(h1, h2)


def test_ls_finds_npu_smi_off_the_path(lab):
    host = lab.add("h1", sshd="SetEnv PATH=/usr/bin:/bin")
    furnish_host(host, "ascend-a2")
    host.spawn("exec sleep 999 </dev/davinci3")
    wait_for(lambda: host.processes("sleep 999"))
    (held,) = document(lab, "ls", "-i", lab.inventory("hosts"))["holdings"]
    assert (held["devices"], held["deployment"]) == ([3], None)


def test_a_down_hook_that_was_broken_since_is_reported_and_stops_nothing_from_stopping(lab, tmp_path):
    host = lab.add("h1")
    hook = tmp_path / "hook.yaml"
    hook.write_text("- {hosts: all, gather_facts: false, tasks: [{shell: 'true'}]}")
    lab.fleet("up", inventory(lab, {"a": server(8001)}, hooks={"before_down": str(hook)}))
    hook.write_text("- {hosts: all, tasks: [{shel: 'true'}]}")
    said = lab.fleet("down", expect=2).stderr
    assert "hook.yaml:1" in said and "the rest of `down` was done" in said
    wait_until_idle(host)
    assert "Nothing is up" in lab.fleet("down").stdout


def test_restart_keeps_the_script_as_launched_when_its_template_has_changed_or_gone(lab, tmp_path):
    lab.add("h1")
    template = tmp_path / "mine.sh.j2"
    template.write_text('{% extends "launch.sh.j2" %}{% block before_exec %}echo first\n{% endblock %}')
    lab.fleet("up", inventory(lab, {"a": server(8001)}, templates={"launch": str(template)}))
    for change in (lambda: template.write_text(template.read_text().replace("first", "second")), template.unlink):
        change()
        lab.fleet("restart", "a")
        assert lab.fleet("logs", "a").stdout == "a | first\na | serving\n"
