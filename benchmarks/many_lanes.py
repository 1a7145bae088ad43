"""What each connected lane costs one driver, in `lane` placement.

The lanes are threads, 64 to a process, each with its own TCP connection and keys. Their simulator
sleeps, as a stand-in for another machine's core, and each report holds a single record.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import psutil

import lanewise
from lanewise.experiment.snapshot import Snapshot
from lanewise.lanes.remote.driver_connection import Route
from lanewise.lanes.remote.host import host_lanes
from lanewise.lanes.remote.offers import own_offers
from lanewise.net.keys import make_keys, read_client_keys

ENV = "benchmarks.many_lanes:Sleeper"
LANES_IN_A_PROCESS = 64
EPISODE_SECONDS = 0.5
# A lane's first steps hold its process's global generators, which these lanes share.
QUICK_STEPS = 16


class Sleeper(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.steps > QUICK_STEPS:
            time.sleep(EPISODE_SECONDS * self.np_random.uniform(0.5, 1.5))
        return 0, 1.0, True, False, {}


async def host(address, lanes, folder):
    keys = read_client_keys(f"{folder}/lane.key_secret", f"{folder}/driver.key")
    offers = own_offers(ENV, ["random"], {"in_process": True}, False, Snapshot(folder))
    await host_lanes(Route(address, keys), offers, int(lanes), 60)


async def share_of_a_core(seconds):
    before = time.process_time()
    await asyncio.sleep(seconds)
    return (time.process_time() - before) / seconds


async def measure(lanes, seconds, folder):
    keys = {"key": folder / "driver.key_secret", "allow": folder / "lane.key"}
    memory = psutil.Process().memory_info
    records, playing, all_play = 0, set(), asyncio.Event()

    def count(record):
        nonlocal records
        records += 1
        playing.add(record.lane)
        if len(playing) == lanes:
            all_play.set()

    async with lanewise.Runtime(0, listen="tcp://127.0.0.1:0", **keys) as runtime:
        settings = {"episodes": 10**6, "batch_size": 1, "out": folder / "run", "self_check": False}
        run = asyncio.ensure_future(runtime.evaluate(ENV, "random", on_record=count, **settings))
        await asyncio.sleep(1)
        bytes_alone = memory().rss
        hosts = [
            start_host(runtime.address, min(LANES_IN_A_PROCESS, lanes - first), folder)
            for first in range(0, lanes, LANES_IN_A_PROCESS)
        ]
        await asyncio.wait_for(all_play.wait(), 120)
        await asyncio.sleep(6 * EPISODE_SECONDS)
        before, busy = records, await share_of_a_core(seconds)
        rate, grown = (records - before) / seconds, memory().rss - bytes_alone
        run.cancel()
        await asyncio.wait([run])
        await asyncio.sleep(2 * EPISODE_SECONDS)
        idle = await share_of_a_core(seconds)
    assert [each.wait() for each in hosts] == [0] * len(hosts)
    each_record = (busy - idle) / rate
    print(
        f"{lanes} lanes: {rate:.0f} records a second of {lanes / EPISODE_SECONDS:.0f} possible, "
        f"with the driver at {busy:.1%} of a core\n"
        f"  for each lane: {busy / lanes:.3%} of a core, of which {idle / lanes:.3%} when idle, "
        f"and {grown / lanes / 1024:.0f} KiB; for each record: {each_record * 1e3:.2f} ms"
    )
    for length in (EPISODE_SECONDS, 10):
        most = 1 / (idle / lanes + each_record / length)
        print(f"  a core is full at {most:,.0f} lanes that each end an episode every {length:g} s")


def start_host(*arguments):
    command = [sys.executable, "-m", "benchmarks.many_lanes", "--host", *map(str, arguments)]
    return subprocess.Popen(command)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lanes", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--host", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.host:
        asyncio.run(host(*given.host))
    else:
        with tempfile.TemporaryDirectory() as name:
            for side in ("driver", "lane"):
                make_keys(Path(name, side))
            asyncio.run(measure(given.lanes, given.seconds, Path(name)))
