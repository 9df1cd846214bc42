"""The same playbooks through real ansible-core and through fleet, on the same lab hosts.

Compared: the counts, whether the run failed, everything under /w on the hosts, what was fetched, and every
variable whose name starts with r_.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import wait_for
from tests.playbook.material import collections, stock

CASES = Path(__file__).parent / "cases"
# Times, inode numbers and names with a time in them differ from run to run; the wording of messages is our own.
VOLATILE = {"start", "end", "delta", "elapsed", "atime", "mtime", "ctime", "inode", "date", "backup", "backup_file"}
VOLATILE |= {"cache_update_time", "cache_updated", "src", "extract_results", "results_file", "ansible_job_id"}
WORDING = {"msg", "diff"}
# Ansible's controller adds these to the result of a module, and fleet does not.
CONTROLLERS = {"invocation", "exception", "warnings", "deprecations"}
# Where Ansible gives one of these, fleet must too. Any other key of fleet's must be equal where both have it.
ESSENTIAL = {
    "rc",
    "stdout",
    "stdout_lines",
    "stderr",
    "results",
    "item",
    "stat",
    "exists",
    "status",
    "json",
    "attempts",
}
VERDICTS = ("changed", "failed", "skipped")

MAIN = """
- import_playbook: {case}.yaml
- hosts: all
  gather_facts: false
  tags: always
  vars:
    mine: "{{{{ hostvars[inventory_hostname] }}}}"
  tasks:
    - copy:
        content: "{{{{ mine | dict2items | selectattr('key', 'match', 'r_') | items2dict | to_json }}}}"
        dest: /tmp/seen.json
      check_mode: false
"""
SEED = "rm -rf /w /tmp/seen.json; mkdir -m 777 /w; printf 'a=1\\nb=2\\na=3\\nlast' > /w/old; chmod 640 /w/old"
LISTING = "cd /w; find . -printf '%p %y %m %u %g %l\\n' -type f -exec base64 -w0 {} ';' -printf '\\n'"
SERVER = """
import http.server, json
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        seen = [self.command, self.path, body, self.headers.get("X-Tag"), body and self.headers["Content-Type"]]
        self.send_response(404 if self.path == "/missing" else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"seen": seen}).encode())
    do_POST = do_GET
