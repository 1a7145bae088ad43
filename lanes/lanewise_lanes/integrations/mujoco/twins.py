"""Give a lane's slots one MuJoCo model, where Gymnasium's own environment only ever reads it.

Compiling it is most of a build, and a copy for each slot would crowd the processor's cache.
"""

from __future__ import annotations

import sys
from typing import Any, Callable


def is_gymnasiums(bare: Any) -> bool:
    """Say whether this is one of Gymnasium's own MuJoCo environments, and no subclass of one."""
    return type(bare).__module__.startswith("gymnasium.envs.mujoco.")


def twins_of(layers: list[Any]) -> Callable[[], Any] | None:
    """Return a function that makes more of this new environment, given from the outside in."""
    mujoco, bare = sys.modules.get("mujoco"), layers[-1]
    if not (
        mujoco and is_gymnasiums(bare) and type(getattr(bare, "model", None)) is mujoco.MjModel
    ):
        return None
    unused, *wrappers = map(_like, reversed(layers))

    def twin() -> Any:
        data = mujoco.MjData(unused.model)
        renderer = _like(unused.mujoco_renderer, data=data, _viewers={})
        env = _like(unused, data=data, mujoco_renderer=renderer, _np_random=None)
        for wrapper in wrappers:
            env = _like(wrapper, env=env)
        return env

    return twin


def _like(original: Any, **own: Any) -> Any:
    """Return a shallow copy. `copy.copy` would call the constructor, and compile the model."""
    made = object.__new__(type(original))
    for name, value in {**vars(original), **own}.items():
        setattr(made, name, value)
    return made
