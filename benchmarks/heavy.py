"""Default runs of stand-ins for heavy simulators: large, slow to build, or of uneven length.

Run it under a memory limit, as with `systemd-run --user --scope -p MemoryMax=2G`.
"""

import tempfile
import time
from pathlib import Path

import click
import gymnasium
import numpy as np

import lanewise
from lanewise_lanes.system import memory


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class StandIn(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, log, megabytes=0, build=0.0, step=0.001, lengths=(50, 50)):
        self.meshes, self.step_seconds, self.lengths = np.ones(megabytes << 17), step, lengths
        work(build)
        with open(log, "a") as file:
            file.write("built\n")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = round(np.exp(self.np_random.uniform(*np.log(self.lengths))))
        return seed % 2, {}

    def step(self, action):
        work(self.step_seconds)
        self.left -= 1
        return 0, self.np_random.random(), not self.left, False, {}


class Accelerator:
    """A call takes as long for one row as for all, so more slots always pay."""

    def act(self, batch):
        time.sleep(0.005)
        return np.zeros(len(batch.live), int)


def play(env, agent, episodes, **env_arg):
    """Return the summary, the seconds to the first record, and the number of builds."""
    with tempfile.TemporaryDirectory() as folder:
        log, times, started = Path(folder, "log"), [], time.monotonic()
        result = lanewise.run(
            env,
            agent,
            episodes=episodes,
            env_arg={"log": log, **env_arg},
            on_record=lambda record: times.append(time.monotonic() - started),
        )
        assert all(record.status == "done" for record in result.episodes)
        return result.summary, times[0], log.read_text().count("built")


@click.command(help=__doc__)
@click.option("--episodes", default=100, show_default=True)
@click.option("--build", default=2.0, show_default=True, help="The seconds that a build takes.")
def main(episodes, build):
    env = f"{__file__}:StandIn"
    print(f"Memory to spare: {memory.shown(memory.available())}.")

    _, first, builds = play(env, Accelerator, episodes, megabytes=300, build=build)
    print(f"300 MB each: {builds} builds, and the first record after {first / build:.1f} builds.")

    with tempfile.NamedTemporaryFile("w", suffix=".toml") as suite:
        for n in range(40):
            suite.write(f'[[task]]\nenv = "{env}"\nname = "{n}"\noptions = [{{ goal = {n} }}]\n')
        suite.flush()
        *_, builds = play(suite.name, Accelerator, episodes // 10, megabytes=40, build=build)
    print(f"40 tasks that differ in their options: {builds} builds.")

    summary, *_ = play(env, "random", episodes, step=0.0002, lengths=(5, 5000))
    spent = summary["time"]
    whole = sum(spent[name] for name in ("simulator", "resets", "agent", "transport", "waiting"))
    print(f"Episodes of 5 to 5,000 steps: lanes wait {spent['waiting'] / whole:.1%} of the time.")


if __name__ == "__main__":
    main()
