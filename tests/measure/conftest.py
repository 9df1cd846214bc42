from tests.sim.conftest import no_server_left  # noqa: F401
