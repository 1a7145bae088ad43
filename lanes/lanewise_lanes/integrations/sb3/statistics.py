"""Find and read the VecNormalize statistics that belong to a checkpoint.

A file's name is only a hint, since runs share folders and checkpoints are copied alone. So what is
found is held against the last observations that the checkpoint itself has kept.
"""

from __future__ import annotations

import logging
import pickle
import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from lanewise_lanes.integrations.sb3 import zoo_files
from lanewise_lanes.integrations.sb3.files import SavedTraining, read_training
from lanewise_lanes.integrations.sb3.pickles import NumbersUnpickler, Unpickler
from lanewise_lanes.loading import names
from lanewise_lanes.plugins import InputError

_USUAL_NAMES = ("vecnormalize.pkl", "vec_normalize.pkl")
_DRIFT = 0.1  # in standard deviations


def possible_statistics(checkpoint: str, files: Collection[str]) -> list[str]:
    """Return those of the files, named from the checkpoint's folder, that may be its statistics."""
    own = _own_names(Path(checkpoint).stem)
    return [
        name
        for name in files
        if name in own or (Path(name).name in _USUAL_NAMES and name.count("/") < 2)
    ]


def find_statistics(checkpoint: str, named: object = None) -> str | None:
    """Return the path of the checkpoint's VecNormalize statistics, or None if it needs none.

    `named` is the user's `vecnormalize` argument: a path, False for none, True for those beside
    the checkpoint, or None to find out. Raises `InputError` if that cannot be done.
    """
    if named is False:
        return None
    if named not in (None, True):
        return names.existing_file(str(named), "--agent-arg vecnormalize")
    path = Path(names.existing_file(checkpoint, "agent"))
    zoo = zoo_files.find_folder(path)
    zoo = zoo if zoo is not None and (zoo / zoo_files.CONFIG).exists() else None
    found = _beside(path, zoo)
    if zoo is not None and zoo_files.normalises_observations(zoo):
        if found is None:
            raise InputError(
                f"{path.name} was trained on normalised observations, but {zoo} has no "
                "vecnormalize.pkl yet; RL Zoo writes it at its first evaluation and when training "
                "ends. Wait for that, or give --agent-arg vecnormalize=PATH."
            )
        if found.parent == zoo:
            return str(found)
    elif zoo is not None and found is None and not named:
        return None
    if named and found is None:
        raise InputError(
            f"there are no VecNormalize statistics beside {path}; "
            "give --agent-arg vecnormalize=PATH"
        )
    return str(found) if named or _applies(path, found) else None


def _own_names(stem: str) -> list[str]:
    # CheckpointCallback saves run_vecnormalize_500_steps.pkl with run_500_steps.zip.
    periodic = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", stem)
    own = [f"{stem}{joint}{name}" for joint in "/_." for name in _USUAL_NAMES]
    return own if periodic == stem else [*own, f"{periodic}.pkl"]


def _beside(path: Path, zoo: Path | None) -> Path | None:
    """Return the file of statistics whose name fits the checkpoint best."""
    folder = path.parent
    own = [folder / name for name in _own_names(path.stem)]
    usual = [folder / name for name in _USUAL_NAMES]
    # In a training run's folder, its own statistics come before a file that could be any agent's.
    groups = [own, usual] if zoo is None else [own, [zoo / name for name in _USUAL_NAMES], usual]
    if zoo is None and path.stem == "best_model":  # the zoo keeps them in ENV/, beside ENV.zip
        groups.append([folder / z.stem / _USUAL_NAMES[0] for z in sorted(folder.glob("*.zip"))])
    for candidates in groups:
        found = [each for each in candidates if each.is_file()]
        if len(found) > 1:
            raise InputError(
                f"{' and '.join(map(str, found))} could each belong to {path.name}; "
                "choose with --agent-arg vecnormalize=PATH"
            )
        if found:
            return found[0]
    return None


def _applies(path: Path, found: Path | None) -> bool:
    """Return whether to apply the statistics that were found. Raise if there are two readings."""
    is_export = path.suffix.lower() != ".zip"
    trained = path.with_suffix(".zip") if is_export else path
    training = read_training(str(trained))
    needs_them = training and was_normalised(training)
    if found is None:
        if needs_them:
            raise InputError(
                f"{trained.name} was trained under VecNormalize, but its statistics are not beside "
                "it. Give --agent-arg vecnormalize=PATH with the file that VecNormalize.save() "
                "wrote, or --agent-arg vecnormalize=false to play on raw observations, as when "
                "only rewards were normalised."
            )
        return False
    has_its_name = found in [path.parent / name for name in _own_names(path.stem)]
    statistics = _read_numbers(found)
    if needs_them is False and not has_its_name:
        _say(f"not using {found}, since {trained.name} was trained without VecNormalize")
        return False
    if needs_them is False:
        doubt = f"{trained.name} was trained without VecNormalize"
    elif not getattr(statistics, "norm_obs", True) and not needs_them:
        doubt = None  # they change nothing
    elif is_export and not has_its_name:
        doubt = "an exported network does not say what it was trained on"
    else:
        doubt = _doubt(training, statistics, found) if training and statistics else None
    if doubt:
        raise InputError(
            f"{found} may not belong to {path.name}: {doubt}. To apply it, give --agent-arg "
            f"vecnormalize={shlex.quote(str(found))}; to play on raw observations, give "
            "--agent-arg vecnormalize=false."
        )
    return True


@lru_cache(64)  # each task of a suite asks again
def _say(text: str) -> None:
    logging.getLogger("lanewise").warning("%s", text)


