"""What the controller makes of refs and trees, with real git."""

import pytest

from fleet.errors import BadInput, Failed
from fleet.events import ignore
from fleet.inventory import Install
from fleet.remote import layers
from fleet.tasks.image.dockerfile import ignorer
from fleet.tasks.install import git as sources
from fleet.tasks.install import packages
from tests.prepare.support import commit, git, project, write


@pytest.fixture
def repository(tmp_path, monkeypatch):
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    commit(tmp_path / "fork", project("fork"))
    git(tmp_path / "fork", "config", "uploadpack.allowFilter", "true")
    return tmp_path / "fork"


def test_every_kind_of_ref_is_resolved_and_checked_out(repository):
    url, tagged = repository.as_uri(), git(repository, "rev-parse", "HEAD")
    git(repository, "tag", "--annotate", "--message=Release", "v0.14.0rc1")
    head = commit(repository, {"word": "head"})
    assert sources.check_out("fork", url, tagged)[1] == ("0.14.0rc1", "0.14.0rc1")
    proposed = commit(repository, {"word": "proposed"})
    git(repository, "update-ref", "refs/pull/7/head", proposed)
    git(repository, "update-ref", "refs/heads/main", head)

    refs = {"main": head, "HEAD": head, "v0.14.0rc1": tagged, tagged[:8]: tagged, tagged: tagged}
    refs |= dict.fromkeys(["pull/7/head", "refs/pull/7/head", "pull/7"], proposed)
    assert {ref: sources.resolve("fork", url, ref) for ref in refs} == refs
    tree, (_, version) = sources.check_out("fork", url, proposed)
    assert b"".join(tree.chunks("word")) == b"proposed"
    assert version == f"0.14.0rc2.dev2+g{proposed[:7]}"
    assert "word" not in sources.check_out("fork", url, tagged)[0].files


def test_missing_refs_and_repositories_are_explained(repository):
    with pytest.raises(BadInput, match=r"(?s)no branch, tag or commit 'mian'.*Did you mean 'main'"):
        sources.resolve("fork", str(repository), "mian")
    with pytest.raises(BadInput, match="has no commit 1111"):
        sources.check_out("fork", repository.as_uri(), "1" * 40)
    with pytest.raises(Failed, match="git could not read"):
        sources.resolve("fork", f"{repository}-gone", "main")


def test_submodules_come_along(repository, tmp_path):
    commit(tmp_path / "catlass", {"include/a.h": "a"})
    git(repository, "submodule", "add", "../catlass", "csrc/third_party/catlass")
    head = commit(repository, {})
    fetched, _ = sources.check_out("fork", repository.as_uri(), head)
    assert "csrc/third_party/catlass/include/a.h" in fetched.files
    assert packages.local("fork", Install(path=str(repository)), ignore).tree.files == fetched.files

    git(repository, "submodule", "deinit", "--all", "--force")
    events = []
    packages.local("fork", Install(path=str(repository)), events.append)
    assert "git submodule update" in events[0].text


@pytest.mark.parametrize(
    ("edit", "redeploys", "recompiles"),
    [
        ({"build.log": "ignored", "fork/__pycache__/a.pyc": ""}, False, False),
        ({"fork/__init__.py": "edited"}, True, False),
        ({"fork/新.py": "untracked", "README.md": "", "tests/data.json": ""}, True, False),
        ({"csrc/kernel.c": None}, True, True),
        ({"csrc/generate.py": ""}, True, True),
        ({"setup.py": "edited"}, True, True),
        ({"requirements.txt": "numpy"}, True, True),
        ({"another/__init__.py": ""}, True, True),
    ],
)
def test_what_an_uncommitted_edit_costs(repository, edit, redeploys, recompiles):
    commit(repository, {".gitignore": "*.log"})
    before = packages.local("fork", Install(path=str(repository)), ignore).step("")
    after = packages.local("fork", Install(path=str(write(repository, edit))), ignore).step("")
    assert (before["id"] != after["id"], before["native"] != after["native"]) == (redeploys, recompiles)


def test_a_file_that_changes_while_it_is_sent_is_noticed(repository):
    tree = packages.local("fork", Install(path=str(repository)), ignore).tree
    write(repository, {"setup.py": "edited"})
    with pytest.raises(Failed, match="changed while it was being sent"):
        list(tree.chunks("setup.py"))


def test_dockerignore_drops_only_what_surely_stays_out():
    ignored = ignorer("data\n!data/keep\n# note\n**/*.log\n/weights/\n")
    paths = ["data", "a.log", "x/y/a.log", "weights", "x/weights", ".git"]
    assert list(filter(ignored, paths)) == ["a.log", "x/y/a.log", "weights", ".git"]


def test_an_image_is_its_layers_and_config_however_an_engine_spells_them():
    plain = layers.digest(["a"], {"Cmd": ["x"]})
    assert plain == layers.digest(["a"], {"Cmd": ["x"], "Hostname": "h", "Labels": None, "User": ""})
    assert plain not in (layers.digest(["b"], {"Cmd": ["x"]}), layers.digest(["a"], {"Cmd": ["y"]}))


def test_a_layer_that_comes_again_higher_up_is_still_sent():
    assert layers.spare(["a", "b", "c", "a"], held=2) == {"b"}
