"""Take a live Stable-Baselines3 model as an agent. It is copied as it is, and never changed.

Every agent that is an object passes here, so nothing heavy is imported until one is such a model.
"""

from __future__ import annotations

import io
import pickle
import sys
from typing import Any


def as_agent(model: Any) -> type | None:
    """Return the class of an agent that plays as the model does now, or None if it is no model."""
    base = sys.modules.get("stable_baselines3.common.base_class")
    if base is None or not isinstance(model, base.BaseAlgorithm):
        return None
    from lanewise.integrations.sb3.environments import seen_by_policy
    from lanewise_lanes.integrations.sb3.files import read_training
    from lanewise_lanes.integrations.sb3.live import SavedModel
    from lanewise_lanes.integrations.sb3.statistics import was_normalised
    from lanewise_lanes.system.faults import as_input_error

    name, doubt = type(model).__name__, None
    normalise, frames = seen_by_policy(None, model.env) if model.env is not None else (None, 1)
    with as_input_error(f"saving the {name} model"):
        model.save(file := io.BytesIO())
        statistics = None if normalise is None else pickle.dumps(normalise)
    if normalise is None and (training := read_training(file)) and was_normalised(training):
        doubt = "was trained under VecNormalize, but has none now"
    elif normalise is not None and model.num_timesteps and _is_new(normalise):
        doubt = "has been trained, but its VecNormalize has seen no step"
    held = {"content": file.getvalue(), "statistics": statistics, "frames": frames, "doubt": doubt}
    return type(name, (SavedModel,), held)


def _is_new(normalise: Any) -> bool:
    """Return whether it was made afresh for a loaded model, and not loaded with it."""
    if not normalise.norm_obs:
        return False
    moments = normalise.obs_rms
    count = (next(iter(moments.values())) if isinstance(moments, dict) else moments).count
    return bool(count < normalise.num_envs + 1)  # a reset counts each environment once
