"""mjlab's registered tasks: `mjlab:TASK`.

A task is played with its play configuration, the training one's time limit, and no curriculum.
mjlab seeds only the global generators, and a used simulator plays a little differently from a new
one, so each wave gets a new simulator.
"""

from __future__ import annotations

import dataclasses
import gc
import io
import math
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.interface import Renders
from lanewise_lanes.simulators.rendering import prefer_headless_gl
from lanewise_lanes.simulators.step_limit import LIFTED, should_lift
from lanewise_lanes.simulators.waves import WaveSimulator
from lanewise_lanes.system.devices import CPU, default_for_torch
from lanewise_lanes.system.faults import as_input_error
from lanewise_lanes.system.generators import BUILD_SEED
from lanewise_lanes.wire.tree import map_leaves
from lanewise_lanes.wire.values import to_numpy

_LIMIT = "episode_length_s"
_RESERVED = {"seed": "--seed", "scene.num_envs": "--wave", "auto_reset": "nothing"}
_TRIAL_SLOTS = 2


def find(name: str) -> Any:
    prefer_headless_gl()  # which MuJoCo reads as it is imported
    with redirect_stdout(io.StringIO()):
        import mjlab.tasks  # noqa: F401
    from mjlab.tasks.registry import list_tasks

    if name not in (known := list_tasks()):
        hint = suggest(name, known) or f" It has {', '.join(known)}."
        raise InputError(f"mjlab has no task {name!r}.{hint}")
    return partial(MjlabSimulator, name)


find.takes_gpu = True  # type: ignore[attr-defined]


