"""A Stable-Baselines3 checkpoint as an agent."""

from __future__ import annotations

import inspect
import os
from typing import Any

import numpy as np
from gymnasium import spaces

from lanewise_lanes.agents.batch import Batch
from lanewise_lanes.agents.sb3.archive import read_policy, read_statistics
from lanewise_lanes.agents.sb3.files import find_statistics
from lanewise_lanes.agents.sb3.sampling import sample
from lanewise_lanes.errors import InputError


class Checkpoint:
    def __init__(
        self,
        path: str,
        deterministic: bool = True,
        vecnormalize: str | bool | None = None,
        device: str = "cpu",
    ) -> None:
        if deterministic not in (True, False):
            raise InputError(f"--agent-arg deterministic is {deterministic!r}; give true or false")
        self._name = os.path.basename(path)
        self._deterministic = deterministic
        self._policy, saved = read_policy(path, device)
        self._exploration_rate = saved.get("exploration_rate", 0.0)
        self._takes_masks = "action_masks" in inspect.signature(self._policy.predict).parameters
        self._state_shape = getattr(self._policy, "lstm_hidden_state_shape", None)
        statistics = find_statistics(path, vecnormalize)
        self._statistics = None if statistics is None else read_statistics(statistics)

    def setup(self, observation_space: Any, action_space: Any) -> None:
        for what, own, given in [
            ("observations", self._policy.observation_space, observation_space),
            ("actions", self._policy.action_space, action_space),
        ]:
            if not _fits(own, given):
                raise InputError(
                    f"{self._name} was trained for {what} of {_outline(own)}, but the environment "
                    f"has {_outline(given)}; use the environment and wrappers of its training"
                )
        for key, moments in self._moments().items():
            space = observation_space if key is None else observation_space[key]
            if moments.mean.shape != space.shape:
                raise InputError(
                    f"the VecNormalize statistics have shape {moments.mean.shape}, but "
                    f"observations have {space.shape}; give --agent-arg vecnormalize=PATH, or "
                    "=false for none"
                )

    def act(self, batch: Batch) -> Any:
        extra: dict[str, Any] = {}
        if self._takes_masks:
            extra["action_masks"] = batch.masks
        if self._state_shape is not None:
            extra.update(state=self._recall(batch), episode_start=batch.first)
        observations = self._normalise(batch.observations)
        actions, state = self._policy.predict(observations, deterministic=True, **extra)
        if self._state_shape is not None:
            for row, memory in enumerate(batch.memory):
                memory["lstm"] = [part[:, row] for part in state]
        if self._deterministic:
            return actions
        return sample(self._policy, actions, batch.rngs, self._exploration_rate)

    def _recall(self, batch: Batch) -> tuple[Any, ...]:
        assert self._state_shape is not None
        layers, _, width = self._state_shape
        blank = [np.zeros((layers, width), np.float32)] * 2
        states = [memory.get("lstm", blank) for memory in batch.memory]
        return tuple(np.stack(parts, axis=1) for parts in zip(*states))

    def _moments(self) -> dict[str | None, Any]:
        """Running means and variances by key; the key of a plain Box is None."""
        if self._statistics is None or not self._statistics.norm_obs:
            return {}
        moments = self._statistics.obs_rms
        return moments if isinstance(moments, dict) else {None: moments}

    def _normalise(self, observations: Any) -> Any:
        for key, moments in self._moments().items():
            assert self._statistics is not None
            limit, epsilon = self._statistics.clip_obs, self._statistics.epsilon
            values = observations if key is None else observations[key]
            scaled = (values - moments.mean) / np.sqrt(moments.var + epsilon)
            scaled = np.clip(scaled, -limit, limit).astype(np.float32)
            observations = scaled if key is None else {**observations, key: scaled}
        return observations


def _fits(own: Any, given: Any) -> bool:
    if isinstance(own, spaces.Dict):
        return (
            isinstance(given, spaces.Dict)
            and own.keys() == given.keys()
            and all(_fits(own[key], given[key]) for key in own.spaces)
        )
    if isinstance(own, spaces.Box) and isinstance(given, spaces.Box) and len(given.shape) == 3:
        # Training puts an image's channels first, and `predict` does the same.
        height, width, channels = given.shape
        return own.shape in (given.shape, (channels, height, width))
    return _outline(own) == _outline(given)


def _outline(space: Any) -> str:
    if isinstance(space, spaces.Box):
        return f"Box{space.shape}"
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(f'{key}: {_outline(part)}' for key, part in space.items())})"
    return f"Discrete({space.n})" if isinstance(space, spaces.Discrete) else str(space)
