"""A user's own classes for Stable-Baselines3, in a module that is named like one of its own."""

import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize


class Extractor(BaseFeaturesExtractor):
    """Uses a pickled space and generator, and random numbers that are not among its weights."""

    def __init__(self, observation_space, generator, space):
        super().__init__(observation_space, 3)
        self.scale = torch.randn(3) * float(space.contains(space.high))
        self.shift = generator.bit_generator.state["state"]["inc"] % 7

    def forward(self, observations):
        return observations * self.scale + self.shift


class Policy(ActorCriticPolicy):
    def __init__(self, *arguments, optimizer_class=torch.optim.SGD, **keywords):
        super().__init__(*arguments, optimizer_class=optimizer_class, **keywords)
        self.groups = len(self.optimizer.param_groups)


class Halving(VecNormalize):
    def normalize_obs(self, observations):
        return super().normalize_obs(observations) / 2