def was_normalised(training: SavedTraining) -> bool | None:
    """Return whether the policy was trained under VecNormalize, or None if nothing shows it."""
    if not training.is_off_policy:
        return bool(training.original)
    for key, seen in training.seen.items():
        raw = training.original.get(key, seen)
        box: Any = training.boxes.get(key)
        # Two steps of one environment have one dtype, and lie in its space.
        if seen.dtype != raw.dtype == getattr(box, "dtype", None):
            return True
        if hasattr(box, "low") and seen.shape == raw.shape and seen.shape[1:] == box.low.shape:
            margin = 0.1 * (box.high.astype(float) - box.low)  # environments overshoot a little
            was_inside = (box.low <= raw) & (raw <= box.high)
            if (was_inside & ((seen < box.low - margin) | (seen > box.high + margin))).any():
                return True
    return None


def _doubt(training: SavedTraining, statistics: Any, found: Path) -> str | None:
    """Return what speaks against these statistics being the checkpoint's, if anything does."""
    if type(statistics).__name__ != "VecNormalize" or _were_saved_together(training, statistics):
        return None  # a subclass normalises in its own way, which cannot be checked here
    if training.is_off_policy:
        # Statistics drift as training goes on, but still explain the pair better than none do.
        with_them = _distance(training, training.original, statistics)
        without = _distance(training, training.original, None)
        if with_them is None or without is None:
            return None if was_normalised(training) else "nothing shows that it was trained so"
        is_close = with_them < without / 2 and (with_them < _DRIFT or was_normalised(training))
        return None if is_close else "it does not give the observations that the policy last saw"
    if owner := _saved_with(found, found.stat().st_mtime_ns, found.parent.stat().st_mtime_ns):
        name, other = owner
        is_same_run = _came_before(training, other)
        return None if is_same_run else f"it was saved with {name}, from another training"
    can_tell = _distance(training, getattr(statistics, "old_obs", None), statistics) is not None
    if training.is_finished and can_tell and not _were_used_after(training, statistics):
        return "it is not as it was when that training ended"
    return None


@lru_cache(16)  # a sweep asks for each checkpoint of the folder
def _saved_with(found: Path, *changed_at: int) -> tuple[str, SavedTraining] | None:
    """Return the checkpoint beside the statistics that was saved at the same moment, if any."""
    if found.name in _USUAL_NAMES:  # any other name is one checkpoint's alone
        statistics = _read_numbers(found)
        for path in sorted(found.parent.glob("*.zip")):
            if (other := read_training(str(path))) and _were_saved_together(other, statistics):
                return path.name, other
    return None


def _were_saved_together(training: SavedTraining, statistics: Any) -> bool:
    raws = [getattr(statistics, "old_obs", None)]
    if training.is_off_policy and statistics.norm_obs:
        raws.append(training.original)
    distances = (_distance(training, raw, statistics) for raw in raws)
    return any(distance is not None and distance < 1e-4 for distance in distances)


def _came_before(one: SavedTraining, other: SavedTraining) -> bool:
    """Return whether two on-policy checkpoints are of one training, which began alike."""
    starts = zip(one.original.values(), other.original.values())
    is_alike = one.seed == other.seed and all(np.array_equal(*pair) for pair in starts)
    return is_alike and not other.is_off_policy and one.steps <= other.steps


def _were_used_after(training: SavedTraining, statistics: Any) -> bool:
    """Return whether the wrapper went on after training, as in an evaluation before the save."""
    if not (statistics.training and statistics.norm_obs):
        return True
    moments = statistics.obs_rms
    count = (next(iter(moments.values())) if isinstance(moments, dict) else moments).count
    resets = (count - statistics.ret_rms.count) / statistics.num_envs  # they have no reward
    return bool(count > training.steps and resets > 1.5)


def _distance(training: SavedTraining, raws: Any, statistics: Any) -> float | None:
    """Return how far from what the policy last saw `raws` lie, or None if shapes do not agree."""
    moments = statistics.obs_rms if statistics and statistics.norm_obs else {}
    moments = moments if isinstance(moments, dict) else {None: moments}
    gaps = []
    for key, raw in (raws if isinstance(raws, dict) else {None: raws}).items():
        seen = training.seen.get(key)
        if seen is None or np.ndim(raw) < 2 or seen.shape[:-1] != raw.shape[:-1]:
            continue
        if key in moments and moments[key].mean.shape == raw.shape[1:]:
            raw = (raw - moments[key].mean) / np.sqrt(moments[key].var + statistics.epsilon)
            raw = np.clip(raw, -statistics.clip_obs, statistics.clip_obs)
        if seen.shape[-1] % raw.shape[-1] == 0:  # the newest of stacked frames comes last
            gaps.append(np.abs(seen[..., -raw.shape[-1] :] - raw.astype(float)).mean())
    return float(np.mean(gaps)) if gaps else None


def _read_numbers(path: Path) -> Any:
    """Return the statistics without importing their classes, or None if that cannot be done."""
    with suppress(Exception), path.open("rb") as file:  # loading reports a damaged file
        statistics = NumbersUnpickler(file).load()
        return statistics if hasattr(statistics, "clip_obs") else None
    return None


class StatisticsUnpickler(Unpickler):
    """Loads the user's own subclass of VecNormalize as it is, whatever its module is called."""

    def find_class(self, module: str, name: str) -> Any:
        if "vec_env" in module and not module.startswith("stable_baselines3."):
            with suppress(ImportError):
                return pickle.Unpickler.find_class(self, module, name)
        return super().find_class(module, name)


def read_statistics(path: str) -> Any:
    with open(path, "rb") as file:
        try:
            statistics = StatisticsUnpickler(file).load()
        except (pickle.UnpicklingError, EOFError):
            statistics = None
    if not hasattr(statistics, "clip_obs"):
        raise InputError(f"{path} is not a file that VecNormalize.save() wrote")
    return statistics
