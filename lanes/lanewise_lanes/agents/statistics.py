"""Find and read the VecNormalize statistics that belong to a checkpoint."""

from __future__ import annotations

import pickle
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from lanewise_lanes.agents import zoo_files
from lanewise_lanes.agents.pickles import Unpickler
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading import names

_USUAL_NAMES = ("vecnormalize.pkl", "vec_normalize.pkl")


def find_statistics(checkpoint: str, named: object = None) -> str | None:
    """Return the path of the checkpoint's VecNormalize statistics, or None.

    `named` is the user's `vecnormalize` argument: a path, False for none, or None to search.
    """
    if named is False:
        return None
    if named not in (None, True):
        return names.existing_file(str(named), "--agent-arg vecnormalize")
    path = Path(names.existing_file(checkpoint, "agent"))
    folder, stem = path.parent, path.stem
    # CheckpointCallback saves run_vecnormalize_500_steps.pkl with run_500_steps.zip.
    periodic = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", stem)
    own = [f"{stem}{joint}{name}" for joint in "/_." for name in _USUAL_NAMES]
    own += [f"{periodic}.pkl"] if periodic != stem else []
    # The zoo keeps best_model.zip beside ENV.zip, and their statistics in ENV/.
    zoo = [f"{other.stem}/{_USUAL_NAMES[0]}" for other in sorted(folder.glob("*.zip"))]
    training = zoo_files.find_folder(path)
    is_needed = False
    if training is not None and (training / zoo_files.CONFIG).exists():
        is_needed = zoo_files.normalises_observations(training)
        zoo = [str(training / name) for name in _USUAL_NAMES]
    elif stem != "best_model":
        zoo = []
    # In a training run's folder, its own statistics come before a file that could be any agent's.
    for candidates in (own, zoo, _USUAL_NAMES) if training else (own, _USUAL_NAMES, zoo):
        found = [str(folder / name) for name in candidates if (folder / name).is_file()]
        if len(found) > 1:
            raise InputError(
                f"{' and '.join(found)} could each belong to {path.name}; "
                "choose with --agent-arg vecnormalize=PATH"
            )
        if found:
            return found[0]
    if is_needed:
        raise InputError(
            f"{path.name} was trained on normalised observations, but {training} has no "
            "vecnormalize.pkl yet; RL Zoo writes it at its first evaluation and when training "
            "ends. Wait for that, or give --agent-arg vecnormalize=PATH."
        )
    if named:
        raise InputError(
            f"there are no VecNormalize statistics beside {path}; "
            "give --agent-arg vecnormalize=PATH"
        )
    return None


class _StatisticsUnpickler(Unpickler):
    """Loads the user's own subclass of VecNormalize as it is, whatever its module is called."""

    def find_class(self, module: str, name: str) -> Any:
        if "vec_env" in module and not module.startswith("stable_baselines3."):
            with suppress(ImportError):
                return pickle.Unpickler.find_class(self, module, name)
        return super().find_class(module, name)


def read_statistics(path: str) -> Any:
    with open(path, "rb") as file:
        try:
            statistics = _StatisticsUnpickler(file).load()
        except (pickle.UnpicklingError, EOFError):
            statistics = None
    if not hasattr(statistics, "clip_obs"):
        raise InputError(f"{path} is not a file that VecNormalize.save() wrote")
    return statistics
