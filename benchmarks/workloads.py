"""The environments and agents that every contender runs."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces


class Camera(gymnasium.Env):
    """Two 224x224x3 images and 1 ms of CPU a step; 20 to 100 steps."""

    observation_space = spaces.Dict(
        {name: spaces.Box(0, 255, (224, 224, 3), np.uint8) for name in ("front", "wrist")}
    )
    action_space = spaces.Box(-1, 1, (7,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(20, 101))
        return self.observe(), {}

    def step(self, action):
        end = time.thread_time() + 0.001
        while time.thread_time() < end:
            pass
        self.left -= 1
        return self.observe(), 1.0, not self.left, False, {}

    def observe(self):
        return {name: np.full((224, 224, 3), self.left, np.uint8) for name in ("front", "wrist")}


class Policy:
    batch_size = 16

    def act(self, batch):
        return self.actions(batch.observations)


class Balance(Policy):
    def actions(self, observations):
        return (observations @ np.array([0.1, 0.5, 10, 2], np.float32) > 0).astype(int)


class Network(Policy):
    def __init__(self, *sizes):
        rng = np.random.default_rng(0)
        self.layers = [
            rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32)
            for shape in itertools.pairwise(sizes)
        ]

    def actions(self, observations):
        values = observations.astype(np.float32)
        for weights in self.layers:
            values = np.tanh(values @ weights)
        return values


class PixelSum(Policy):
    def actions(self, observations):
        return observations.reshape(len(observations), -1).sum(axis=1, dtype=np.int64) % 6


class Accelerator(Policy):
    batch_size = 32

    def __init__(self, seconds=0.01):
        self.seconds = seconds

    def actions(self, observations):
        if self.seconds:
            time.sleep(self.seconds)
        return np.zeros((len(observations["front"]), 7), np.float32)


@dataclass(frozen=True)
class Workload:
    make: Callable
    policy: Policy
    episodes: int
    native: str | None = None  # its name in EnvPool
    patience: float = 2.0  # a peer's seconds


WORKLOADS = {
    "CartPole": Workload(partial(gymnasium.make, "CartPole-v1"), Balance(), 512, "CartPole-v1"),
    "Hopper": Workload(
        partial(gymnasium.make, "Hopper-v5"), Network(11, 64, 64, 3), 384, "Hopper-v5"
    ),
    "Cheetah": Workload(
        partial(gymnasium.make, "HalfCheetah-v5"), Network(17, 256, 256, 6), 64, "HalfCheetah-v5"
    ),
    "Pong": Workload(
        partial(gymnasium.make, "ale_py:ALE/Pong-v5", max_episode_steps=300),
        PixelSum(),
        32,
        patience=12,
    ),
    "Camera": Workload(Camera, Accelerator(), 256),
}
# For the command line, which names its agent by text.
CARTPOLE_AGENT, HOPPER_AGENT, CHEETAH_AGENT = (
    WORKLOADS[name].policy for name in ("CartPole", "Hopper", "Cheetah")
)
