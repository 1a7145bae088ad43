"""A Stable-Baselines3 checkpoint as an agent, old ones included.

The driver imports this module to find a checkpoint's recipe and statistics, so torch and Gymnasium
are imported where they are used.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lanewise_lanes.integrations.sb3 import spaces as sb3_spaces
from lanewise_lanes.integrations.sb3 import zoo_files
from lanewise_lanes.integrations.sb3.files import read_policy, training_episodes, which_training
from lanewise_lanes.integrations.sb3.observations import NEW_LIFE, Normaliser, StackedFrames
from lanewise_lanes.integrations.sb3.spaces import fits, outline
from lanewise_lanes.integrations.sb3.statistics import (
    find_statistics,
    possible_statistics,
    read_statistics,
)
from lanewise_lanes.integrations.sb3.zoo import read_recipe
from lanewise_lanes.plugins import Batch, InputError, Recipe
from lanewise_lanes.system.devices import torch_device

_MOST_FRAMES = 1024


class Checkpoint:
    """An agent that plays a checkpoint's policy, with its VecNormalize statistics if any."""

    @staticmethod
    def default_device() -> str:
        """Its networks are mostly so small that a copy in each lane is faster than a GPU."""
        return "cpu"

    def __init__(
        self,
        path: str,
        deterministic: bool = True,
        vecnormalize: str | bool | None = None,
        device: str = "cpu",
        frame_stack: int = 1,
        rescale: bool | None = None,
    ) -> None:
        for name, value in [("deterministic", deterministic), ("rescale", rescale or False)]:
            if value not in (True, False):
                raise InputError(f"--agent-arg {name} is {value!r}; give true or false")
        if type(frame_stack) is not int or not 1 <= frame_stack <= _MOST_FRAMES:
            raise InputError(
                f"--agent-arg frame_stack is {frame_stack!r}; give a whole number from 1 to "
                f"{_MOST_FRAMES}"
            )
        self._name = os.path.basename(path)
        self._deterministic = deterministic
        self._policy, saved, statistics = self._read(path, vecnormalize, str(torch_device(device)))
        self._exploration_rate = saved.get("exploration_rate", 0.0)
        self._takes_masks = "action_masks" in inspect.signature(self._policy.predict).parameters
        self._state_shape = getattr(self._policy, "lstm_hidden_state_shape", None)
        self._normalise = Normaliser(statistics)
        self._frames = frame_stack
        self._stack: StackedFrames | None = None
        self._rescale = rescale

    def _read(self, path: str, vecnormalize: Any, device: str) -> tuple[Any, dict[str, Any], Any]:
        """Return the policy, the plain values that were saved beside it, and any statistics."""
        policy, saved = read_policy(path, device)
        statistics = find_statistics(path, vecnormalize)
        return policy, saved, statistics and read_statistics(statistics)

    files_beside = staticmethod(possible_statistics)

    @staticmethod
    def companions(path: str, arguments: Mapping[str, Any]) -> dict[str, str | bool]:
        """Return the arguments that name the other files which the checkpoint needs."""
        return {"vecnormalize": find_statistics(path, arguments.get("vecnormalize")) or False}

    @staticmethod
    def recipe(path: str, env: Any) -> Recipe:
        """Return what RL Zoo's files, if there are any, and the checkpoint say of its training."""
        folder, episodes = zoo_files.find_folder(Path(path)), training_episodes(path)
        return replace(
            Recipe() if folder is None else read_recipe(folder, env),
            training_rewards=[reward for reward, _ in episodes],
            training_steps=max((steps for _, steps in episodes), default=0),
            training=which_training(path),
        )

    def setup(self, observation_space: Any, action_space: Any) -> None:
        own, self._stack = self._policy, None
        seen = observation_space
        # The run's own wrappers may have stacked the frames, as for a server's client.
        if self._frames > 1 and not fits(own.observation_space, seen):
            self._stack = StackedFrames(self._frames, seen)
            seen = self._stack.space
        for what, trained, given in [
            ("observations", own.observation_space, seen),
            ("actions", own.action_space, action_space),
        ]:
            if not fits(trained, given):
                raise InputError(self._mismatch(what, outline(trained), outline(given)))
        self._normalise.check(observation_space)
        if pair := sb3_spaces.other_pixels(own.observation_space, seen, self._normalise.moments):
            raise InputError(self._mismatch("observations", *pair))
        self._action_space = action_space
        if self._rescale is None and sb3_spaces.have_other_bounds(own.action_space, action_space):
            raise InputError(
                f"{self._mismatch('actions', own.action_space, action_space)}. Or give --agent-arg "
                "rescale=true to map its actions to these bounds, as RescaleAction does, or "
                "--agent-arg rescale=false to play them as they are."
            )
        if self._rescale and not all(map(sb3_spaces.is_bounded, (own.action_space, action_space))):
            raise InputError("--agent-arg rescale needs a Box of actions with finite bounds")

    def _mismatch(self, what: str, trained: Any, given: Any) -> str:
        return (
            f"{self._name} was trained for {what} of {trained}, but the environment has {given}; "
            "use the environment and wrappers of its training"
        )

    def act(self, batch: Batch) -> Any:
        extra: dict[str, Any] = {}
        if self._takes_masks:
            extra["action_masks"] = batch.masks
        observations = self._normalise(batch)
        if self._stack or self._state_shape is not None:
            starts = batch.first | [bool(info.get(NEW_LIFE)) for info in batch.infos]
            if self._stack:
                observations = self._stack(observations, batch, starts)
            if self._state_shape is not None:
                extra.update(state=self._recall(batch), episode_start=starts)
        actions, state = self._policy.predict(observations, deterministic=True, **extra)
        if self._state_shape is not None:
            for row, memory in enumerate(batch.memory):
                memory["lstm"] = [part[:, row] for part in state]
        if not self._deterministic:
            actions = _sample(self._policy, actions, batch, self._exploration_rate)
        if self._rescale:
            own, given = self._policy.action_space, self._action_space
            share = (actions - own.low) / (own.high - own.low)
            actions = np.clip(given.low + share * (given.high - given.low), given.low, given.high)
        return actions

    def _recall(self, batch: Batch) -> tuple[Any, ...]:
        assert self._state_shape is not None
        layers, _, width = self._state_shape
        blank = [np.zeros((layers, width), np.float32)] * 2
        states = [memory.get("lstm", blank) for memory in batch.memory]
        return tuple(np.stack(parts, axis=1) for parts in zip(*states))


