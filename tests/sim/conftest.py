import pytest

from fleet import assets, sim
from tests.sim.bench import Bench


@pytest.fixture(autouse=True)
def no_server_left():
    yield
    for folder in (assets.home() / "sim").glob("*"):
        sim.retire(folder.name)


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    bench.close()
