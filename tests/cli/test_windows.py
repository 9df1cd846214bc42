"""fleet with the modules hidden that Windows lacks. Nothing here runs on Windows itself."""

import subprocess
import sys

import pytest

from fleet import assets

WITHOUT_UNIX = """
import os, subprocess, sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
del os.getuid, os.geteuid, os.fchmod, os.killpg, os.uname
from fleet.cli import main
main()
"""
SAMPLE = assets.shipped("inventories") / "a3-2node.yaml"
WORKING = ["--help", "init", "schema", "render SAMPLE", "diagnose launch.sh", "import launch.sh -o new.yaml"]
REFUSED = ["up SAMPLE --sim", "status", "logs", "ask x", "down", "restart x", "plan SAMPLE --sim", "check SAMPLE --sim"]
REFUSED += ["diagnose", "ls", "show", "exec x -- true", "shell x"]


def fleet(line, folder):
    (folder / "launch.sh").write_text("export ASCEND_RT_VISIBLE_DEVICES=0\nvllm serve /m --host 198.51.100.1\n")
    words = [str(SAMPLE) if word == "SAMPLE" else word for word in line.split()]
    return subprocess.run([sys.executable, "-c", WITHOUT_UNIX, *words], cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("line", WORKING)
def test_what_needs_no_host_works(line, tmp_path):
    done = fleet(line, tmp_path)
    assert done.returncode == 0 and done.stdout, done.stderr


@pytest.mark.parametrize(
    "line", ["run play.yaml -i SAMPLE --sim", *(pytest.param(line, marks=pytest.mark.slow) for line in REFUSED)]
)
def test_the_rest_names_wsl(line, tmp_path):
    done = fleet(line, tmp_path)
    assert done.returncode == 2 and "WSL" in done.stderr and "Traceback" not in done.stderr, done.stderr
