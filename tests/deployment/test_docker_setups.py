"""The container cases that depend on the engine, on the Docker set-ups that test_containers.py does not use."""

import pytest

from tests.deployment import test_containers as cases

pytestmark = pytest.mark.slow


@pytest.fixture(params=["18.09", "containerd"])
def host(lab, request):
    host = lab.add("h1", docker=request.param)
    host.load_image()
    return host


def test_our_container_is_labelled_entered_and_removed(lab, host, monkeypatch):
    cases.test_our_container_is_labelled_entered_and_removed(lab, host, "carol", monkeypatch)


def test_an_existing_container_keeps_running_and_keeps_its_other_jobs(lab, host):
    cases.test_an_existing_container_keeps_running_and_keeps_its_other_jobs(lab, host, "carol")


def test_cann_logs_outlive_the_container_and_name_the_cause(lab, host):
    cases.test_cann_logs_outlive_the_container_and_name_the_cause(lab, host)


def test_an_image_that_has_gone_is_not_pulled(lab, host):
    cases.test_an_image_that_has_gone_is_not_pulled(lab, host)
