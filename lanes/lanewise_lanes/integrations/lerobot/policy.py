"""A loaded LeRobot policy, with the processors that `lerobot-eval` puts before and after it."""

from __future__ import annotations

import dataclasses
import io
import json
import logging
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot import envs, policies, processor
from lerobot.configs import FeatureType, PipelineFeatureType, PolicyFeature, PreTrainedConfig
from lerobot.utils.import_utils import register_third_party_plugins

from lanewise_lanes.integrations.lerobot.files import read_json
from lanewise_lanes.integrations.lerobot.fit import ACTION, Fit
from lanewise_lanes.integrations.lerobot.simulator import ENV_TYPE, PROMPT
from lanewise_lanes.plugins import InputError, suggest
from lanewise_lanes.system.devices import torch_device
from lanewise_lanes.wire.tree import map_leaves

_OWN_ARGUMENTS = ("device", "rename_map", "batched")
_RESIZING_FIELDS = ("resize_shape", "resize_imgs_with_padding", "image_resolution")


class Policy:
    """Turns observations into a network's inputs, and its outputs into actions."""

    def __init__(
        self,
        folder: Path,
        device: str,
        rename_map: Mapping[str, str] | None,
        overrides: Mapping[str, Any],
        partial_weights: bool = False,
    ) -> None:
        self.warnings: list[str] = []  # that the user has yet to see
        self.device = torch_device(device)  # LeRobot would pick another if it is not there
        self.config = _config(folder, device, overrides)
        self.network = self._load(folder, partial_weights)
        self.before, self.after = policies.make_pre_post_processors(
            self.config,
            str(folder),
            preprocessor_overrides={"device_processor": {"device": device}},
        )
        renaming = processor.RenameObservationsProcessorStep
        step = next((each for each in self.before.steps if isinstance(each, renaming)), None)
        if step is None:
            self.before.steps = [step := renaming(), *self.before.steps]
        if rename_map is not None:
            step.rename_map = dict(rename_map)
        self._rename_map = step.rename_map
        self._env_processors: dict[str | None, tuple[Any, Any]] = {}

    def _load(self, folder: Path, partial_weights: bool) -> Any:
        # Where weights fail to load, LeRobot only says so, and goes on with random ones.
        said = io.StringIO()
        logging.root.addHandler(handler := logging.StreamHandler(said))
        try:
            with redirect_stdout(said):
                # It wants some environment's config, but uses the checkpoint's own features.
                network = policies.make_policy(self.config, env_cfg=envs.make_env_config("pusht"))
        except ImportError as error:
            raise InputError(f"the policy in {folder} needs a package: {error}") from None
        except Exception as error:
            if type(error).__name__ != "SafetensorError" and "size mismatch" not in str(error):
                raise
            said.write(f"Could not load state dict: {' '.join(str(error).split())}")
        finally:
            logging.root.removeHandler(handler)
        if failure := re.search(r"Could not load state dict.*?: (.*)", said.getvalue()):
            raise InputError(
                f"the weights in {folder} cannot be loaded: {failure[1]:.300}. Check that the "
                "files are whole, and that no --agent-arg changes the network."
            )
        for kind, keys in re.findall(r"(Missing|Unexpected) key.*?: (.*)", said.getvalue()):
            lack = "lacks some of the policy's weights, which may then be random"
            fault = lack if kind == "Missing" else "has weights that the policy does not use"
            if not partial_weights:
                raise InputError(
                    f"{folder} {fault}: {keys:.300}. Check that no --agent-arg changes the "
                    "network. If they come from a pretrained model, or are not needed, give "
                    "--agent-arg partial_weights=true."
                )
        sys.stderr.write(said.getvalue())
        return network.eval()

    @contextmanager
    def inferring(self) -> Iterator[None]:
        precision = torch.autocast(self.device.type) if self.config.use_amp else nullcontext()
        with torch.inference_mode(), precision:
            yield

    def reset(self) -> None:
        """Forget every episode."""
        around = (each for pair in self._env_processors.values() for each in pair)
        for part in (self.network, self.before, self.after, *around):
            part.reset()

    def inputs(self, observations: Mapping[str, Any]) -> Any:
        """Return the network's inputs for stacked observations."""
        tensors = _tensors(observations)
        rows = len(next(each for each in tensors.values() if torch.is_tensor(each)))
        tensors[PROMPT] = list(observations.get(PROMPT, [""] * rows))
        return self.before(self._for_env(_type_in(observations))[0](tensors))

    def actions(self, outputs: Any, observations: Mapping[str, Any]) -> Any:
        """Return one step's actions, given the network's outputs for these observations."""
        transition = {ACTION: self.after(outputs)}
        return self._for_env(_type_in(observations))[1](transition)[ACTION].float().cpu().numpy()

    def _for_env(self, env_type: str | None) -> tuple[Any, Any]:
        """Return the processors that LeRobot has for this policy in this type of environment."""
        if env_type not in self._env_processors:
            config = envs.make_env_config(env_type) if env_type else envs.EnvConfig()
            self._env_processors[env_type] = envs.make_env_pre_post_processors(config, self.config)
        return self._env_processors[env_type]

    def check_fit(self, observation_space: Any, action_space: Any) -> None:
        """Raise `InputError` unless the policy can play an environment of these spaces."""
        parts = getattr(observation_space, "spaces", None)
        if not isinstance(parts, Mapping):
            raise InputError(
                f"a LeRobot policy needs observations in a dict, with the keys "
                f"{', '.join(self.config.input_features)}; use --env lerobot:TYPE, or an --adapter"
            )
        tensors = _tensors(_zeros(observation_space))
        shapes = {k: tuple(v.shape[1:]) for k, v in tensors.items() if torch.is_tensor(v)}
        # The type comes only with the first observation. Only LIBERO has processors of its own.
        types = [None, "libero"] if ENV_TYPE in parts else [None]
        fits = [self._fit(shapes, tuple(action_space.shape or ()), each) for each in types]
        if (fit := min(fits, key=lambda each: len(each.faults()))).faults():
            raise InputError(fit.refusal())
        if not any(getattr(self.config, name, None) for name in _RESIZING_FIELDS):
            self.warnings += [
                f"{each}; unless the policy resizes it, the score will suffer"
                for each in fit.other_image_sizes()
            ]

    def _fit(self, shapes: Any, action_shape: tuple[int, ...], env_type: str | None) -> Fit:
        before, after = self._for_env(env_type)
        seen, acted = PipelineFeatureType.OBSERVATION, PipelineFeatureType.ACTION
        given = {
            name: PolicyFeature(FeatureType.VISUAL if len(shape) == 3 else FeatureType.STATE, shape)
            for name, shape in shapes.items()
        }
        given = before.transform_features({seen: given, acted: {}})[seen]
        own = {ACTION: self.config.output_features[ACTION]}
        needed = {
            **{k: v for k, v in self.config.input_features.items() if ".empty_camera_" not in k},
            **after.transform_features({seen: {}, acted: own})[acted],
        }
        return Fit(
            {name: tuple(each.shape) for name, each in needed.items()},
            {**{name: tuple(each.shape) for name, each in given.items()}, ACTION: action_shape},
            self._rename_map,
        )


