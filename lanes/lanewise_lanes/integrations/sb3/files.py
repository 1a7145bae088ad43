"""Read a Stable-Baselines3 `.zip`: its policy as `load` would build it, and how it was trained.

Only the policy is built. That needs no algorithm, and none of the pickled schedules and buffers
that keep old checkpoints from loading.
"""

from __future__ import annotations

import base64
import inspect
import io
import json
import pickle
import random
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise_lanes.integrations.sb3.pickles import NumbersUnpickler, StandIn, Unpickler
from lanewise_lanes.plugins import InputError

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
_MOST_BYTES = 1 << 30  # of the JSON, which the driver reads too


def _read(path: str | io.BytesIO, member: str) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            if member == "data" and archive.getinfo(member).file_size > _MOST_BYTES:
                raise ValueError(f"its data is larger than {_MOST_BYTES >> 30} GiB")
            return archive.read(member)
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise _not_whole(path, error) from None


def _read_data(path: str | io.BytesIO) -> Any:
    content = _read(path, "data")
    try:
        return json.loads(content)
    except ValueError as error:
        raise _not_whole(path, error) from None


def _not_whole(path: str | io.BytesIO, error: Exception) -> InputError:
    return InputError(
        f"{path} is not a whole Stable-Baselines3 checkpoint ({error}); "
        "give the .zip that model.save() wrote"
    )


def _numbers(saved: dict[str, Any], name: str) -> Any:
    value = saved[name]
    return value and NumbersUnpickler(io.BytesIO(base64.b64decode(value[":serialized:"]))).load()


def training_episodes(path: str) -> list[tuple[float, int]]:
    """Return the reward and length of the last training episodes, or none if they are not there."""
    with suppress(Exception):  # they are only for a check, and loading reports a damaged file
        episodes = _numbers(_read_data(path), "ep_info_buffer")
        return [(float(each["r"]), int(each["l"])) for each in episodes]
    return []


def which_training(path: str) -> dict[str, Any]:
    """Return what tells this checkpoint's training from others, as a recipe's `training`."""
    with suppress(Exception):  # loading reports a damaged file
        saved = _read_data(path)
        found = {"seed": saved.get("seed"), "steps": saved.get("num_timesteps")}
        found = {name: value for name, value in found.items() if isinstance(value, int)}
        start = saved.get("start_time")
        return {"id": str(start), **found} if start and isinstance(start, (int, float)) else found
    return {}


@dataclass(frozen=True)
class SavedTraining:
    """What a checkpoint shows of the moment at which it was saved. Observations are by key."""

    seen: dict[str | None, Any]
    """The last observations that the policy was given."""
    original: dict[str | None, Any]
    """An on-policy algorithm keeps its first raw observations here, and only under VecNormalize.

    An off-policy one keeps those behind `seen` under VecNormalize, or else those of a step before.
    """
    boxes: dict[str | None, Any]
    is_off_policy: bool
    is_finished: bool
    """Whether `learn` had returned. A callback saves in the middle of a step."""
    steps: int
    seed: int | None


def read_training(path: str | io.BytesIO) -> SavedTraining | None:
    """Return None for a model that has not been trained, or whose file does not tell."""
    with suppress(Exception):  # loading reports a damaged file
        saved = _read_data(path)
        seen, original = (_by_key(_numbers(saved, f"_last{k}_obs")) for k in ("", "_original"))
        boxes: Any = None
        with suppress(Exception):  # a stand-in cannot take the place of every generator
            boxes = _numbers(saved, "observation_space")
        steps, total = saved["num_timesteps"], saved["_total_timesteps"]
        is_off_policy = "buffer_size" in saved
        # An on-policy algorithm notes its progress only after a rollout.
        is_noted = is_off_policy or saved["_current_progress_remaining"] <= 0
        if steps and (seen or original):
            boxes, is_finished = (
                _by_key(getattr(boxes, "spaces", boxes)),
                steps >= total and is_noted,
            )
            return SavedTraining(
                seen, original, boxes, is_off_policy, is_finished, steps, saved["seed"]
            )
    return None


def _by_key(value: Any) -> dict[str | None, Any]:
    if value is None:
        return {}
    return dict(value) if isinstance(value, dict) else {None: value}


