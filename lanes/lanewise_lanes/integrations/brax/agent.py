"""A checkpoint folder of Brax's PPO or SAC, as an agent that plays its deterministic policy.

Orbax keeps the arrays in TensorStore, so neither JAX nor Brax is needed to read them.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lanewise_lanes.agents.network import (
    Layer,
    Linear,
    NetworkAgent,
    Normalise,
    activation_named,
    cannot_rebuild,
)
from lanewise_lanes.agents.weights import under
from lanewise_lanes.plugins import InputError, Recipe
from lanewise_lanes.system.devices import torch_device

_CONFIGS = ("ppo_network_config.json", "sac_network_config.json")
_PLAYED = re.compile(r"0\.(mean|std)(\..*)?|1\..*")  # of the normaliser, and of the policy
_KNOWN = re.compile(
    r"(MLP_0\.)?(hidden|LayerNorm)_\d+\.\w+|Dense_[01]\.\w+|(Log)?Param_0\.\w+|std_\w+\.\w+"
)


class Checkpoint(NetworkAgent):
    """Its JSON file gives the activation, the distribution and the observations' key."""

    def __init__(self, path: str, /, observation: str | None = None, device: str = "cpu") -> None:
        import torch

        folder, where = Path(path).expanduser().resolve(), torch_device(device)
        config, arrays = _read(folder)
        network = config["network_factory_kwargs"]
        tensors = {name: torch.tensor(each, device=where) for name, each in arrays.items()}
        key = network.get("policy_obs_key", "state")
        layers: list[Layer] = []
        if config["normalize_observations"]:
            part = "" if "0.mean" in tensors else f".{key}"
            layers.append(Normalise(tensors[f"0.mean{part}"], tensors[f"0.std{part}"]))
        layers += _policy(under(tensors, "1.params."), network, config["action_size"], str(folder))
        super().__init__(
            str(folder), layers, observation=observation or key, is_discrete=False, device=device
        )

    @staticmethod
    def recognises(files: Collection[str]) -> bool:
        return any(name in files for name in _CONFIGS)

    @staticmethod
    def recipe(path: str, env: Any) -> Recipe:
        """The folder's name is its step. Nothing in it names the environment."""
        step = Path(path).name
        return Recipe(training={"steps": int(step)} if step.isdecimal() else {})


def _read(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the network's settings, and its arrays by their dotted names."""
    import tensorstore

    configs = [folder / name for name in _CONFIGS if (folder / name).is_file()]
    if not configs:
        raise InputError(
            f"{folder} has no {' or '.join(_CONFIGS)}; name the folder of one step, which "
            "Brax's trainer writes under its save_checkpoint_path"
        )
    try:
        config = json.loads(configs[0].read_bytes())
        needed = ("network_factory_kwargs", "normalize_observations", "action_size")
        layout, arrays = json.loads((folder / "_METADATA").read_bytes()), {}
        store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder}/"}}
        for entry in layout["tree_metadata"].values():
            name = ".".join(str(each["key"]) for each in entry["key_metadata"])
            if _PLAYED.fullmatch(name):
                driver = "zarr3" if layout.get("use_zarr3") else "zarr"
                spec = {"driver": driver, "kvstore": {**store, "path": name}}
                # A missing piece would otherwise be read as zeros.
                array = tensorstore.open({**spec, "fill_missing_data_reads": False}, read=True)
                arrays[name] = array.result().read().result().astype("float32")
        return {name: config[name] for name in needed}, arrays
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is not a whole Brax checkpoint ({error!s:.160}); if training was still "
            "writing it, wait or copy it again"
        ) from None


def _policy(
    weights: Mapping[str, Any], network: Mapping[str, Any], actions: int, path: str
) -> list[Layer]:
    import torch

    for key in weights:
        if not _KNOWN.fullmatch(key):
            raise cannot_rebuild(path, f"the weights {key}, of a part that is not known")
    if (name := network.get("activation")) == "gelu":  # Flax's is the approximate one
        between: Layer = partial(torch.nn.functional.gelu, approximate="tanh")
    elif name is None:
        raise cannot_rebuild(path, "a network factory that names no activation")
    else:
        between = activation_named({"soft_sign": "softsign"}.get(name, name), path)
    is_squashed = network.get("distribution_type", "tanh_normal") == "tanh_normal"
    body = weights if is_squashed else under(weights, "MLP_0.")
    depth = sum(key.startswith("hidden_") and key.endswith(".kernel") for key in body)
    layers: list[Layer] = []
    for number in range(depth - is_squashed):
        layers += [_dense(body, f"hidden_{number}"), between]
        if norm := under(body, f"LayerNorm_{number}."):
            layers.append(partial(_layer_norm, norm))
    if is_squashed:  # the last layer gives the means, and then the deviations
        return [*layers, _dense(body, f"hidden_{depth - 1}"), lambda x: x[:, :actions].tanh()]
    layers.append(_dense(weights, "Dense_0"))
    if (scale := network.get("mean_clip_scale")) is not None:
        layers.append(lambda mean: scale * (mean / (1 + mean.abs())))
    return layers


def _dense(weights: Mapping[str, Any], name: str) -> Linear:
    return Linear(weights[f"{name}.kernel"].T, weights[f"{name}.bias"])


def _layer_norm(norm: Mapping[str, Any], values: Any) -> Any:
    import torch

    return torch.layer_norm(values, values.shape[1:], norm["scale"], norm["bias"], 1e-6)
