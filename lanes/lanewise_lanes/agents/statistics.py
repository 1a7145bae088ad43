"""Find and read the VecNormalize statistics that belong to a checkpoint."""

from __future__ import annotations

import pickle
import re
from pathlib import Path
from typing import Any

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
    for candidates in (own, _USUAL_NAMES, zoo if stem == "best_model" else []):
        found = [str(folder / name) for name in candidates if (folder / name).is_file()]
        if len(found) > 1:
            raise InputError(
                f"{' and '.join(found)} could each belong to {path.name}; "
                "choose with --agent-arg vecnormalize=PATH"
            )
        if found:
            return found[0]
    if named:
        raise InputError(
            f"there are no VecNormalize statistics beside {path}; "
            "give --agent-arg vecnormalize=PATH"
        )
    return None


def read_statistics(path: str) -> Any:
    with open(path, "rb") as file:
        try:
            statistics = Unpickler(file).load()
        except (pickle.UnpicklingError, EOFError):
            statistics = None
    if not hasattr(statistics, "clip_obs"):
        raise InputError(f"{path} is not a file that VecNormalize.save() wrote")
    return statistics
