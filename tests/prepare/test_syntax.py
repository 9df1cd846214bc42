"""A fork whose Python does not compile is refused, by the Python that would run it."""

import pytest

from fleet.errors import Refused
from fleet.prepare.install.packages import importable
from tests.prepare.support import commit, prepare, project, serving, write
from tests.ssh.test_hosts import python_prefix


def files(*paths):
    return dict.fromkeys(paths, ("file", "hash"))


def test_only_what_an_import_can_reach_is_compiled():
    reached = ["my_fork/__init__.py", "my_fork/no_init/deep.py", "second/__init__.py", "second/x.py"]
    others = ["setup.py", "tests/__init__.py", "tools/__init__.py", "csrc/template.py", "examples/a.py", "loose/a.py"]
    others += ["my_fork/tests/bad.py", "my_fork/old-copy.py", "my_fork/data.json", "my_fork/.hidden/a.py"]
    tree = {**files(*reached, *others), "my_fork/link.py": ("link", "hash")}
    assert importable(tree, "", "my-fork") == reached


@pytest.mark.parametrize(
    ("project_folder", "reached", "others"),
    [
        ("python/", ["python/sglang/__init__.py"], ["kernel/__init__.py", "python/setup.py"]),
        ("", ["src/pkg/__init__.py", "src/pkg/a.py"], ["noxfile.py"]),
        ("", ["server.py"], ["docs/conf.py"]),
    ],
)
def test_the_usual_layouts_are_known(project_folder, reached, others):
    assert importable(files(*reached, *others), project_folder, "sglang") == reached


def test_a_dry_run_names_file_and_line_and_sends_only_what_changed(lab, tmp_path):
    host = lab.add("a")
    tree = write(tmp_path / "fork", {**project("fork"), "fork/gbk.py": "# coding: gbk\nA = '中'\n".encode("gbk")})
    write(tree, {"fork/warns.py": "A = '\\d'\n", "examples/old.py": "print 'two'\n"})
    path = serving(lab, "syntax", [host], install={"fork": {"path": str(tree)}})

    def sent(done):
        return [event.text for event in done.events if event.text.startswith("received")]

    assert sent(prepare(path, "install", check=True)) != []
    assert sent(prepare(path, "install", check=True)) == []
    write(tree, {"fork/模型.py": "A = 1\nreturn A\n", "fork/null.py": "A = 1\0"})
    for _ in range(2):  # a failure is not remembered as a pass
        with pytest.raises(Refused, match=r"(?s)install\.fork does not compile.*null\.py:1: .*模型\.py:2: SyntaxError"):
            prepare(path, "install", check=True)
    write(tree, {"fork/模型.py": "A = 2\n", "fork/null.py": None})
    assert sent(prepare(path, "install", check=True)) == ["received 6 B"]


def test_the_check_can_be_skipped(lab, tmp_path):
    tree = write(tmp_path / "fork", {**project("fork"), "fork/unused.py": "return 1\n"})
    path = serving(lab, "skipped", [lab.add("a")], install={"fork": {"path": str(tree)}})
    with pytest.raises(Refused, match="--skip-check fork-syntax"):
        prepare(path, "install", check=True)
    assert prepare(path, "install", check=True, skip_checks=("fork-syntax",)).changed


@pytest.mark.slow
def test_the_engines_python_is_the_judge_and_not_the_controllers(lab, tmp_path):
    old = python_prefix("3.7")
    host, fork = lab.add("a", share=[old]), tmp_path / "fork"
    commit(fork, {**project("fork"), "fork/new.py": "\nif (a := 1):\n    pass\n"})
    install = {"fork": {"git": str(fork)}}
    on_old = serving(lab, "old", [host], python=f"{old}/bin/python3.7", install=install)
    with pytest.raises(Refused, match=r"(?s)with Python 3\.7\.\d+ on a.*fork/new\.py:2: SyntaxError.*--update"):
        prepare(on_old, "install")
    assert prepare(serving(lab, "new", [host], install=install), "install", check=True).changed
    with pytest.raises(Refused):  # in a dry run too, now that the repository is cloned
        prepare(on_old, "install", check=True)
