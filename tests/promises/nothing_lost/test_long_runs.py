"""A run that goes on for long, with nobody watching, stays small and keeps to what it was given."""

import asyncio
import gc
import os
import signal
import subprocess
import threading
import weakref

import numpy as np
import psutil
import pytest

import lanewise
from tests.kit import envs
from tests.kit.mischief import first_times
from tests.kit.processes import finish, survivors
from tests.kit.scripted import PAYS_ACTION, PaysAction, fail, rewards

MIB = 1 << 20


class Measures(PaysAction):
    """Tells its lane's memory and open files. It may hold a large array in a reference cycle."""

    def __init__(self, mebibytes=0):
        super().__init__()
        self.cycle, self.ballast = self, np.ones(mebibytes * MIB, np.uint8)

    def step(self, action):
        lane = psutil.Process()
        return 0, 0.0, True, False, {"memory": lane.memory_info().rss, "files": lane.num_fds()}


class Heavy:
    def __init__(self):
        self.cycle, self.ballast = self, np.ones(30 * MIB, np.uint8)

    def act(self, batch):
        return np.zeros(len(batch), int)


def growth(records, name):
    values = [record.metrics[name] for record in records]
    return max(values[2:]) - values[1]


MEASURED = {"metrics": ["memory", "files"], "slots": 1}


async def test_a_warm_lane_keeps_no_finished_agent():
    async with lanewise.Runtime(1) as own:
        settings = {"episodes": 1, "placement": "lane", **MEASURED}
        records = [(await own.evaluate(Measures, Heavy, **settings)).episodes[0] for _ in range(12)]
    assert (growth(records, "memory") < 45 * MIB, growth(records, "files")) == (True, 0)


@pytest.mark.parametrize("placement", ["driver", "lane"])
def test_a_suite_keeps_no_finished_tasks_agent(cli, placement):
    (cli.folder / "policy.py").write_text(f"""
import psutil
from {Heavy.__module__} import Heavy, MIB
class Agent(Heavy):
    def act(self, batch):
        print("memory", psutil.Process().memory_info().rss // MIB)
        return super().act(batch)
""")
    tasks = [f'[[task]]\nname = "{n}"\nenv = "{PAYS_ACTION}"\n' for n in range(10)]
    (cli.folder / "suite.toml").write_text("".join(tasks))
    run = cli(
        f"run suite.toml --agent policy.py:Agent --episodes 1 --lanes 1 --placement {placement}"
        " --no-self-check"
    )
    sizes = [int(line.split()[1]) for line in run.stderr.splitlines() if line.startswith("memory")]
    assert (len(sizes), max(sizes) - min(sizes) < 75) == (10, True)


@pytest.mark.parametrize("placement", ["driver", "lane"])
async def test_the_driver_keeps_no_finished_agent(runtime, placement):
    class Light:
        def act(self, batch):
            return np.zeros(len(batch), int)

    gc.disable()
    try:
        weakref.finalize(agent := Light(), (freed := threading.Event()).set)
        await runtime.evaluate(PaysAction, agent, episodes=2, placement=placement)
        del agent
        assert await asyncio.to_thread(freed.wait, 30)  # a worker thread may let go last
    finally:
        gc.enable()


async def test_closed_environments_are_freed():
    result = await lanewise.evaluate(
        Measures, "random", env_arg={"mebibytes": 20}, episodes=30, fresh_env=True, lanes=1,
        **MEASURED,
    )  # fmt: skip
    assert growth(result.episodes, "memory") < 100 * MIB
    assert growth(result.episodes, "files") == 0


async def test_an_exception_in_act_costs_no_memory_by_the_square_of_the_batch(tmp_path):
    class RaisesOnce:
        def act(self, batch):
            return fail() if first_times(tmp_path, "call") else np.zeros(len(batch), int)

    class Camera(Measures):
        observation_space = envs.spaces.Box(0, 255, (256, 256), np.uint8)

        def reset(self, **given):
            return np.ones((256, 256), np.uint8), {}

    settings = {"batch_size": 64, "episodes": 64, "lanes": 1, "metrics": "memory"}
    raised, clean = [
        max(record.metrics["memory"] for record in result.episodes)
        for result in [
            await lanewise.evaluate(Camera, RaisesOnce(), placement="lane", **settings)
            for _ in range(2)
        ]
    ]
    assert raised - clean < 30 * MIB