class MjlabSimulator(WaveSimulator, Renders):
    def __init__(self, name: str, slots: int, recipe: EnvRecipe) -> None:
        from mjlab.tasks.registry import load_rl_cfg

        super().__init__(recipe)
        if any(recipe.options):
            raise InputError("mjlab takes no reset options; leave --options out")
        if taken := _RESERVED.keys() & recipe.arguments.keys():
            key = min(taken)
            raise InputError(f"Lanewise sets mjlab's {key} itself; give {_RESERVED[key]} instead")
        training = load_rl_cfg(name)
        self._changes: dict[str, Any] = recipe.build(dict)
        self._name, self._groups = name, tuple(training.obs_groups["actor"])
        self._clip = self._changes.pop("clip_actions", training.clip_actions)
        device = self._changes.pop("device", None) or default_for_torch()
        self._device = "cuda:0" if device == "cuda" else device
        facts: dict[str, Any] = {} if device == CPU else {"device": device.partition(":")[0]}
        self._renderer: Any = None
        # A small one tells the names of the terms, and later compiles the kernels.
        with as_input_error(f"building mjlab:{name}"):
            self._env = self._build(_TRIAL_SLOTS, BUILD_SEED)
        if should_lift(limit := self._env.max_episode_length, recipe, _LIMIT):
            assert recipe.max_steps
            self._changes[_LIMIT] = (recipe.max_steps - 0.5) * self._env.step_dt  # it rounds up
            facts[LIFTED] = limit
        self.traits = replace(self.traits, facts=facts, metrics=tuple(dict(self._terms())))

    def bytes_per_slot(self) -> float:
        """Take a step in the small simulator, which compiles the rest, and add up its arrays."""
        import torch

        with redirect_stdout(io.StringIO()):
            self._env.reset()
            self._env.step(torch.zeros(self._env.action_space.shape))
        if self._device != CPU:
            return 0
        return sum(_sizes_by_world(self._env.sim.wp_data)) / _TRIAL_SLOTS

    def open(self, seed: int) -> None:
        from gymnasium import spaces

        env = self._env = self._build(self.traits.capacity, seed)
        seen = self._observed(env.single_observation_space.spaces)

        def as_space(own: Any) -> Any:
            if parts := own if isinstance(own, dict) else getattr(own, "spaces", None):
                return spaces.Dict({key: as_space(part) for key, part in parts.items()})
            return spaces.Box(-math.inf, math.inf, own.shape, np.float32)

        bound = math.inf if self._clip is None else self._clip
        self.traits = replace(
            self.traits,
            observation_space=as_space(seen),
            action_space=spaces.Box(-bound, bound, env.single_action_space.shape, np.float32),
            has_step_limit=True,
            own_limit=env.max_episode_length,
        )

    def shut(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
        self._env.close()
        self._env = self._renderer = None
        gc.collect()  # its managers refer to each other, and hold all of its arrays

    def reset_all(self, seeds: list[int], options: Any) -> Steps:
        with redirect_stdout(io.StringIO()):
            seen, _ = self._env.reset(seed=seeds[0])
        self._ended = np.zeros(0, np.int64)
        return Steps(self.every_slot, self._on_host(seen), {})

    def step_all(self, actions: Any) -> Steps:
        import torch

        env = self._env
        if len(self._ended):  # only now, so that their last steps could be read and filmed
            env.reset(env_ids=torch.as_tensor(self._ended, device=env.device))
        actions = torch.as_tensor(actions, dtype=torch.float32)
        if self._clip is not None:
            actions = actions.clamp(-self._clip, self._clip)
        seen, *results, _ = env.step(actions)
        terms = dict(self._terms())
        # In one array, since each copy from a GPU waits for it.
        together = torch.stack([each.float() for each in (*results, *terms.values())])
        rewards, terminated, truncated, *values = to_numpy(together).astype(np.float64)
        self._ended = np.flatnonzero(terminated + truncated)
        seen, infos = self._on_host(seen), dict(zip(terms, values))
        return Steps(self.every_slot, seen, infos, rewards, terminated != 0, truncated != 0)

    def frame(self, slot: int) -> Any:
        from mjlab.viewer.offscreen_renderer import OffscreenRenderer

        env = self._env
        if self._renderer is None:
            parts = env.sim.mj_model, env.cfg.viewer, env.scene, env.sim.model
            renderer = OffscreenRenderer(*parts, env.sim.expanded_fields)
            renderer.initialize()
            self._renderer = renderer
        self._renderer._env_ids = (slot,)  # or each slot would need a GL context of its own
        self._renderer.update(env.sim.data)
        return self._renderer.render()

    def attribute(self, slot: int, name: str) -> Any:
        return getattr(self._env, name)

    def _build(self, slots: int, seed: int) -> Any:
        from mjlab.envs import ManagerBasedRlEnv
        from mjlab.tasks.registry import load_env_cfg

        config = load_env_cfg(self._name, play=True)
        config.episode_length_s = load_env_cfg(self._name).episode_length_s
        config.curriculum = {}
        if self._device == CPU:  # where they take most of the time that a frame is drawn in
            config.viewer.enable_shadows = config.viewer.enable_reflections = False
        for path, value in self._changes.items():
            _change(config, path, value)
        config.scene.num_envs, config.seed, config.auto_reset = slots, seed, False
        with redirect_stdout(io.StringIO()):  # it prints tables of every term
            return ManagerBasedRlEnv(config, device=self._device)

    def _observed(self, groups: Mapping[str, Any]) -> Any:
        """Return what the task's actor sees, and nothing that only its critic may."""
        own = {name: groups[name] for name in self._groups}
        return own if len(own) > 1 else own[self._groups[0]]

    def _on_host(self, groups: Mapping[str, Any]) -> Any:
        self.tensors = self._observed(groups)
        return map_leaves(self.tensors, to_numpy)

    def _terms(self) -> Iterator[tuple[str, Any]]:
        """Yield what mjlab would log, by the same names, if each slot ended alone at this step."""
        env = self._env
        for name, total in env.reward_manager._episode_sums.items():
            yield f"Episode_Reward/{name}", total / env.max_episode_length_s
        for name in env.termination_manager.active_terms:
            yield f"Episode_Termination/{name}", env.termination_manager.get_term(name)
        for command in env.command_manager.active_terms:
            for name, value in env.command_manager.get_term(command).metrics.items():
                yield f"Metrics/{command}/{name}", value
        own = env.metrics_manager
        for index, name in enumerate(own.active_terms):
            how, value = own._term_cfgs[index].reduce, own._episode_sums[name]
            if how == "max":
                value = own._episode_max[name]
            elif how == "last":
                value = own._step_values[:, index]
            elif how != "sum":
                value = value / own._step_count.clamp(min=1)
            yield f"Episode_Metrics/{name}", value


def _change(config: Any, path: str, value: Any) -> None:
    """Set a field of the configuration, by a path such as `commands.twist.ranges.lin_vel_x`."""
    for depth, key in enumerate(keys := path.split("."), 1):
        own = config if isinstance(config, dict) else getattr(config, "__dict__", {})
        if key not in own:
            hint = suggest(key, list(own))
            raise InputError(f"--env-arg {path}: mjlab's configuration has no {key!r} there.{hint}")
        config = own[key]
        if depth == len(keys):
            own[key] = tuple(value) if type(config) is tuple and type(value) is list else value


def _sizes_by_world(data: Any) -> Iterator[int]:
    """Yield the bytes of each of the physics' arrays that has a row for each slot."""
    for field in dataclasses.fields(data):
        value = getattr(data, field.name)
        if dataclasses.is_dataclass(value):
            yield from _sizes_by_world(value)
        elif getattr(value, "shape", ())[:1] == (_TRIAL_SLOTS,):
            yield getattr(value, "capacity", 0)
