"""Installed outside the checkout, as a user would."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_fleet_brings_a_sample_up(source, tmp_path):
    def run(*argv):
        done = subprocess.run(list(map(str, argv)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    wanted = f"git+file://{ROOT}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (wanted,) = tmp_path.glob("npu_fleet-*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run(tmp_path / "venv/bin/pip", "install", "-q", "--no-compile", wanted)
    fleet = tmp_path / "venv/bin/fleet"
    run(fleet, "init", "a3-2node")
    try:
        assert "is up at" in run(fleet, "up", "a3-2node.yaml", "--sim")
    finally:
        run(fleet, "down")


def test_the_demo_shows_every_step_and_leaves_nothing(tmp_path):
    env = {
        **os.environ,
        "TMPDIR": str(tmp_path / "scratch"),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    (tmp_path / "scratch").mkdir()
    output = subprocess.check_output([ROOT / "scripts/demo.sh"], env=env, text=True)
    assert all(text in output for text in ("is up at", "你好", "decode | ", "is down: 3 stopped"))
    assert not list((tmp_path / "scratch").iterdir())
    assert str(tmp_path) not in subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)