def test_calls_to_a_vector_environment_leave_no_files(cli):
    (cli.folder / "script.py").write_text("""
import glob, os, lanewise
vector = lanewise.VectorEnv("tests.kit.envs:Walk", num_envs=2, lanes=1)
vector.reset(seed=0)
for calls in (1, 50):
    for _ in range(calls):
        vector.call("get_wrapper_attr", "steps")
    print(len(glob.glob(os.environ["TMPDIR"] + "/*/*")))
vector.close()
""")
    before, after = finish(cli.python("script.py")).stdout.split()
    assert before == after != "0"


TRAINED = """
import os, pathlib
from tests.kit.mischief import first_times, misbehave
from tests.kit.scripted import PaysAction

class Agent:
    def __init__(self, weights):
        path = pathlib.Path(weights)
        self.action = int((path / "best.pt" if path.is_dir() else path).read_text())

    def act(self, batch):
        return [self.action] * len(batch)

class Sim(PaysAction):
    def step(self, action):
        if self.seed == 3 and first_times(".", "training"):
            os.system("echo 2 > w/best.pt")  # what this process wrote would be taken for a log
            pathlib.Path("trained.py").write_text("raise ImportError('half written')")
            misbehave("SIGKILL")
        return super().step(action)
"""


@pytest.mark.parametrize("weights", ["w/best.pt", "w"])
def test_a_run_plays_the_weights_and_code_that_it_started_with(cli, weights):
    (cli.folder / "w").mkdir()
    (cli.folder / "w/best.pt").write_text("1")
    (cli.folder / "trained.py").write_text(TRAINED)
    run = cli(
        f"run --env trained.py:Sim --agent trained.py:Agent --agent-arg weights={weights} "
        "--placement lane --seeds 0-7 --lanes 1 --slots 1 --out run"
    )
    assert rewards(lanewise.load(cli.folder / "run")) == [1] * 8
    assert f"{weights} changed during the run" in run.stderr


def held_run(cli, doorbell, **popen):
    """A run that waits in its fourth episode until `go` is written to, and its lane's id."""
    os.mkfifo(cli.folder / "go")
    (cli.folder / "sim.py").write_text(f"""
from tests.kit.envs import Held
class Noisy(Held):
    def step(self, action):
        print("a step")
        return super().step(action)
def make():
    return Noisy([3], ".", {doorbell.path!r})
def act(observation):
    print("a call")
    return 0
""")
    command = "run --env sim.py:make --agent sim.py:act --seeds 0-7 --lanes 1 --slots 1 --out run"
    return cli.start(command, **popen), *doorbell.wait()


def test_a_sending_lane_ends_when_its_driver_and_watchdog_are_killed(cli, doorbell):
    driver, lane = held_run(cli, doorbell)
    for child in psutil.Process(driver.pid).children():
        if child.pid != lane:
            child.kill()
    driver.kill()
    driver.wait()
    (cli.folder / "go").write_text("")
    left = survivors([lane])
    for process in left:
        process.kill()
    assert not left


@pytest.mark.parametrize("make", [os.pipe, os.openpty], ids=["pipe", "terminal"])
def test_a_run_outlasts_its_stderr(cli, doorbell, make):
    ours, its = make()
    driver, _ = held_run(cli, doorbell, stderr=its)
    os.close(its)
    os.close(ours)
    (cli.folder / "go").write_text("")
    assert ("Mean reward" in driver.communicate()[0], driver.returncode) == (True, 0)
    assert [each.status for each in lanewise.load(cli.folder / "run").episodes] == ["done"] * 8


def test_sighup_is_ignored_under_nohup(cli, doorbell):
    driver, _ = held_run(cli, doorbell, before=["nohup"], stdin=subprocess.DEVNULL)
    driver.send_signal(signal.SIGHUP)
    (cli.folder / "go").write_text("")
    finish(driver)
