"""A zoo checkpoint scored as Stable-Baselines3's users do: CHECKPOINT ENV EPISODES KIND COUNT."""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common import vec_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


class Discarded:
    def __init__(self, *arguments):
        pass

    def __setstate__(self, state):
        self.state = state


class WithoutOldGym(pickle.Unpickler):
    def find_class(self, module, name):
        is_gone = module.startswith(("gym.", "numpy.random")) or "vec_env" in module
        return Discarded if is_gone else super().find_class(module, name)


def main(checkpoint, env, episodes, kind, count):
    torch.set_num_threads(1)  # a second thread only slows a network this small
    options = {"start_method": "fork"} if kind == "SubprocVecEnv" else {}  # imports torch once
    envs = make_vec_env(
        env, int(count), 0, vec_env_cls=getattr(vec_env, kind), vec_env_kwargs=options
    )
    envs = vec_env.VecNormalize(envs, training=False, norm_reward=False)
    with (Path(checkpoint).with_suffix("") / "vecnormalize.pkl").open("rb") as file:
        envs.obs_rms = WithoutOldGym(file).load().state["obs_rms"]
    replaced = {
        "observation_space": envs.observation_space,
        "action_space": envs.action_space,
        **dict.fromkeys(["learning_rate", "lr_schedule", "clip_range"], 0.0),
    }
    model = PPO.load(checkpoint, custom_objects=replaced, device="cpu")
    print(np.round(evaluate_policy(model, envs, int(episodes))[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
