"""A mistake in a call to a host is found before anything runs."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fleet.remote.work import MARKS

ROOT = Path(__file__).parents[2]
MISSPELT = """\
from fleet.remote.prepare import weights
from fleet.ssh import Link
from fleet.ssh.inner import InnerLink


def ask(link: {kind}) -> None:
    link.call(weights.inspect_folder, path="/m", exclude=[])["whole"]
    link.call(weights.inspect_foldr, path="/m", exclude=[])
    link.call(weights.inspect_folder, path="/m", exclude=[], revison="main")
    link.call(weights.inspect_folder, path="/m", exclude=[])["hole"]
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Link", "InnerLink"])
def test_a_misspelt_function_argument_or_result_key_fails_mypy(tmp_path, kind):
    caller = tmp_path / "caller.py"
    caller.write_text(MISSPELT.format(kind=kind))
    mypy = [sys.executable, "-m", "mypy", f"--cache-dir={tmp_path.parent}/mypy", caller]
    said = subprocess.run(mypy, cwd=ROOT, capture_output=True, text=True).stdout
    errors = re.findall(r'caller\.py:(\d+): error: [^"]*"(\w+)"', said)
    assert errors == [("8", "inspect_foldr"), ("9", "revison"), ("10", "hole")], said


def calls_to_hosts():
    """Each `.call(FUNCTION, ...)` and `.stream(FUNCTION, ...)` of the controller: its file, and FUNCTION."""
    for path in (ROOT / "fleet").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("call", "stream") and node.args:
                yield path.relative_to(ROOT), node.args[0]


def test_no_call_names_its_function_by_a_string():
    calls = list(calls_to_hosts())
    assert len(calls) > 50
    assert [f"{path}:{first.lineno}" for path, first in calls if isinstance(first, ast.Constant | ast.JoinedStr)] == []


def test_each_function_that_is_called_says_what_it_does():
    """Without its mark, long work would be taken for quick work, and cut short."""
    functions = []
    for path, first in calls_to_hosts():
        if isinstance(first, ast.Attribute) and isinstance(first.value, ast.Name) and path.parts[1] != "ssh":
            caller = importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
            if inspect.ismodule(module := vars(caller).get(first.value.id)):
                functions.append(getattr(module, first.attr))
    assert len(functions) > 40
    assert [function for function in functions if function not in MARKS] == []
    for function, (_, _, _, shows, _) in MARKS.items():
        assert not shows or shows in inspect.signature(function).parameters, function