http.server.HTTPServer(("127.0.0.1", 8000), Echo).serve_forever()
"""


@pytest.fixture(scope="module")
def hosts(module_lab):
    found = module_lab.add_all(["n1", "n2", "n3"])
    found[0].write("/srv/echo.py", SERVER)
    found[0].spawn("exec python3 /srv/echo.py")
    wait_for(lambda: ":8000" in found[0].out("ss -ltn"), "the web server")
    stock(found[0])
    yield found
    for host in found:
        host.kill_ssh()


def with_ansible(lab, folder, options):
    environment = {
        **os.environ,
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
        "ANSIBLE_SSH_USETTY": "0",
        "ANSIBLE_SSH_CONTROL_PATH_DIR": str(lab.folder / "cp"),
        "ANSIBLE_SSH_COMMON_ARGS": f"-F none -o UserKnownHostsFile={lab.known_hosts}",
    }
    argv = [*lab.inside, Path(sys.executable).with_name("ansible-playbook"), folder / "main.yaml", *options]
    done = subprocess.run(argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert "PLAY RECAP" in done.stdout, done.stdout + done.stderr
    rows = re.findall(r"^(\S+) +: (ok=.*)", done.stdout.partition("PLAY RECAP")[2], re.MULTILINE)
    counts = {name: {word: int(n) for word, n in re.findall(r"(\w+)=(\d+)", row)} for name, row in rows}
    return counts, done.returncode == 0, done.stdout


def with_fleet(lab, folder, options):
    (Path.home() / ".ssh").mkdir(exist_ok=True)
    shutil.copy(lab.known_hosts, Path.home() / ".ssh/known_hosts")
    done = lab.fleet("run", folder / "main.yaml", *options, "--json", expect=None)
    assert "PLAY RECAP" in done.stderr, done.stderr
    return json.loads(done.stdout)["hosts"], done.returncode == 0, done.stderr


def observe(tool, lab, hosts, folder, options):
    shutil.rmtree(folder / "fetched", ignore_errors=True)
    for host in hosts:
        host.run(SEED)
    counts, succeeded, log = tool(lab, folder, options)
    files = {host.name: sorted(re.sub(r"\.\d+\.\S+~", "~", host.out(LISTING)).splitlines()) for host in hosts}
    fetched = {str(path): path.read_bytes() for path in folder.glob("fetched/**/*") if path.is_file()}
    seen = {host.name: json.loads(host.out("cat /tmp/seen.json 2>/dev/null || echo {}")) for host in hosts}
    return {"counts": counts, "succeeded": succeeded, "files": files, "fetched": fetched}, seen, log


def differences(ours, theirs, path, result=False, whole=False):
    """With `whole`, fleet's results must have every key that Ansible's have."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, f"{path}[{index}]", whole=whole)
    elif isinstance(ours, dict) and isinstance(theirs, dict):
        keys = ours.keys() | theirs.keys()
        if "changed" in theirs:
            ours, theirs = ({**one, **{key: bool(one.get(key)) for key in VERDICTS}} for one in (ours, theirs))
        if result := "changed" in theirs or (result and path.endswith(".stat")):
            needed = theirs.keys() - CONTROLLERS if whole else ESSENTIAL & theirs.keys()
            keys = ((ours.keys() & theirs.keys()) | needed) - VOLATILE - WORDING
        for key in sorted(keys):
            pair = (one.get(key, "<absent>") for one in (ours, theirs))
            yield from differences(*pair, f"{path}.{key}", result, whole)
    elif ours != theirs or type(ours) is not type(theirs):
        yield f"{path}: fleet {ours!r}, Ansible {theirs!r}"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("case", "inventory", "options"),
    [
        ("expressions", "hosts.ini", ""),
        slow("variables", "hosts.ini", '-e extra=1 -e {"typed":[1,true]} -e @PATH/parts/extra.yaml'),
        slow("variables", "hosts.yaml", "-e extra=1 -e typed=x --limit lab:!n2"),
        slow("commands", "hosts.ini", "--limit n1"),
        slow("files", "hosts.ini", "--limit n1"),
        slow("lines", "hosts.ini", "--limit n1"),
        slow("probes", "hosts.ini", "--limit n1"),
        slow("checking", "hosts.ini", "--limit n1 --check --diff"),
        slow("become", "hosts.ini", "--limit n1 -e ansible_user=carol"),
        slow("unreachable", "one-dead.ini", ""),
        slow("control", "hosts.ini", ""),
        slow("roles", "hosts.ini", ""),
        slow("includes", "hosts.ini", ""),
        slow("loops", "hosts.ini", "--limit n1"),
        slow("keywords", "hosts.ini", ""),
        slow("modules", "hosts.ini", "--limit n1"),
        slow("everyday", "hosts.ini", "--limit n1"),
        slow("failures", "hosts.ini", ""),
        slow("fatal", "hosts.ini", "--tags fatal"),
        slow("fatal", "hosts.ini", "--tags once"),
        slow("fatal", "hosts.ini", "--tags serial"),
        slow("tags", "hosts.ini", "--limit n1"),
        slow("tags", "hosts.ini", "--limit n1 --tags a,hidden --skip-tags b"),
        slow("tags", "hosts.ini", "--limit n1 --tags untagged"),
    ],
)
def test_fleet_does_what_ansible_does(module_lab, hosts, tmp_path, monkeypatch, case, inventory, options):
    folder = shutil.copytree(CASES, tmp_path / "cases")
    monkeypatch.setenv("ANSIBLE_CONFIG", str(folder / "ansible.cfg"))
    if case in ("loops", "modules"):
        monkeypatch.setenv("ANSIBLE_COLLECTIONS_PATH", str(collections()))
        shutil.make_archive(folder / "files/tree", "tar", folder / "files/tree")
    (folder / "main.yaml").write_text(MAIN.format(case=case))
    (folder / "files/tree/empty").mkdir(exist_ok=True)
    (folder / "files/big.bin").write_bytes(bytes(range(256)) * 9000)
    words = ["-i", folder / inventory, "-e", f"ansible_ssh_private_key_file={module_lab.key}"]
    words += options.replace("PATH", str(folder)).split()

    theirs, their_values, their_log = observe(with_ansible, module_lab, hosts, folder, words)
    ours, our_values, our_log = observe(with_fleet, module_lab, hosts, folder, words)

    print(their_log, our_log, sep="\n")
    assert theirs["succeeded"] == (case not in ("failures", "fatal", "keywords", "unreachable")), (
        "the case itself is broken"
    )
    assert not (found := "\n".join(differences(our_values, their_values, "", whole=case == "modules"))), found
    assert not (found := "\n".join(differences(ours["files"], theirs["files"], ""))), found
    for part in ours:
        assert ours[part] == theirs[part], part


def test_the_comparison_notices_a_difference():
    theirs = {"r": {"changed": True, "rc": 0, "stdout": "a", "start": "1"}, "n": 1}
    assert list(differences({"r": {**theirs["r"], "start": "2"}, "n": 1}, theirs, "")) == []
    found = differences({"r": {"changed": False, "stdout": "b"}, "n": "1"}, theirs, "")
    assert [line.partition(":")[0] for line in found] == [".n", ".r.changed", ".r.rc", ".r.stdout"]
    ours, theirs = {"changed": True}, {"changed": True, "uid": 0}
    assert [len(list(differences(ours, theirs, "", whole=whole))) for whole in (False, True)] == [0, 1]
