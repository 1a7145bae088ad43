"""Make today's MuJoCo environments behave as their v2 and v3 did under mujoco-py."""

from __future__ import annotations

import warnings
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lanewise_lanes.plugins import InputError

_CONTACT_FORCES = 84  # six for each of 14 bodies
_INERTIAL = ("body_mass", "body_inertia", "body_ipos", "body_iquat")


def old_capsules(env: Any) -> Any:
    """Give the bodies the masses and inertias that MuJoCo computed before version 2.1.2.

    It took a capsule for a cylinder that is longer by half its radius at each end. That is a few
    per cent lighter, which is enough to topple a walker that was trained on it.
    """
    import mujoco  # type: ignore[import-untyped,unused-ignore]

    bare = env.unwrapped
    if not (hasattr(bare, "fullpath") and hasattr(mujoco, "MjSpec")):
        raise InputError(
            "--wrapper old-capsules needs a Gymnasium environment on MuJoCo 3.2 or later"
        )
    model, old = bare.model, _with_cylinders(bare.fullpath)
    for name in _INERTIAL:
        getattr(model, name)[:] = getattr(old, name)
    # The compiler's shortcuts are relative to the inertial frames, which may have moved.
    for shortcut in (model.body_sameframe, model.geom_sameframe, model.site_sameframe):
        shortcut[:] = 0
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return env


@cache
def _with_cylinders(path: str) -> Any:
    import mujoco

    spec = mujoco.MjSpec.from_file(path)
    model = _compiled(spec)
    for geom, size in zip(spec.geoms, model.geom_size):  # MuJoCo 3.3.0 gives a geom no `id`
        if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
            radius, half_length, _ = size
            geom.type, geom.size = (
                mujoco.mjtGeom.mjGEOM_CYLINDER,
                [radius, half_length + radius / 2, 0],
            )
            if not np.isnan(geom.fromto[0]):
                start, end = geom.fromto[:3].copy(), geom.fromto[3:].copy()
                more = (end - start) * radius / (4 * half_length)
                geom.fromto = np.concatenate([start - more, end + more])
    return _compiled(spec)


def _compiled(spec: Any) -> Any:
    with warnings.catch_warnings():  # building the environment has already shown them
        warnings.simplefilter("ignore")
        return spec.compile()


class NoContactForces(gymnasium.ObservationWrapper[Any, Any, Any]):
    """End Ant's or Humanoid's observation with 84 zeros, as their v2 and v3 did on MuJoCo 2."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        bare = env.unwrapped
        if not type(bare).__name__.startswith(("Ant", "Humanoid")):
            raise InputError("--wrapper no-contact-forces needs Gymnasium's Ant or Humanoid")
        if hasattr(bare, "observation_structure"):  # v5
            present = bare.observation_structure["cfrc_ext"]
        else:
            present = _CONTACT_FORCES * getattr(bare, "_use_contact_forces", True)
        self._kept = env.observation_space.shape[0] - present
        shape = (self._kept + _CONTACT_FORCES,)
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float64)

    def observation(self, observation: Any) -> Any:
        return np.concatenate([observation[: self._kept], np.zeros(_CONTACT_FORCES)])
