"""Sample a policy's actions from each episode's own generator, instead of torch's global one."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

Generators = list[np.random.Generator]


def sample(policy: Any, greedy: Any, rngs: Generators, exploration_rate: float) -> Any:
    """`policy` has just predicted `greedy`, and still holds the distribution behind it."""
    wrapper = getattr(getattr(policy, "actor", policy), "action_dist", None)
    if wrapper is None:
        if not hasattr(policy.action_space, "n"):
            return greedy  # TD3 and DDPG have no distribution
        count = policy.action_space.n
        return [
            rng.integers(count) if rng.random() < exploration_rate else action
            for action, rng in zip(greedy, rngs)
        ]
    distribution = getattr(wrapper, "distributions", None) or wrapper.distribution
    if isinstance(distribution, list):
        return np.stack([_categorical(part, rngs) for part in distribution], 1).reshape(
            greedy.shape
        )
    if isinstance(distribution, torch.distributions.Categorical):
        return _categorical(distribution, rngs)
    if isinstance(distribution, torch.distributions.Bernoulli):
        chances = _numpy(distribution.probs)
        return np.stack([rng.random(len(p)) < p for p, rng in zip(chances, rngs)])
    mean, spread = _numpy(distribution.loc), _numpy(distribution.scale)
    noise = np.stack([rng.standard_normal(mean.shape[1:], np.float32) for rng in rngs])
    actions = (mean + spread * noise).reshape(greedy.shape)
    if policy.squash_output:
        return policy.unscale_action(np.tanh(actions))
    return np.clip(actions, policy.action_space.low, policy.action_space.high)


def _categorical(distribution: Any, rngs: Generators) -> Any:
    running = _numpy(distribution.probs).astype(float).cumsum(axis=1)
    draws = np.array([rng.random() for rng in rngs]) * running[:, -1]
    return (running <= draws[:, None]).sum(axis=1)


def _numpy(tensor: Any) -> Any:
    return tensor.detach().cpu().numpy()
