"""ManiSkill's tasks, played as its own guide to evaluation says: `maniskill:ID`.

Each slot is a scene of its own on the CPU. In a scene of many, the first one's seed draws all the
starts, so an episode would depend on its neighbours. The driver imports this module too.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import gymnasium

from lanewise_lanes.plugins import InputError, Listing, Request, suggest
from lanewise_lanes.simulators.step_limit import FACTS

_ONE_SCENE = {"num_envs": (1,), "sim_backend": ("auto", "cpu", "physx_cpu")}


def list_tasks(request: Request) -> Listing:
    return Listing({"": {"metrics": ["success_once", "success_at_end"]}})


def find(name: str) -> Any:
    from importlib.metadata import version

    import mani_skill.envs  # noqa: F401 (registers the tasks)
    from mani_skill.utils.registration import REGISTERED_ENVS

    if name not in REGISTERED_ENVS:
        raise InputError(f"ManiSkill has no task {name!r}.{suggest(name, REGISTERED_ENVS)}")
    _check_assets(REGISTERED_ENVS[name])
    make = partial(_make, name)
    setattr(make, FACTS, {package: version(package) for package in ("mani_skill", "sapien")})
    return make


def _check_assets(task: Any) -> None:
    """ManiSkill would ask whether to download them, and nobody answers a lane."""
    from mani_skill.utils import assets

    for name in task.asset_download_ids or ():
        sources = [name]
        if name in assets.DATA_GROUPS:
            sources = assets.expand_data_group_into_individual_data_source_ids(name)
        if not all(map(assets.is_data_source_downloaded, sources)):
            raise InputError(
                f"{task.uid} needs assets that are not here; get them with "
                f"`python -m mani_skill.utils.download_asset {task.uid}`"
            )


def _make(
    name: str,
    /,
    ignore_terminations: bool = True,
    max_episode_steps: int | None = None,
    reconfiguration_freq: int = 1,
    **arguments: Any,
) -> Any:
    from mani_skill.utils.registration import REGISTERED_ENVS
    from mani_skill.utils.wrappers.gymnasium import CPUGymWrapper

    for key, allowed in _ONE_SCENE.items():
        if arguments.get(key, allowed[0]) not in allowed:
            raise InputError(
                "each slot is one ManiSkill scene on the CPU, so that it has its own seed; "
                f"leave --env-arg {key} out"
            )
    if reconfiguration_freq not in (0, 1):
        raise InputError(
            "an episode's scene would depend on how many were played before it; "
            "give --env-arg reconfiguration_freq=1 or 0"
        )
    task = REGISTERED_ENVS[name]
    try:
        scene = task.make(reconfiguration_freq=reconfiguration_freq, **arguments)
    except RuntimeError as error:
        if not any(word in str(error).lower() for word in ("vulkan", "vk::", "device")):
            raise
        raise InputError(
            f"ManiSkill needs Vulkan ({error}); with no GPU, install conda-forge's mesa-lavapipe "
            "and libvulkan-loader, as docs/robots.md shows"
        ) from None
    env = _WithSuccess(CPUGymWrapper(scene, ignore_terminations=ignore_terminations))
    limit = max_episode_steps or task.max_episode_steps
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


class _WithSuccess(gymnasium.Wrapper):
    """Adds ManiSkill's two measures of success to `info`. As there, the reset does not count."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._has_succeeded = False
        observation, info = self.env.reset(seed=seed, options=options)
        info.pop("success", None)
        return observation, info

    def step(self, action: Any) -> Any:
        *rest, info = self.env.step(action)
        if "success" in info:
            self._has_succeeded |= bool(info["success"])
            info.update(success_once=self._has_succeeded, success_at_end=bool(info["success"]))
        return (*rest, info)
