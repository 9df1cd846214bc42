"""What the controller makes of refs and trees, with real git."""

import os

import pytest

from fleet.errors import BadInput, Failed
from fleet.events import ignore
from fleet.inventory import Install
from fleet.prepare.image.dockerfile import ignorer
from fleet.prepare.install import git as sources
from fleet.prepare.install import packages
from fleet.prepare.install.advice import advice_for
from fleet.prepare.staging import stage
from fleet.remote.prepare import layers
from fleet.transfer import CONTROLLER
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
    assert tree.read("word") == b"proposed"
    assert version == f"0.14.0rc2.dev2+g{proposed[:7]}"
    assert "word" not in sources.check_out("fork", url, tagged)[0].files


def test_missing_refs_and_repositories_are_explained(repository):
    with pytest.raises(BadInput, match=r"(?s)no branch, tag or commit 'mian'.*Did you mean 'main'"):
        sources.resolve("fork", str(repository), "mian")
    with pytest.raises(BadInput, match="has no commit 1111"):
        sources.check_out("fork", repository.as_uri(), "1" * 40)
    with pytest.raises(Failed, match="git could not read"):
        sources.resolve("fork", f"{repository}-gone", "main")


@pytest.mark.parametrize(
    ("tag", "release", "following"),
    [
        ("v0.14.1+npu", "0.14.1", "0.14.2"),
        ("v0.14.1-internal", "0.14.1", "0.14.2"),
        ("0.14.1_b-2-gabc", "0.14.1", "0.14.2"),
        ("v0.14.0-rc1", "0.14.0rc1", "0.14.0rc2"),
        ("v0.14.0rc1.fix", "0.14.0rc1", "0.14.0rc2"),
        ("v0.7.3.post1", "0.7.3.post1", "0.7.3.post2"),
    ],
)
def test_a_forks_own_suffix_is_dropped_and_other_tags_are_passed_over(repository, tag, release, following):
    git(repository, "tag", tag)
    assert sources.version(repository) == (release, release)
    head = commit(repository, {})
    for other in ("2026-01-05", "v0.15.x", "v0.15.0.dev0", "gateway-v0.3.1"):
        git(repository, "tag", other)
    assert sources.version(repository) == (release, f"{following}.dev1+g{head[:7]}")


def test_an_unpacked_source_release_keeps_its_version(tmp_path):
    folder = write(tmp_path / "vllm", {**project("vllm"), "PKG-INFO": "Name: vllm\nVersion: 0.14.1+cu129\n"})
    package = packages.local("vllm", Install(path=str(folder)), ignore)
    package.fetch(ignore)
    assert (package.step("", "cpu")["version"], package.checkout) == ("0.14.1", None)


def test_a_work_tree_is_shown_as_git_shows_it(repository):
    def checkout(files, folder=repository):
        write(repository, files)
        return packages.local("fork", Install(path=str(folder)), ignore).checkout

    head = git(repository, "rev-parse", "--short=12", "HEAD")
    assert checkout({"fork/__pycache__/a.pyc": ""}) == head
    assert checkout({"new/新.py": ""}) == f"{head} with edits"
    assert checkout({}, repository / "fork") == head
    assert checkout({"new/新.py": None, "setup.py": "edited"}) == f"{head} with edits"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_colleagues_repository_gets_gits_own_remedy(repository):
    os.chown(repository, 12345, 12345)
    with pytest.raises(Failed) as raised:
        packages.local("fork", Install(path=str(repository)), ignore)
    assert f"git config --global --add safe.directory {repository}" in raised.value.fix


MISSING = "ERROR: No matching distribution found for numpy<2"
RETRYING = "WARNING: Retrying (Retry(total=4)) after connection broken by 'NewConnectionError(...)'\n"


@pytest.mark.parametrize(
    ("log", "env", "advice"),
    [
        (RETRYING + MISSING, {}, "If the host is offline"),
        (RETRYING + MISSING, {"PIP_INDEX_URL": "http://index"}, "cannot reach the index"),
        (MISSING, {"PIP_INDEX_URL": "http://index"}, "The index has no numpy<2"),
        (MISSING, {"PIP_NO_INDEX": "1"}, "Add numpy<2 to the folder"),
        (f"The repository located at index is not a trusted or secure host\n{MISSING}", {}, "HTTP index at index"),
        ("error: downloading 'https://example.invalid/include.zip' failed", {}, "The build itself downloads"),
        ("ImportError: libascend_hal.so: cannot open shared object file", {}, "devlib"),
    ],
)
def test_advice_fits_the_cause_and_what_is_already_set(log, env, advice):
    assert advice in advice_for(log, env)


def test_a_compilers_error_gets_no_advice_about_the_network():
    assert advice_for(RETRYING + "kernel.c:1: error: no such type", {}) == ""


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
    before = packages.local("fork", Install(path=str(repository)), ignore).step("", "cpu")
    after = packages.local("fork", Install(path=str(write(repository, edit))), ignore).step("", "cpu")
    assert (before["id"] != after["id"], before["native"] != after["native"]) == (redeploys, recompiles)


def test_a_file_that_changes_while_it_is_sent_is_noticed(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("FLEET_ROOT", str(tmp_path))
    tree = packages.local("fork", Install(path=str(repository)), ignore).tree
    write(repository, {"setup.py": "edited"})
    with pytest.raises(Failed, match="changed while it was being sent"):
        stage([tree], "name", [CONTROLLER], "the forks", ignore)


def test_dockerignore_drops_only_what_surely_stays_out():
    ignored = ignorer("data\n!data/keep\n# note\n**/*.log\n/weights/\n")
    paths = ["data", "a.log", "x/y/a.log", "weights", "x/weights", ".git"]
    assert list(filter(ignored, paths)) == ["a.log", "x/y/a.log", "weights", ".git"]


def test_an_image_is_its_layers_and_config_however_an_engine_spells_them():
    plain = layers.digest(["a"], {"Cmd": ["x"]})
    assert plain == layers.digest(["a"], {"Cmd": ["x"], "Hostname": "h", "Labels": None, "User": ""})
    assert plain not in (layers.digest(["b"], {"Cmd": ["x"]}), layers.digest(["a"], {"Cmd": ["y"]}))


def test_a_layer_that_comes_again_higher_up_is_still_sent():
    assert layers.skippable_layers(["a", "b", "c", "a"], held=2) == {"b"}
