import re
from pathlib import Path

import pytest

from fleet.errors import BadInput
from fleet.playbook import filters
from fleet.playbook.keywords import PLAY_KEYWORDS, TASK_KEYWORDS
from fleet.playbook.loader import load_playbook
from fleet.playbook.lookups import LOOKUPS
from fleet.playbook.model import walk
from fleet.playbook.steps import METAS
from fleet.playbook.variables import extra_variables
from fleet.tasks.builtin import TASKS
from tests.playbook.support import write

HEAD = "- hosts: all\n  tasks:\n  - debug:\n"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("  - apt: {name: x}", 4, "'apt' is not a supported task"),
        ("  - shel: ls", 4, "Did you mean 'shell'?"),
        ("  - file: path=x\n    async: 5", 5, "async is not supported for file"),
        ("  - copy:\n      dest: x\n      validate: x", 6, "not a supported option of copy"),
        ("  - file: path=x stat=absent", 4, "Did you mean 'state'?"),
        ("  - file: {path: x, state: hard}", 4, "'hard' is not supported"),
        ("  - file: {state: absent}", 4, "'path' is missing"),
        ("  - copy: {dest: x}", 4, "either src or content"),
        ("  - lineinfile: {path: x}", 4, "needs line"),
        ("  - shell: ls\n    command: ls", 4, "found shell and command"),
        ("  - shell: ls\n    shell: pwd", 5, "'shell' is repeated"),
        ("  - shell: ls\n    become: maybe", 5, "neither true nor false"),
        ("  - shell: ls\n    become_method: su", 5, "'su' is not supported"),
        ("  - shell: ls\n    notify: nobody", 4, "no handler 'nobody'"),
        ("  - shell: ls\n    when: a ==", 5, "unexpected"),
        ("  - shell: ls\n    when: a is mount", 5, "the test 'mount'"),
        ("  - shell: ls\n    loop: 3", 5, "over a list"),
        ("  - shell: ls\n    delay: 5s", 5, "must be a number"),
        ("  - shell: ls\n    loop_control: {break_when: a}", 5, "'break_when'"),
        ("  - shell: '{% if a %}{{ a | json_query(1) }}{% endif %}'", 4, "the filter 'json_query'"),
        ("  - shell: \"{{ a | map('ipaddr') }}\"", 4, "the filter 'ipaddr'"),
        ("  - shell: \"{{ lookup('url', 'x') }}\"", 4, "the lookup 'url'"),
        ("  - shell: {{ a }}", 4, "Quote a value"),
        ("  - shell: !vault x", 4, "!vault"),
        ("  - shell：ls", 2, "full-width colon"),
        ("\t- shell: ls", 4, "a tab"),
        ("  - meta: refresh_inventory", 4, "refresh_inventory"),
        ("  - import_tasks: nothing.yaml", 4, "there is no file"),
        ("  - import_tasks: play.yaml", 4, "imports itself"),
        ("  - block: []\n    loop: [1]", 5, "block keyword"),
        ("  order: sorted", 4, "play keyword"),
        ("  roles: [x]", 4, "there is no role 'x'"),
        ("  - include: x.yaml", 4, "Write include_tasks"),
        ("  - pause: {prompt: 'Go on?'}", 4, "cannot wait for an answer"),
        ("  serial: some", 4, "serial cannot be"),
        ("  vars: {ansible_user: bob}", 4, "Set it in the inventory"),
        ("  vars: &a {b: *a}", 4, "past the limit"),
        ("  vars: " + "[" * 100, 4, "past the limit"),
        ("- tasks: []", 4, "no 'hosts'"),
    ],
)
def test_what_we_lack_is_refused_with_its_file_and_line(tmp_path, text, line, words):
    path = write(tmp_path, HEAD + text)
    with pytest.raises(BadInput) as caught:
        load_playbook(path, TASKS)
    assert caught.value.message.startswith(f"{path}:{line}: ")
    assert words in str(caught.value)


def test_a_template_file_is_checked_before_anything_runs(tmp_path):
    write(tmp_path, "fine\n{{ a | nope }}", "t.j2")
    with pytest.raises(BadInput, match=r"play.yaml:4: .*t.j2:2: the filter 'nope'"):
        load_playbook(write(tmp_path, HEAD + "  - template: {src: t.j2, dest: x}"), TASKS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_playbook_saved_on_windows_loads_the_same(tmp_path, encoding):
    path = tmp_path / "play.yaml"
    path.write_bytes("- hosts: all\r\n  tasks:\r\n  - shell: |\r\n      echo 你好\r\n      ls\r\n".encode(encoding))
    (play,) = load_playbook(path, TASKS)
    assert {"cmd": "echo 你好\nls\n"} in [step.args for step in walk(play.steps)]


def test_a_broken_ansible_cfg_is_only_a_warning(tmp_path, caplog):
    write(tmp_path, "roles_path = roles", "ansible.cfg")
    assert load_playbook(write(tmp_path, HEAD), TASKS)
    assert "ansible.cfg is not used" in caplog.text and "line: 1" in caplog.text


def test_extra_variables_are_text_unless_given_as_a_map(tmp_path):
    file = write(tmp_path, "c: [1]", "more.yaml")
    assert extra_variables(["a=1 s='x y'", '{"b": 1}', f"@{file}"]) == {"a": "1", "s": "x y", "b": 1, "c": [1]}
    with pytest.raises(BadInput, match="expected key=value"):
        extra_variables(["oops"])


def test_the_manual_lists_all_that_is_supported():
    manual = (Path(__file__).parents[2] / "docs/playbooks.md").read_text()
    listed = set(re.findall(r"`(\w+)`", manual))
    listed |= {f"with_{name}" for name in LOOKUPS if name in listed}
    assert {*PLAY_KEYWORDS, *TASK_KEYWORDS, *METAS, *filters.FILTERS, *filters.TESTS} - listed == set()
    for name, task in TASKS.items():
        row, *_ = re.findall(rf"^\| `{name}` \|(.*)", manual, re.MULTILINE)
        assert set(task.options) <= set(re.findall(r"`(\w+)`", row)), name
