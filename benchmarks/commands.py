"""Whole commands and calls, timed from outside."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lanewise

ROOT = Path(__file__).parents[1]
HOPPER = ROOT.parent / "shared/zoo/ppo/Hopper-v3_1/Hopper-v3.zip"
_TRAINED_SCORE = 2300


def timed(*arguments):
    """The command's seconds, its peak memory in bytes, and what it printed."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        place = {"cwd": folder, "env": {**os.environ, "PYTHONPATH": str(ROOT)}}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, **place) as run:
            output = run.stdout.read()
            _, status, usage = os.wait4(run.pid, 0)
        seconds = time.perf_counter() - started
        errors.seek(0)
        assert status == 0, errors.read().decode()
    return seconds, usage.ru_maxrss * 1024, output


def zoo_with_script(kind, episodes, count):
    seconds, _, score = timed(
        "-m", "benchmarks.zoo_script", HOPPER, "Hopper-v4", episodes, kind, count
    )
    assert float(score) > _TRAINED_SCORE
    return episodes / seconds


def zoo_with_lanewise(episodes):
    task = "--env", "Hopper-v4", "--agent", HOPPER, "--episodes", episodes
    seconds, _, summary = timed("-m", "lanewise", "run", *task, "--json")
    assert json.loads(summary)["tasks"]["Hopper-v4"]["total_reward"]["mean"] > _TRAINED_SCORE
    return episodes / seconds


def first_and_second_call():
    """Milliseconds. The first includes opening the Runtime."""

    async def twice():
        times = [time.perf_counter()]
        async with lanewise.Runtime() as runtime:
            for _ in range(2):
                await runtime.evaluate("CartPole-v1", "random", episodes=1)
                times.append(time.perf_counter())
        return 1000 * (times[1] - times[0]), 1000 * (times[2] - times[1])

    return asyncio.run(twice())


def long_run(episodes):
    """Of one-step episodes: the seconds to run, resume and show them, and the run's memory."""
    with tempfile.TemporaryDirectory() as out:
        run = "-m", "lanewise", "run", "--env", "CartPole-v1", "--agent", "first-legal"
        run += "--max-steps", 1, "--out", out, "--episodes"
        seconds, memory, _ = timed(*run, episodes)
        resume, show = timed(*run, episodes + 1)[0], timed("-m", "lanewise", "show", out)[0]
    return seconds, resume, show, memory
