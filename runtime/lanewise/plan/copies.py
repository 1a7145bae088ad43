"""Copy a recipe for lanes: whole for this interpreter, and as names and data for another."""

from __future__ import annotations

import os
import pickle
from typing import Any

import cloudpickle

from lanewise.settings import Settings
from lanewise_lanes.errors import InputError
from lanewise_lanes.job import PICKLE_PROTOCOL, AgentRecipe, EnvRecipe, from_frames
from lanewise_lanes.wire.codec import encode
from lanewise_lanes.wire.values import plain


def copy_for_lanes(recipe: AgentRecipe | EnvRecipe, settings: Settings) -> bytes:
    """Pickle the recipe for the lanes. Raise `InputError` if it cannot be copied."""
    is_agent = isinstance(recipe, AgentRecipe)
    if settings.lane_python:
        return pickle.dumps(_AsData(recipe), PICKLE_PROTOCOL)
    try:
        return cloudpickle.dumps(recipe)  # type: ignore[no-any-return]
    except Exception as error:  # whatever the user's __reduce__ raises
        raise InputError(
            f"the {'agent' if is_agent else 'environment'} cannot be copied into a lane ({error}); "
            "pass a class or function that builds it there, or use "
            + ('placement="driver"' if is_agent else "in_process=True")
        ) from None


def as_data(value: Any, lanes: str) -> Any:
    """Return a copy as plain data, or raise `InputError`, whose message names the `lanes`."""

    def refuse(part: Any) -> str:
        if isinstance(part, os.PathLike):
            return os.fsdecode(part)
        raise InputError(
            f"{part!r:.80} cannot reach {lanes}; name code as file.py:name or module:name, and "
            "give arguments as plain data"
        )

    return plain(value, refuse)


class _AsData:
    """Unpickles as the recipe. A pickle of code, or even of an array, does not cross versions."""

    def __init__(self, recipe: AgentRecipe | EnvRecipe) -> None:
        self._recipe = recipe

    def __reduce__(self) -> Any:
        frames = encode(as_data(vars(self._recipe), "lanes in another Python"))
        return from_frames, (type(self._recipe), list(map(bytes, frames)))
