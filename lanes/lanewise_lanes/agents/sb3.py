"""A Stable-Baselines3 checkpoint as an agent, old ones included.

Only the policy is built. That needs no algorithm, and none of the pickled schedules and buffers
that keep old checkpoints from loading. The driver imports this module to find a checkpoint's
statistics, so torch and Gymnasium are imported where they are used.
"""

from __future__ import annotations

import base64
import inspect
import io
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise_lanes.agents.batch import Batch
from lanewise_lanes.agents.pickles import StandIn, Unpickler
from lanewise_lanes.agents.statistics import find_statistics, read_statistics
from lanewise_lanes.errors import InputError


class Checkpoint:
    """An agent that plays a checkpoint's policy, with its VecNormalize statistics if any."""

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
        self._policy, saved = _read_policy(path, device)
        self._exploration_rate = saved.get("exploration_rate", 0.0)
        self._takes_masks = "action_masks" in inspect.signature(self._policy.predict).parameters
        self._state_shape = getattr(self._policy, "lstm_hidden_state_shape", None)
        statistics = find_statistics(path, vecnormalize)
        self._statistics = None if statistics is None else read_statistics(statistics)

    @staticmethod
    def companions(path: str, arguments: Mapping[str, Any]) -> dict[str, str | bool]:
        """Return the arguments that name the other files which the checkpoint needs."""
        return {"vecnormalize": find_statistics(path, arguments.get("vecnormalize")) or False}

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
        return _sample(self._policy, actions, batch.rngs, self._exploration_rate)

    def _recall(self, batch: Batch) -> tuple[Any, ...]:
        assert self._state_shape is not None
        layers, _, width = self._state_shape
        blank = [np.zeros((layers, width), np.float32)] * 2
        states = [memory.get("lstm", blank) for memory in batch.memory]
        return tuple(np.stack(parts, axis=1) for parts in zip(*states))

    def _moments(self) -> dict[str | None, Any]:
        """Return the running means and variances by key. The key of a plain Box is None."""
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
    from gymnasium import spaces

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
    from gymnasium import spaces

    if isinstance(space, spaces.Box):
        return f"Box{space.shape}"
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(f'{key}: {_outline(part)}' for key, part in space.items())})"
    return f"Discrete({space.n})" if isinstance(space, spaces.Discrete) else str(space)


def _read_policy(path: str, device: str) -> tuple[Any, dict[str, Any]]:
    """Return the policy with its weights, and the plain values that were saved beside it."""
    import torch

    try:
        with zipfile.ZipFile(path) as archive:
            saved = json.loads(archive.read("data"))
            weights = io.BytesIO(archive.read("policy.pth"))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole Stable-Baselines3 checkpoint ({error}); "
            "give the .zip that model.save() wrote"
        ) from None

    def item(name: str) -> Any:
        value = saved.get(name)
        if isinstance(value, dict) and ":serialized:" in value:
            return Unpickler(io.BytesIO(base64.b64decode(value[":serialized:"]))).load()
        return value

    policy_class = item("policy_class")
    keywords = _current_keywords(item("policy_kwargs") or {})
    parameters = inspect.signature(policy_class).parameters
    if "optimizer_class" in parameters:  # a real one takes seconds to import torch's compiler
        keywords["optimizer_class"] = StandIn
    if saved.get("use_sde"):
        keywords["use_sde"] = True
    elif "use_sde" not in parameters:
        keywords.pop("use_sde", None)
    observation_space, action_space = (
        _space(item("observation_space")),
        _space(item("action_space")),
    )
    policy = policy_class(observation_space, action_space, lambda _: 0.0, **keywords)
    state = torch.load(weights, map_location="cpu", weights_only=True)
    missing, unexpected = policy.load_state_dict(state, strict=False)
    # Before version 1.7 the one shared extractor was saved under one name only.
    missing = [key for key in missing if not key.startswith(("pi_features_", "vf_features_"))]
    if missing or unexpected:
        raise InputError(
            f"the weights in {path} do not fit its {policy_class.__name__} "
            f"({', '.join([*missing, *unexpected][:3])}); "
            "load and save it again with the Stable-Baselines3 version that can read it"
        )
    policy.set_training_mode(False)
    policy.set_training_mode = lambda _: None  # `predict` would walk every layer on each call
    return policy.to(device), saved


def _current_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    keywords = {k: v for k, v in keywords.items() if k not in ("device", "sde_net_arch")}
    layers = keywords.get("net_arch")
    if isinstance(layers, list) and layers and isinstance(layers[-1], dict):
        *shared, separate = layers
        if shared:
            raise InputError(
                "this checkpoint shares hidden layers between actor and critic, which "
                "Stable-Baselines3 dropped in 1.8; export it to ONNX with the version that saved it"
            )
        keywords["net_arch"] = separate
    return keywords


def _space(saved: Any) -> Any:
    from gymnasium import spaces

    kind = type(saved).__name__
    if kind == "Box":
        return spaces.Box(saved.low, saved.high, dtype=np.dtype(saved.dtype).type)
    if kind == "Discrete":
        return spaces.Discrete(int(saved.n))
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(saved.nvec)
    if kind == "MultiBinary":
        return spaces.MultiBinary(saved.n)
    if kind == "Dict":
        return spaces.Dict([(key, _space(part)) for key, part in saved.spaces.items()])
    return saved


def _sample(
    policy: Any, greedy: Any, rngs: list[np.random.Generator], exploration_rate: float
) -> Any:
    """Sample from each episode's own generator, and not from torch's global one.

    `policy` has just predicted `greedy`, and still holds the distribution behind that.
    """
    import torch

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


def _categorical(distribution: Any, rngs: list[np.random.Generator]) -> Any:
    running = _numpy(distribution.probs).astype(float).cumsum(axis=1)
    draws = np.array([rng.random() for rng in rngs]) * running[:, -1]
    return (running <= draws[:, None]).sum(axis=1)


def _numpy(tensor: Any) -> Any:
    return tensor.detach().cpu().numpy()
