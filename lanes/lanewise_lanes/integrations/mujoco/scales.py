"""Scale the masses, friction and actuators of a MuJoCo model that has just been built."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, Callable

import numpy as np

from lanewise_lanes.errors import Halt, InputError

_ARRAYS = {
    "mass_scale": ("body_mass", "body_inertia"),
    # A contact takes the larger friction of its two geoms, so every one of them is scaled.
    "friction_scale": ("geom_friction", "pair_friction", "flex_friction"),
    # A servo's bias holds its feedback. With only the gain scaled, it would aim elsewhere.
    "gain_scale": ("actuator_gainprm", "actuator_biasprm"),
}


def scale_model(env: Any, scales: Mapping[str, float]) -> Callable[[], None] | None:
    """Scale the bare environment's model, if it has one. Return a check that this still holds."""
    mujoco = sys.modules.get("mujoco")
    held = getattr(env, "__dict__", {})
    models = {key: each for key, each in held.items() if mujoco and type(each) is mujoco.MjModel}
    if not models:
        return None
    if len(set(map(id, models.values()))) > 1:
        raise InputError(
            f"the environment has several MuJoCo models ({', '.join(models)}), and nothing tells "
            "which to scale; give it an argument that does so, and use --env-arg"
        )
    key, model = models.popitem()
    _refuse_if_unfit(mujoco, model, scales)
    expected = {}
    for setting, factor in scales.items():
        for name in _ARRAYS[setting]:
            if hasattr(model, name):  # MuJoCo 2 has no flexes
                getattr(model, name)[:] *= factor
                expected[setting, name] = getattr(model, name).copy()
    if scales.get("mass_scale", 1) != 1 or scales.get("gain_scale", 1) != 1:
        _derive_constants(mujoco, model)

    def check() -> None:
        for (setting, name), values in expected.items():
            if not np.array_equal(getattr(getattr(env, key), name), values):
                raise Halt(
                    f"the environment sets its model's {name} itself, which undoes "
                    f"--{setting.replace('_', '-')}; turn that off, or leave the flag out"
                )

    return check


def _derive_constants(mujoco: Any, model: Any) -> None:
    """Work out the subtrees' masses and the solver's weights again, as the compiler does."""
    # These place the cameras. They follow no mass, and the model's file may have set them.
    view = model.stat.extent, model.stat.meansize, model.stat.center.copy()
    mujoco.mj_setConst(model, mujoco.MjData(model))
    model.stat.extent, model.stat.meansize, model.stat.center[:] = view


def _refuse_if_unfit(mujoco: Any, model: Any, scales: Mapping[str, float]) -> None:
    if "friction_scale" in scales:
        is_off = model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        rubs = np.any(model.geom_condim > 1) and np.any(model.geom_contype)
        flexes = getattr(model, "nflex", 0)
        if is_off or not (rubs or np.any(model.pair_dim > 1) or flexes):
            raise InputError(
                "--friction-scale changes the friction of contacts, and this model has no "
                "contact with friction; leave it out"
            )
    if "gain_scale" in scales:
        gains = int(mujoco.mjtGain.mjGAIN_FIXED), int(mujoco.mjtGain.mjGAIN_AFFINE)
        biases = int(mujoco.mjtBias.mjBIAS_NONE), int(mujoco.mjtBias.mjBIAS_AFFINE)
        is_linear = np.isin(model.actuator_gaintype, gains)
        is_linear &= np.isin(model.actuator_biastype, biases)
        if not (model.nu and np.all(is_linear & (model.actuator_plugin < 0))):
            raise InputError(
                "--gain-scale changes motors and servos, and this model has none, or has muscles "
                "or other actuators too; leave it out"
            )
