"""Read a policy and its statistics from Stable-Baselines3's files, old ones included.

Only the policy is built. That needs no algorithm, and none of the pickled schedules and buffers
that keep old checkpoints from loading.
"""

from __future__ import annotations

import base64
import inspect
import io
import json
import pickle
import zipfile
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from lanewise_lanes.errors import InputError


class _StandIn:
    """Takes the state of an object whose class is gone or not needed."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.__dict__.update(state)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_space = module.startswith(("gym.", "gymnasium.spaces"))
        if is_space or module.startswith("numpy.random") or "vec_env" in module:
            return type(name, (_StandIn,), {})
        try:
            return super().find_class(module, name)
        except ModuleNotFoundError as error:
            package = "sb3-contrib" if error.name == "sb3_contrib" else None
            advice = f"pip install {package}" if package else "install it, or run from its folder"
            raise InputError(f"the checkpoint needs the module {error.name}: {advice}") from None


def read_policy(path: str, device: str) -> tuple[Any, dict[str, Any]]:
    """The policy with its weights, and the plain values that were saved beside it."""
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
            return _Unpickler(io.BytesIO(base64.b64decode(value[":serialized:"]))).load()
        return value

    policy_class = item("policy_class")
    keywords = _current_keywords(item("policy_kwargs") or {})
    parameters = inspect.signature(policy_class).parameters
    if "optimizer_class" in parameters:  # a real one takes seconds to import torch's compiler
        keywords["optimizer_class"] = _StandIn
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


def read_statistics(path: str) -> Any:
    with open(path, "rb") as file:
        try:
            statistics = _Unpickler(file).load()
        except (pickle.UnpicklingError, EOFError):
            statistics = None
    if not hasattr(statistics, "clip_obs"):
        raise InputError(f"{path} is not a file that VecNormalize.save() wrote")
    return statistics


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
