"""What supervision costs on the CartPole workload.

It has no off switch, and is far smaller than the noise between two runs. So its two parts are timed
by themselves, and set against the time of a real run: the lane's notes in its beacon, and the
driver's watch over a real lane.
"""

import asyncio
import tempfile
import time
import timeit

import anyio

from benchmarks import ours
from benchmarks.workloads import WORKLOADS
from lanewise.lanes.cores import usable_cores
from lanewise.lanes.local import Fleet
from lanewise.lanes.supervision import watch
from lanewise.settings import Settings
from lanewise_lanes.progress import PLACE, Beacon, Phase


def seconds_noting_a_step():
    """All that the lane does with its beacon for a batch of 16 steps, per step."""

    def batch():
        header, steps, totals = beacon.header, beacon.steps, beacon.totals
        beacon.note(Phase.ACTING, 0)
        beacon.note(Phase.STEPPING, 0)
        for slot in range(16):
            header[PLACE] = slot
            steps[slot] = 100
            totals[slot] = totals[slot]

    with tempfile.TemporaryDirectory() as folder:
        beacon = Beacon(f"{folder}/beacon", 16)
        return timeit.timeit(batch, number=100_000) / 100_000 / 16


async def share_of_a_core_watching(seconds=10):
    fleet = Fleet(1)
    lane = await fleet.take(Settings())
    started = time.process_time()
    with anyio.move_on_after(seconds):
        await watch(lane, Settings())
    used = time.process_time() - started
    await fleet.dismiss(lane)
    await fleet.close()
    return used / seconds


if __name__ == "__main__":
    steps_a_second = ours.steps_a_second(WORKLOADS["CartPole"], placement="lane") / usable_cores()
    notes = seconds_noting_a_step() * steps_a_second
    watching = asyncio.run(share_of_a_core_watching())
    print(f"notes {notes:.1%}, watching {watching:.1%}, in all {notes + watching:.1%} of a lane")
