"""The systemd unit, and the flags that do not go together."""

import os
import shutil
import subprocess
import sys

import pytest

from fleet.cli.watch import systemd_unit


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_reads_odd_paths_as_text(tmp_path, monkeypatch):
    folder = tmp_path / '模型 100%h "x" \\n'
    folder.mkdir()
    (folder / "$HOME.yaml").touch()
    python = tmp_path / "my %u python"
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setenv("FLEET_HOME", str(folder))
    unit = tmp_path / "fleet-watch-demo.service"
    unit.write_text(systemd_unit("demo", str(folder / "$HOME.yaml")), encoding="utf-8")

    def verify(**env):
        argv = ["systemd-analyze", "verify", "--man=no", unit]
        return subprocess.run(argv, env={**os.environ, **env}, capture_output=True, text=True, check=True)

    assert "fleet-watch" not in verify().stderr
    parsed = verify(SYSTEMD_LOG_LEVEL="debug").stdout
    assert f"Environment: FLEET_HOME={folder}\n" in parsed and "Restart: always" in parsed
    (command,) = [line for line in parsed.splitlines() if "Command Line:" in line]
    assert "my %u python" in command and "100%h" in command and "$$HOME.yaml" in command.replace("\\", "")


@pytest.mark.parametrize("flags", [["--json"], ["--once", "--systemd"]])
def test_flags_that_do_not_go_together_are_refused(flags):
    done = subprocess.run([sys.executable, "-m", "fleet", "watch", *flags], capture_output=True, text=True)
    assert done.returncode == 2 and "--once" in done.stderr
