"""What supervision costs on the CartPole workload.

It has no off switch, and is far smaller than the noise between two runs. So its two parts are timed
by themselves, and set against the time of a real run: the lane's notes in its progress, and the
driver's watch over a real lane.
"""

import asyncio
import tempfile
import time
import timeit

import anyio
import numpy as np

from benchmarks import ours
from benchmarks.workloads import WORKLOADS
from lanewise.lanes.cores import usable_cores
from lanewise.lanes.local import LocalLanes
from lanewise.settings import Settings
from lanewise_lanes.system.progress import INDEX, Phase, Progress


def seconds_noting_a_step():
    """All that the lane does with its progress for a batch of 16 steps, per step."""

    def batch():
        header = progress.header
        progress.note(Phase.ACTING, 0)
        progress.note_call(Phase.STEPPING_TOGETHER, slots)
        was = progress.narrow(0)
        for slot in range(16):
            header[INDEX] = slot
        progress.note(*was)
        progress.steps[:16], progress.totals[:16] = slots, totals

    slots, totals = np.arange(16), np.zeros(16)
    with tempfile.TemporaryDirectory() as folder:
        progress = Progress(f"{folder}/progress", 16, 16)
        return timeit.timeit(batch, number=100_000) / 100_000 / 16


async def share_of_a_core_watching(seconds=10):
    lanes = LocalLanes(1)
    async with lanes.borrow(Settings()):
        started = time.process_time()
        await anyio.sleep(seconds)
        used = time.process_time() - started
    await lanes.close()
    return used / seconds


if __name__ == "__main__":
    steps_a_second = ours.steps_a_second(WORKLOADS["CartPole"], placement="lane") / usable_cores()
    notes = seconds_noting_a_step() * steps_a_second
    watching = asyncio.run(share_of_a_core_watching())
    print(f"notes {notes:.1%}, watching {watching:.1%}, in all {notes + watching:.1%} of a lane")
