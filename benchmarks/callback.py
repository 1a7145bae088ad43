"""Training time with no evaluation, with Stable-Baselines3's EvalCallback, and with Lanewise's.

PPO with its default settings learns Pendulum on one thread. Each callback plays the same number of
episodes, and the time includes starting the lanes and waiting for the last evaluation.
"""

import argparse
import tempfile
import time
from statistics import median

import torch
from stable_baselines3 import PPO
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env

import lanewise.sb3

ENV = "Pendulum-v1"
CALLBACKS = {"none": None, "SB3": callbacks.EvalCallback, "Lanewise": lanewise.sb3.EvalCallback}


def seconds(kind, steps, every, episodes):
    model = PPO("MlpPolicy", make_vec_env(ENV), seed=0, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        callback = kind and kind(
            make_vec_env(ENV),
            n_eval_episodes=episodes,
            eval_freq=every,
            log_path=folder,
            best_model_save_path=folder,
            verbose=0,
        )
        model.learn(steps, callback)
        elapsed = time.perf_counter() - started
    assert not callback or len(callback.evaluations_results) == model.num_timesteps // every
    return elapsed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_960)
    parser.add_argument("--every", type=int, default=4096, help="steps between evaluations")
    parser.add_argument("--episodes", type=int, default=50, help="in each evaluation")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    torch.set_num_threads(1)
    seconds(None, 1, 1, 1)  # the first training imports much of torch
    rounds = [
        [seconds(kind, flags.steps, flags.every, flags.episodes) for kind in CALLBACKS.values()]
        for _ in range(flags.rounds)
    ]
    for column, name in enumerate(CALLBACKS):
        ratio = median(times[column] / times[0] for times in rounds)
        print(f"{name:9} {median(times[column] for times in rounds):6.1f} s  {ratio:.2f} x")
