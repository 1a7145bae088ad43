"""Play LIBERO with LeRobot's own environment, and save what a policy would see.

    python -m tests.integrations.libero.loops FOLDER

`Watcher` is an agent that plays the same actions under Lanewise, and saves the same files.
"""

import sys
from pathlib import Path

import numpy as np

SUITE, TASKS, SEEDS, STEPS = "spatial", (0, 4), (1000, 1001), 2
HEIGHT, WIDTH = 48, 64
HAS_AN_OPEN_DRAWER = 4


def action_at(step):
    return np.array([0.9, -0.5, -0.7, 0.2, 0.4, -0.3, 0.25], np.float32) * (-1) ** step


class Watcher:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    def act(self, batch):
        is_real = batch.live & (batch.episodes < len(SEEDS))  # the self-check makes others up
        for row in is_real.nonzero()[0]:
            seen = {key: column[row] for key, column in batch.observations.items()}
            name = f"{batch.task.rpartition('/')[2]}-{batch.episodes[row]}-{batch.steps[row]}"
            np.savez(self.folder / name, **seen)
        return [action_at(step) for step in batch.steps]


def play_with_lerobot(folder):
    from lerobot.sim.integrations import libero

    folder.mkdir()
    camera = {"observation_height": HEIGHT, "observation_width": WIDTH}
    arguments = {"obs_type": "pixels_agent_pos", "task_ids": TASKS, **camera}
    (tasks,) = libero.env_fns(f"libero_{SUITE}", len(SEEDS), arguments).values()
    for task, builders in tasks.items():
        for episode, seed in enumerate(SEEDS):
            # As at batch size 1, unless LIBERO would move the fixtures of a used environment.
            if episode == 0 or task == HAS_AN_OPEN_DRAWER:
                env = builders[episode]()
            env.init_state_id = episode
            observation, _ = env.reset(seed=seed)
            for step in range(STEPS):
                seen = libero.canonical_observation(observation)
                np.savez(folder / f"{task}-{episode}-{step}", task=env.task_description, **seen)
                observation = env.step(action_at(step))[0]
            if episode or task == HAS_AN_OPEN_DRAWER:
                env.close()


if __name__ == "__main__":
    play_with_lerobot(Path(sys.argv[1]))