def _config(folder: Path, device: str, overrides: Mapping[str, Any]) -> Any:
    kind = read_json(folder / "config.json")["type"]
    if kind not in PreTrainedConfig.get_known_choices():
        register_third_party_plugins()
    if kind not in (kinds := PreTrainedConfig.get_known_choices()):
        raise InputError(f"LeRobot has no policy of type {kind!r}; install the plug-in that has it")
    known = {each.name for each in dataclasses.fields(kinds[kind])}
    if unknown := next((name for name in overrides if name not in known), None):
        hint = suggest(unknown, {*known, *_OWN_ARGUMENTS}) or (
            f" Give {', '.join(_OWN_ARGUMENTS)} or a field of config.json."
        )
        raise InputError(f"a LeRobot policy of type {kind} has no --agent-arg {unknown}.{hint}")
    flags = [
        f"--{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in {**overrides, "device": device}.items()
    ]
    try:
        config = PreTrainedConfig.from_pretrained(folder, cli_overrides=flags)
    except Exception as error:  # its parser has many kinds
        reason = " ".join(str(error.__cause__ or error).split()).rstrip(".")
        is_changed = overrides or device != "cpu"
        fix = "Check --agent-arg" if is_changed else "Check which release of LeRobot saved it"
        raise InputError(f"{folder / 'config.json'} is refused: {reason:.400}. {fix}.") from None
    if kind in ("act", "diffusion"):  # they would download weights that the checkpoint replaces
        config.pretrained_backbone_weights = None
    return config


def _type_in(observations: Mapping[str, Any]) -> str | None:
    return str(observations[ENV_TYPE][0]) if ENV_TYPE in observations else None


def _tensors(observations: Mapping[str, Any]) -> Any:
    """Convert observations that have LeRobot's keys, or those of its simulators' own packages."""
    arrays = {k: v for k, v in observations.items() if isinstance(v, (np.ndarray, dict))}
    # A queue may keep a tensor for many steps, which must not share the batch's memory.
    arrays = map_leaves(arrays, np.array, branches=lambda each: isinstance(each, dict))
    if any(key.startswith("observation.") for key in arrays):
        return envs.prepare_canonical_observation(arrays)
    return envs.preprocess_observation(arrays)


def _zeros(space: Any) -> Any:
    """Return a batch of one observation, without the parts that are not arrays."""
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        return {key: _zeros(part) for key, part in parts.items()}
    return None if space.shape is None else np.zeros((1, *space.shape), space.dtype)
