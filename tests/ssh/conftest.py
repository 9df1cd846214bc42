from pathlib import Path

import pytest

from fleet.ssh import bootstrap


@pytest.fixture(autouse=True)
def _sample_module(monkeypatch):
    """Lets tests call the functions of sample.py on a host."""
    real, sample = bootstrap.remote_source, Path(__file__).with_name("sample.py").read_text(encoding="utf-8")
    monkeypatch.setattr(bootstrap, "remote_source", lambda name: sample if name == "sample" else real(name))


@pytest.fixture
def dot_ssh():
    folder = Path.home() / ".ssh"
    folder.mkdir()
    return folder
