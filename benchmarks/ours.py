"""Lanewise's rates, on warm lanes and by its own `stepping` clock."""

import re
import subprocess
import sys
from functools import partial

import lanewise
from lanewise.concurrency import block_on
from lanewise.lanes.cores import usable_cores


def summary_of(env, agent, episodes, lanes=None, **settings):
    warm_up = {"episodes": lanes or 64, "max_steps": 1, "slots": 1}

    async def on_warm_lanes():
        async with lanewise.Runtime(lanes) as runtime:
            play = partial(runtime.evaluate, env, agent, **settings)
            await play(**warm_up)
            return (await play(episodes=episodes)).summary

    summary = block_on(on_warm_lanes)  # on uvloop, as the command line is
    assert [task["done"] for task in summary["tasks"].values()] == [episodes]
    return summary


def steps_a_second(workload, env=None, agent=None, **settings):
    env, agent = env or workload.make, agent or workload.policy
    summary = summary_of(env, agent, workload.episodes, **settings)
    return summary["steps"] / seconds_of(summary, settings.get("lanes"))


def seconds_of(summary, lanes=None):
    """The stepping time. Like the peers' clocks, it leaves out the building of environments."""
    building = summary["time"]["building_in_resets"] / (lanes or usable_cores())
    return summary["seconds"]["stepping"] - building


def over_tcp(workload):
    command = ["lanewise", "serve", "benchmarks.workloads:Accelerator", "--bind", "tcp://:0"]
    with subprocess.Popen([sys.executable, "-m", *command], stderr=subprocess.PIPE) as server:
        try:
            address = re.search(r"tcp://\S+", server.stderr.readline().decode())[0]
            return steps_a_second(workload, agent=address)
        finally:
            server.terminate()
