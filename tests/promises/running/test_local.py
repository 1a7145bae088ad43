import pytest

from lanewise.experiment.snapshot import Contents
from lanewise.lanes.interface import LaneLost
from lanewise.lanes.jobs import make_job
from lanewise.lanes.local import LocalLanes
from lanewise.plan.task import make_task


@pytest.fixture
async def lanes():
    yield (own := LocalLanes(1))
    await own.close()


def task_and_job(**settings):
    task = make_task("CartPole-v1", "random", settings)
    return task, make_job(task, task.player.lane_copy, None, Contents())


async def test_a_lane_that_is_given_back_before_it_has_started_stays_warm(lanes):
    task, job = task_and_job()
    async with lanes.borrow(task.settings) as first:
        first.send({"type": "start", "job": 99})  # as when the job's file is already gone
        first.send({"type": "stop"})
        assert await first.receive() == {"type": "stopped"}
    async with lanes.borrow(task.settings) as second:
        second.start(job)
        assert (second is first, (await second.receive())["type"]) == (True, "ready")


async def test_a_lost_lane_says_why_and_is_not_lent_again(lanes):
    task, job = task_and_job()
    async with lanes.borrow(task.settings) as first:
        first.start(job)
        await first.receive()
        first.process.kill()
        with pytest.raises(LaneLost, match="SIGKILL"):
            await first.receive()
    async with lanes.borrow(task.settings) as second:
        assert second is not first
