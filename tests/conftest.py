import os

import pytest
from hypothesis import HealthCheck, settings

import lanewise
from lanewise_lanes.threads import thread_variables
from tests.kit.processes import Commands, Doorbell

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    """As in the lanes. Lanewise leaves an embedding program's threads alone."""
    from threadpoolctl import threadpool_limits

    os.environ.update(thread_variables(1))
    threadpool_limits(1)


@pytest.fixture(scope="session")
async def runtime():
    async with lanewise.Runtime(lanes=2) as warm:
        yield warm


@pytest.fixture
def cli(tmp_path):
    with Commands(tmp_path) as commands:
        yield commands


@pytest.fixture
def doorbell(tmp_path):
    with Doorbell(tmp_path / "doorbell") as bell:
        yield bell
