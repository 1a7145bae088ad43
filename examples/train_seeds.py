"""Train two methods on two tasks from three seeds, and keep checkpoints as a paper's study would.

Usage: python train_seeds.py [STEPS [CHECKPOINTS]]. The tutorial turns `logs` into results.
"""

import sys
from itertools import product

from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env

ENVS = 8
METHODS = {"a2c": (A2C, {}), "ppo": (PPO, {"n_steps": 32, "batch_size": 256})}


def train(steps=20_000, checkpoints=5):
    for method, env, seed in product(METHODS, ["CartPole-v1", "Acrobot-v1"], [1, 2, 3]):
        algorithm, settings = METHODS[method]
        model = algorithm("MlpPolicy", make_vec_env(env, ENVS), seed=seed, **settings)
        saving = CheckpointCallback(steps // checkpoints // ENVS, f"logs/{method}/{env}/seed{seed}")
        model.learn(steps, saving)


if __name__ == "__main__":
    train(*map(int, sys.argv[1:]))
