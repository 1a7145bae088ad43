"""Play waves of Go1 with mjlab alone, and print each slot's first episode as JSON.

It runs in mjlab's Python: plain_loop.py SIZE SECONDS SEED...
"""

import json
import sys
from contextlib import redirect_stdout

import numpy as np

TASK = "Mjlab-Velocity-Flat-Unitree-Go1"


def lurch(seen):
    """Throws some of the robots over within a second."""
    return np.float32(6) * np.sign(seen[..., -3:-2]) * np.sign(seen[..., 9:21]) + np.float32(1)


def play(size, seconds, seed):
    import mjlab.tasks  # noqa: F401
    import torch
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    config = load_env_cfg(TASK, play=True)
    config.scene.num_envs, config.seed, config.episode_length_s = size, seed, seconds
    config.auto_reset = False
    env = ManagerBasedRlEnv(config, device="cpu")
    seen, _ = env.reset(seed=seed)
    episodes = [{"total_reward": 0.0, "steps": 0} for _ in range(size)]
    playing = np.ones(size, bool)
    while playing.any():
        actions = lurch(seen["actor"].numpy()) * playing[:, None]
        seen, rewards, terminated, truncated, _ = env.step(torch.from_numpy(actions))
        seen, ended = {"actor": seen["actor"].clone()}, (terminated | truncated).numpy()
        first_to_end = np.flatnonzero(playing & ended).tolist()
        for slot in np.flatnonzero(playing).tolist():
            episodes[slot]["total_reward"] += rewards[slot].item()
            episodes[slot]["steps"] += 1
            episodes[slot]["terminated"] = terminated[slot].item()
        playing &= ~ended
        if ended.any():
            log = env.reset(env_ids=torch.from_numpy(np.flatnonzero(ended)))[1]["log"]
            if ended.sum() == len(first_to_end) == 1:  # the log is a mean over those that ended
                episodes[first_to_end[0]]["log"] = {key: float(each) for key, each in log.items()}
    return episodes


if __name__ == "__main__":
    size, seconds, *seeds = map(json.loads, sys.argv[1:])
    with redirect_stdout(sys.stderr):
        episodes = [each for seed in seeds for each in play(size, seconds, seed)]
    print(json.dumps(episodes))
