"""Keeps every test away from the user's own files, and offers the lab."""

import os
import signal

import pytest

from tests.lab import DOCKER_SETUPS, Lab, require

# A run in a shell's background ignores SIGINT, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def _isolate(patch, home):
    for name in list(os.environ):
        if name.startswith(("FLEET_", "XDG_", "DOCKER_", "SSH_")) and not name.startswith("FLEET_TEST_"):
            patch.delenv(name)
    patch.setenv("HOME", str(home))
    patch.setenv("FLEET_HOME", str(home / "fleet"))
    patch.setenv("DOCKER_HOST", f"unix://{home}/no-engine")  # never this machine's own


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory):
    """For fixtures of a wider scope than one test."""
    with pytest.MonkeyPatch.context() as patch:
        _isolate(patch, tmp_path_factory.mktemp("home"))
        yield


@pytest.fixture(autouse=True)
def _test_home(_session_home, tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("FLEET_HOME", str(home / "fleet"))


@pytest.fixture
def lab():
    """An empty lab; the test's thread, and whatever it starts, is on the controller's network."""
    require()
    with Lab() as made:
        yield made


@pytest.fixture(scope="module")
def module_lab():
    """The same, shared by the tests of one file."""
    require()
    with Lab() as made:
        yield made


@pytest.fixture(scope="module", params=DOCKER_SETUPS)
def docker_setup(request):
    """Runs a test once for each Docker set-up: `lab.add(docker=docker_setup)`."""
    return request.param
