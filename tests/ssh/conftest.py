from pathlib import Path

import pytest

from fleet.ssh import bootstrap


@pytest.fixture(autouse=True)
def _sample_module(monkeypatch):
    """Lets tests call the functions of sample.py and sample_job.py on a host."""
    real = bootstrap.remote_source

    def source(module):
        name = module.removeprefix("tests.ssh.")
        return real(module) if name == module else Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")

    monkeypatch.setattr(bootstrap, "remote_source", source)


@pytest.fixture
def dot_ssh():
    folder = Path.home() / ".ssh"
    folder.mkdir()
    return folder
