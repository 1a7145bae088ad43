"""The statistics of observations that a trainer does not save, from a file of the user's."""

from __future__ import annotations

import os
import zipfile
from typing import Any

import numpy as np

from lanewise_lanes.agents.network import Normalise
from lanewise_lanes.errors import InputError

HOW_TO_GIVE = (
    "save them with np.savez('normaliser.npz', mean=obs_rms.mean, var=obs_rms.var) and give "
    "--agent-arg normaliser=normaliser.npz, or give normaliser=false if training had none"
)


def read_moments(file: Any) -> tuple[Any, Any]:
    """Return the mean and the variance in the `.npz` file that `normaliser` names."""
    try:
        with np.load(os.path.expanduser(file)) as saved:
            return saved["mean"].astype(float), saved["var"].astype(float)
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile):
        raise InputError(
            f"--agent-arg normaliser is {file!r}, which is no .npz file with the observations' "
            f"mean and var; {HOW_TO_GIVE}"
        ) from None


def normaliser_of(mean: Any, variance: Any, epsilon: float, limit: float, first: Any) -> Normalise:
    """Return the layer that goes before the dense layer `first`, on the same device."""
    mean, variance = np.ravel(mean), np.ravel(variance)
    if not len(mean) == len(variance) == first.takes:
        raise InputError(
            f"the normaliser has shape {mean.shape}, and the network takes ({first.takes},); "
            "give the statistics of the checkpoint's own training"
        )
    if not (np.isfinite([mean, variance]).all() and (variance >= 0).all()):
        raise InputError("the normaliser's mean or variance is damaged; save it again")
    as_tensor = first.weight.float().new_tensor
    return Normalise(as_tensor(mean), as_tensor(np.sqrt(variance + epsilon)), limit)