def _sample(policy: Any, greedy: Any, batch: Batch, exploration_rate: float) -> Any:
    """Sample from each episode's own generator, and not from torch's global one.

    `policy` has just predicted `greedy`, and still holds the distribution behind that.
    """
    import torch

    actor, rngs = getattr(policy, "actor", policy), batch.rngs
    wrapper = getattr(actor, "action_dist", None)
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
    mean = _numpy(distribution.loc)
    if hasattr(wrapper, "exploration_mat"):
        noise = _state_dependent_noise(wrapper, actor.log_std, batch)
    else:
        noise = np.stack([rng.standard_normal(mean.shape[1:], np.float32) for rng in rngs])
        noise *= _numpy(distribution.scale)
    actions = (mean + noise).reshape(greedy.shape)
    if policy.squash_output:
        return policy.unscale_action(np.tanh(actions))
    return np.clip(actions, policy.action_space.low, policy.action_space.high)


def _state_dependent_noise(wrapper: Any, log_std: Any, batch: Batch) -> Any:
    """Return gSDE's noise: the policy's features times a matrix that lasts for the episode."""
    for memory, rng in zip(batch.memory, batch.rngs):
        if "exploration" not in memory:
            spread = _numpy(wrapper.get_std(log_std))
            memory["exploration"] = spread * rng.standard_normal(spread.shape, np.float32)
    features = _numpy(wrapper._latent_sde)
    # Summed without BLAS, whose last bits depend on where a row lies in memory.
    return np.stack(
        [(row[:, None] * own["exploration"]).sum(0) for row, own in zip(features, batch.memory)]
    )


def _categorical(distribution: Any, rngs: list[np.random.Generator]) -> Any:
    running = _numpy(distribution.probs).astype(float).cumsum(axis=1)
    draws = np.array([rng.random() for rng in rngs]) * running[:, -1]
    return (running <= draws[:, None]).sum(axis=1)


def _numpy(tensor: Any) -> Any:
    return tensor.detach().cpu().numpy()