def read_policy(path: str | io.BytesIO, device: str) -> tuple[Any, dict[str, Any]]:
    """Return the policy with its weights, and the plain values that were saved beside it."""
    import torch

    saved, weights = _read_data(path), io.BytesIO(_read(path, "policy.pth"))
    with seeded(saved.get("seed")):  # as `load` does, for layers that are random but not saved
        policy = _build(saved)
    state = torch.load(weights, map_location="cpu", weights_only=True)
    expected = policy.state_dict()
    for name in ("weight", "bias"):  # ARS's linear policy, before version 1.7
        if f"action_net.{name}" in state and f"action_net.0.{name}" in expected:
            state[f"action_net.0.{name}"] = state.pop(f"action_net.{name}")
    missing, unexpected = policy.load_state_dict(state, strict=False)
    # Before version 1.7 the one shared extractor was saved under one name only.
    missing = [key for key in missing if not key.startswith(("pi_features_", "vf_features_"))]
    if missing or unexpected:
        raise InputError(
            f"the weights in {path} do not fit its {type(policy).__name__} "
            f"({', '.join([*missing, *unexpected][:3])}); "
            "load and save it again with the Stable-Baselines3 version that can read it"
        )
    policy.set_training_mode(False)
    policy.set_training_mode = lambda _: None  # `predict` would walk every layer on each call
    return policy.to(device), saved


def _build(saved: dict[str, Any]) -> Any:
    policy_class = _item(saved, "policy_class")
    is_users = not policy_class.__module__.startswith(_LIBRARIES)
    keywords = _current_keywords(_item(saved, "policy_kwargs") or {}, is_users)
    parameters = inspect.signature(policy_class).parameters
    if "optimizer_class" in parameters and not is_users:
        keywords["optimizer_class"] = StandIn  # a real one takes seconds to import torch's compiler
    # Those on-policy algorithms that have gSDE pass the flag themselves.
    if "use_sde" not in keywords and "gae_lambda" in saved and "use_sde" in parameters:
        keywords["use_sde"] = bool(saved.get("use_sde"))
    elif saved.get("use_sde"):
        keywords["use_sde"] = True
    elif "use_sde" not in parameters and not is_users:
        keywords.pop("use_sde", None)
    spaces = [_space(_item(saved, name)) for name in ("observation_space", "action_space")]
    if "n_delta" in saved:  # ARS has no optimiser, and so no schedule
        return policy_class(*spaces, **keywords)
    rate = saved.get("learning_rate")
    return policy_class(*spaces, lambda _: rate if isinstance(rate, float) else 1e-3, **keywords)


def _item(saved: dict[str, Any], name: str) -> Any:
    """Unpickle a value as Stable-Baselines3 does. Only if that fails do stand-ins come in."""
    value = saved.get(name)
    if not (isinstance(value, dict) and ":serialized:" in value):
        return value
    content = base64.b64decode(value[":serialized:"])
    # The spaces of the old `gym` package are rebuilt, so importing it would gain nothing.
    if not (name.endswith("_space") and b"gym.spaces" in content):
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            return pickle.loads(content)
    return Unpickler(io.BytesIO(content)).load()


@contextmanager
def seeded(seed: Any) -> Iterator[None]:
    """Seed the global generators for the block, and then put them back as they were."""
    import torch

    if not isinstance(seed, int):
        yield
        return
    before = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    try:
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])  # noqa: NPY002
        torch.set_rng_state(before[2])


def _current_keywords(keywords: dict[str, Any], is_users: bool) -> dict[str, Any]:
    """Bring an old release's keywords up to date. A user's own policy may have its own meanings."""
    keywords = {key: value for key, value in keywords.items() if key != "device"}
    if not (is_users and keywords.get("sde_net_arch")):
        keywords.pop("sde_net_arch", None)
    layers = keywords.get("net_arch")
    if isinstance(layers, list) and layers and isinstance(layers[0], dict):
        keywords["net_arch"] = layers[0]
    elif isinstance(layers, list) and layers and isinstance(layers[-1], dict) and not is_users:
        raise InputError(
            "this checkpoint shares hidden layers between actor and critic, which "
            "Stable-Baselines3 dropped in 1.8; export it to ONNX with the version that saved it"
        )
    return keywords


def _space(saved: Any) -> Any:
    """Return a Gymnasium space, given one or a stand-in for one."""
    from gymnasium import spaces

    kind = type(saved).__name__ if isinstance(saved, StandIn) else None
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
