import os
import signal
import socket

import pytest
from hypothesis import HealthCheck, settings

import lanewise
from lanewise.lanes.cores import usable_cores
from lanewise.net.keys import make_keys
from lanewise_lanes.system.threads import thread_variables
from tests.kit.network import joined_namespaces
from tests.kit.processes import Commands, Doorbell

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """More than the cores, since many tests wait for a deadline to pass."""
    return usable_cores() + 1


def pytest_collection_modifyitems(items):
    """Tests that ask for more time start first, so that no worker ends alone on one."""
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    """As in the lanes. Lanewise leaves an embedding program's threads alone."""
    from threadpoolctl import threadpool_limits

    os.environ.update(thread_variables(1))
    threadpool_limits(1)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _heed_ctrl_c():
    """A shell's background job ignores SIGINT, and so would every command that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
async def runtime():
    async with lanewise.Runtime(lanes=2) as warm:
        yield warm


@pytest.fixture
def cli(tmp_path):
    with Commands(tmp_path) as commands:
        yield commands


@pytest.fixture
def closed_port():
    """A port on loopback that the test holds, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def keys(tmp_path):
    for name in ("server", "allowed/friend", "stranger"):
        make_keys(tmp_path / name)
    return tmp_path


@pytest.fixture
def two_hosts():
    with joined_namespaces() as hosts:
        yield hosts or pytest.skip("network namespaces cannot be made here")


@pytest.fixture
def doorbell(tmp_path):
    with Doorbell(tmp_path / "doorbell") as bell:
        yield bell
