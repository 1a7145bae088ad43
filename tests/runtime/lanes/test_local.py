import anyio
import pytest

from lanewise.lanes.local import Fleet
from lanewise.settings import Settings


@pytest.mark.parametrize("in_process", [False, True])
async def test_a_lane_that_starts_after_its_job_has_ended_just_stops(in_process):
    fleet = Fleet(1)
    lane = await fleet.take(Settings(in_process=in_process))
    try:
        lane.send({"type": "start", "job": 7})
        lane.send({"type": "stop"})
        with anyio.fail_after(60):
            assert await lane.receive() == {"type": "stopped"}
    finally:
        await fleet.dismiss(lane)
        await fleet.close()
