"""What `lanewise run` imports before its first step, which is most of the time that it takes."""

import signal

from tests.kit.processes import finish, read_until

# Each would cost every run some of its start. Import it where its feature is used.
NOWHERE = """
    email importlib.metadata jinja2 psutil rich scipy tomllib torch yaml
    lanewise_lanes.pool
"""
NOT_IN_THE_DRIVER = """
    gymnasium lanewise.api lanewise.calls lanewise.data lanewise.inference.feed
    lanewise.lanes.remote lanewise.net lanewise.pool lanewise.reports lanewise.scoring
    lanewise.statistics.summary lanewise_lanes.agents.guards lanewise_lanes.stepping
    difflib threadpoolctl
"""
NOT_IN_A_LANE = "anyio asyncio click lanewise msgspec"

COMMAND = """
import signal, sys
from lanewise.cli.main import main

signal.signal(signal.SIGUSR1, lambda *_: print(" ".join(["the driver has", *sys.modules])))
sys.exit(main())
"""
TASK = """
import os, signal, sys

def act(observation):
    return 0

def halting(env):
    def step(action):
        open("lane's modules", "w").write(" ".join(sys.modules))
        os.kill(os.getppid(), signal.SIGUSR1)
        signal.pause()

    env.step = step
    return env
"""


def test_a_run_imports_only_what_its_first_step_needs(cli):
    (cli.folder / "task.py").write_text(TASK)
    flags = "--env CartPole-v1 --agent task.py:act --wrapper task.py:halting --episodes 1"
    process = cli.python("-c", COMMAND, "run", *flags.split())
    driver = set(read_until(process.stderr, "the driver has (.*)")[1].split())
    lane = set((cli.folder / "lane's modules").read_text().split())
    process.terminate()
    finish(process, 128 + signal.SIGTERM)
    assert "lanewise.driver.run" in driver
    assert "gymnasium" in lane
    assert not driver.intersection(f"{NOWHERE} {NOT_IN_THE_DRIVER}".split())
    assert not lane.intersection(f"{NOWHERE} {NOT_IN_A_LANE}".split())
