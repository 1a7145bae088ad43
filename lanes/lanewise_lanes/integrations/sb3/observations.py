"""Do to a batch's observations what VecNormalize and then VecFrameStack did in training."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise_lanes.integrations.sb3.spaces import parts
from lanewise_lanes.plugins import Batch, InputError, warn_user

# At most 4% of any training values lie this many standard deviations out, whatever their shape.
_RARE = 5.0
_FEWEST_CLIPPED_STEPS = 20
_CLIPPED = (
    "normalised observations sit at VecNormalize's clip bound for most of an episode, so they are "
    "unlike those of training; check the statistics, the environment's version and its wrappers"
)

NEW_LIFE = "new_life"  # an info key: the wrappers were reset, so the agent should start afresh


class Normaliser:
    """Applies frozen VecNormalize statistics, and warns if they seem to be for other values."""

    def __init__(self, statistics: Any) -> None:
        self._statistics = statistics
        moments = statistics.obs_rms if statistics is not None and statistics.norm_obs else {}
        self.moments: dict[str | None, Any] = (
            moments if isinstance(moments, dict) else {None: moments}
        )
        self._has_warned = False

    def check(self, observation_space: Any) -> None:
        for key, moments in self.moments.items():
            shape = getattr(parts(observation_space).get(key), "shape", None)
            if moments.mean.shape != shape:
                raise InputError(
                    f"the VecNormalize statistics have shape {moments.mean.shape}, but "
                    f"observations have {shape}; give --agent-arg vecnormalize=PATH, or "
                    "=false for none"
                )

    def __call__(self, batch: Batch) -> Any:
        observations, statistics = batch.observations, self._statistics
        if hasattr(statistics, "normalize_obs"):  # the user's own subclass
            return statistics.normalize_obs(observations)
        is_clipped: Any = False
        for key, moments in self.moments.items():
            values = observations if key is None else observations[key]
            scaled = (values - moments.mean) / np.sqrt(moments.var + statistics.epsilon)
            size, bound = np.abs(scaled), max(statistics.clip_obs, _RARE)
            if not self._has_warned and size.max() >= bound:
                is_clipped |= (size >= bound).reshape(len(size), -1).any(axis=1)
            scaled = np.clip(scaled, -statistics.clip_obs, statistics.clip_obs).astype(np.float32)
            observations = scaled if key is None else {**observations, key: scaled}
        if is_clipped is not False:
            self._count(batch, np.flatnonzero(is_clipped & batch.live))
        return observations

    def _count(self, batch: Batch, rows: Any) -> None:
        for row in rows:
            memory = batch.memory[row]
            count = memory["clipped"] = memory.get("clipped", 0) + 1
            if count >= _FEWEST_CLIPPED_STEPS and 2 * count > batch.steps[row]:
                self._has_warned = True
                return warn_user(batch, _CLIPPED)


class StackedFrames:
    """Joins each episode's last observations, oldest first, with zeros before its start."""

    def __init__(self, frames: int, space: Any) -> None:
        from gymnasium import spaces

        self._frames = frames
        self._axes: dict[str | None, int] = {}
        stacked: dict[Any, Any] = {}
        for key, part in parts(space).items():
            if not (isinstance(part, spaces.Box) and part.shape):
                raise InputError(f"frame_stack needs observations that are arrays, not {part}")
            axis = self._axes[key] = 0 if _has_channels_first(part) else -1
            low, high = (np.repeat(bound, frames, axis) for bound in (part.low, part.high))
            stacked[key] = spaces.Box(low, high, dtype=low.dtype.type)
        self.space = stacked[None] if None in stacked else spaces.Dict(stacked)

    def __call__(self, observations: Any, batch: Batch, starts: Any) -> Any:
        """Return the stacks. Those of the rows in `starts` begin anew."""
        if None in self._axes:
            return self._stack(None, observations, batch, starts)
        return {key: self._stack(key, observations[key], batch, starts) for key in self._axes}

    def _stack(self, key: str | None, newest: Any, batch: Batch, starts: Any) -> Any:
        axis, name, memories = self._axes[key], ("frames", key), batch.memory
        width = newest.shape[1:][axis]
        older: Any = np.s_[width:] if axis == 0 else np.s_[..., width:]
        blank = np.repeat(np.zeros_like(newest[0]), self._frames, axis)
        kept = [
            (blank if new else own.get(name, blank))[older] for own, new in zip(memories, starts)
        ]
        stacks = np.concatenate([np.stack(kept), newest], 1 if axis == 0 else -1)
        for memory, stack in zip(memories, stacks):
            memory[name] = stack.copy()  # a view would keep the whole batch alive
        return stacks


def _has_channels_first(box: Any) -> bool:
    is_image = len(box.shape) == 3 and box.dtype == np.uint8
    return bool(
        is_image and not box.low.any() and (box.high == 255).all() and not np.argmin(box.shape)
    )
