import contextlib

import pytest

from tests.gateway.support import Gateway, Upstream, until


@pytest.fixture
def upstream():
    return Upstream()


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("gateway")) as gateway:
        yield gateway


@pytest.fixture
def gateway(shared_gateway, upstream):
    shared_gateway.switch(upstream.port)
    yield shared_gateway
    until(lambda: not shared_gateway.requests)


@pytest.fixture
def start(tmp_path, upstream):
    """Starts a gateway with options of its own, in front of `upstream`."""
    with contextlib.ExitStack() as stack:

        def start(**options):
            gateway = stack.enter_context(Gateway(tmp_path, **options))
            gateway.switch(upstream.port)
            return gateway

        yield start
