"""Steps a second, as a share of the limit measured in the same round."""

import asyncio
import os
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from functools import partial
from statistics import median

import click
from threadpoolctl import threadpool_limits

import lanewise
from benchmarks import peers
from benchmarks.limit import limit
from benchmarks.workloads import WORKLOADS, Accelerator
from lanewise_lanes.threads import thread_variables


def evaluate(workload, agent=None, **settings):
    async def on_warm_lanes():
        async with lanewise.Runtime() as runtime:
            play = partial(runtime.evaluate, workload.make, agent or workload.policy, **settings)
            await play(episodes=4, max_steps=1)
            summary = (await play(episodes=workload.episodes)).summary
        assert [task["done"] for task in summary["tasks"].values()] == [workload.episodes]
        return summary["steps"] / summary["seconds"]["stepping"]

    return asyncio.run(on_warm_lanes())


def over_tcp(workload):
    command = ["lanewise", "serve", "benchmarks.workloads:Accelerator", "--bind", "tcp://:0"]
    with subprocess.Popen([sys.executable, "-m", *command], stderr=subprocess.PIPE) as server:
        try:
            return evaluate(workload, re.search(r"tcp://\S+", server.stderr.readline().decode())[0])
        finally:
            server.terminate()


def contenders(workload, with_peers):
    yield "Lanewise, `driver` placement", partial(evaluate, placement="driver")
    if not isinstance(workload.policy, Accelerator):
        yield "Lanewise, `lane` placement", partial(evaluate, placement="lane")
        return
    yield "Lanewise, served over TCP", over_tcp
    for count in (16, 32) if with_peers else ():
        for kind in ("SyncVectorEnv", "AsyncVectorEnv"):
            yield f"Gymnasium `{kind}`, {count}", partial(peers.gymnasium_vector, kind, count)
        for kind in ("DummyVecEnv", "SubprocVecEnv"):
            yield f"SB3 `{kind}`, {count}", partial(peers.stable_baselines3, kind, count)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--rounds", default=5, show_default=True)
@click.option("--episodes", type=int, help="For a quick look, in place of each workload's own.")
@click.option("--peers", "with_peers", is_flag=True, help="Run the peers too, on Camera.")
def main(names, rounds, episodes, with_peers):
    os.environ.update(thread_variables(1))
    threadpool_limits(1)
    print("| Workload | Contender | Steps a second | Share of the limit (least to most) |")
    print("|---|---|---|---|")
    for name in names or WORKLOADS:
        workload = replace(WORKLOADS[name], episodes=episodes or WORKLOADS[name].episodes)
        rates = defaultdict(list)
        for _ in range(rounds):
            for contender, measure in [("The limit", limit), *contenders(workload, with_peers)]:
                rates[contender].append(measure(workload))
        for contender, own in rates.items():
            shares = [rate / most for rate, most in zip(own, rates["The limit"], strict=True)]
            share = f"{median(shares):.2f} ({min(shares):.2f} to {max(shares):.2f})"
            print(f"| {name} | {contender} | {median(own):,.0f} | {share} |", flush=True)


if __name__ == "__main__":
    main()
