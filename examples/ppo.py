"""Train Stable-Baselines3's PPO on Lanewise's VecEnv, and score it before and after.

python examples/ppo.py [STEPS]
"""

import sys

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

import lanewise
from lanewise.sb3 import VecEnv

torch.set_num_threads(1)


class Greedy:
    def act(self, batch):
        return model.predict(batch.observations, deterministic=True)[0]


def report():
    result = lanewise.run("CartPole-v1", Greedy(), episodes=16)
    score = result.summary["tasks"]["CartPole-v1"]["total_reward"]["mean"]
    print(f"{model.num_timesteps:,} steps: {score:.1f}")


envs = VecMonitor(VecEnv("CartPole-v1", 8))
model = PPO("MlpPolicy", envs, n_steps=128, batch_size=256, learning_rate=1e-3, seed=1)
report()
model.learn(int(sys.argv[1]) if sys.argv[1:] else 50_000)
report()
envs.close()
