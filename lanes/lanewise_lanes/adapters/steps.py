"""The adapter steps that Lanewise ships. `lanewise.adapters` exports them.

A step with `keys` works on those parts of a dict observation. With none, it works on every part
that it suits, at any depth, or on the observation itself.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise_lanes.adapters.chain import AdapterContext
from lanewise_lanes.errors import InputError, suggest


def _part(value: Any, key: str) -> Any:
    if not isinstance(value, Mapping) or key not in value:
        known = list(map(str, value)) if isinstance(value, Mapping) else []
        raise InputError(f"there is no key {key!r} among {known}.{suggest(key, known)}")
    return value[key]


class Pick:
    """Keep only these keys."""

    def __init__(self, *keys: str) -> None:
        self._keys = keys

    def observation(self, value: Any, context: AdapterContext) -> Any:
        return {key: _part(value, key) for key in self._keys}


class Rename:
    """Rename keys, old to new. A new name that is a tuple nests: `("video", "front")`."""

    def __init__(self, names: Mapping[str, str | tuple[str, ...]]) -> None:
        self._names = dict(names)

    def observation(self, value: Any, context: AdapterContext) -> Any:
        moved = [(new, _part(value, old)) for old, new in self._names.items()]
        renamed = {key: part for key, part in value.items() if key not in self._names}
        for new, part in moved:
            *outer, last = new if isinstance(new, tuple) else (new,)
            parent = renamed
            for key in outer:
                parent = parent.setdefault(key, {})
            parent[last] = part
        return renamed


class AddText:
    """Put the task's text under `key`: `text`, else `info[from_info]`, else the task's name."""

    def __init__(
        self, key: str = "prompt", text: str | None = None, from_info: str | None = None
    ) -> None:
        self._key, self._text, self._from_info = key, text, from_info

    def observation(self, value: Any, context: AdapterContext) -> Any:
        if self._from_info is not None and (
            self._from_info in context.info or self not in context.memory
        ):
            # Kept, since many environments give it only with the reset.
            context.memory[self] = str(_part(context.info, self._from_info))
        parts = value if isinstance(value, Mapping) else {"state": value}
        return {**parts, self._key: self._text or context.memory.get(self, context.task)}


class _OnParts:
    """The base of steps that change some parts of an observation; by default, its images."""

    def __init__(self, keys: str | Sequence[str] = ()) -> None:
        self._keys = (keys,) if isinstance(keys, str) else tuple(keys)

    def observation(self, value: Any, context: AdapterContext) -> Any:
        memory = context.memory.setdefault(self, {})
        if not self._keys:
            return self._walk(value, (), memory)
        return {**value, **{k: self._change(_part(value, k), (k,), memory) for k in self._keys}}

    def _walk(self, value: Any, path: tuple[Any, ...], memory: dict[Any, Any]) -> Any:
        if isinstance(value, Mapping):
            return {key: self._walk(part, (*path, key), memory) for key, part in value.items()}
        return self._change(value, path, memory) if not path or self._suits(value) else value

    def _suits(self, value: Any) -> bool:
        return isinstance(value, np.ndarray) and value.ndim == 3 and value.shape[2] in (1, 3, 4)

    def _change(self, value: Any, path: tuple[Any, ...], memory: dict[Any, Any]) -> Any:
        raise NotImplementedError


class Resize(_OnParts):
    """Resize channels-last images, bilinearly. With `pad`, keep their shape and add black bars."""

    def __init__(
        self, height: int, width: int, keys: str | Sequence[str] = (), pad: bool = False
    ) -> None:
        super().__init__(keys)
        self._height, self._width, self._pad = height, width, pad
        try:
            from PIL import Image
        except ModuleNotFoundError:
            raise InputError("Resize needs Pillow: pip install pillow") from None
        self._from_array, self._bilinear = Image.fromarray, Image.Resampling.BILINEAR

    def _change(self, value: Any, path: tuple[Any, ...], memory: dict[Any, Any]) -> Any:
        height, width = self._height, self._width
        if self._pad:
            # Dividing and rounding down gives the sizes that openpi's models were trained with.
            shrink = max(value.shape[0] / height, value.shape[1] / width)
            height, width = (max(1, int(side / shrink)) for side in value.shape[:2])
        resized = np.zeros((self._height, self._width, *value.shape[2:]), value.dtype)
        top, left = (self._height - height) // 2, (self._width - width) // 2
        source = np.atleast_3d(value if value.dtype == np.uint8 else value.astype(np.float32))
        target = np.atleast_3d(resized)[top : top + height, left : left + width]
        for channel in range(source.shape[2]):
            image = self._from_array(source[..., channel])
            target[..., channel] = image.resize((width, height), self._bilinear)
        return resized


class ChannelsFirst(_OnParts):
    """Turn images from height, width, channel to channel, height, width."""

    def _change(self, value: Any, path: tuple[Any, ...], memory: dict[Any, Any]) -> Any:
        return np.moveaxis(value, -1, -3)


class ReverseChannels(_OnParts):
    """Turn channels-last images from RGB to BGR, or back."""

    def _change(self, value: Any, path: tuple[Any, ...], memory: dict[Any, Any]) -> Any:
        return value[..., ::-1]


class FrameStack(_OnParts):
    """Stack the last `count` values on a new first axis, oldest first; text becomes a list.

    At an episode's start its first value fills the stack.
    """

    def __init__(self, count: int, keys: str | Sequence[str] = ()) -> None:
        super().__init__(keys)
        self._count = count

    def _suits(self, value: Any) -> bool:
        if isinstance(value, list):  # as GR00T's environments give their state
            return bool(value) and all(map(self._suits, value))
        return isinstance(value, (np.ndarray, np.generic, int, float))

    def _change(self, value: Any, path: tuple[Any, ...], memory: dict[Any, Any]) -> Any:
        if path not in memory:
            memory[path] = deque([value] * self._count, self._count)
        memory[path].append(value)
        return list(memory[path]) if isinstance(value, str) else np.stack(memory[path])


class JoinActions:
    """Join these parts of a dict action into one vector."""

    def __init__(self, *keys: str) -> None:
        self._keys = keys

    def action(self, value: Any, context: AdapterContext) -> Any:
        return np.concatenate([np.ravel(_part(value, key)) for key in self._keys])


class ScaleActions:
    """Map actions from the policy's range, -1 to 1 unless given, to `low` to `high`."""

    def __init__(self, low: Any, high: Any, policy_low: Any = -1.0, policy_high: Any = 1.0) -> None:
        self._factor = np.subtract(high, low) / np.subtract(policy_high, policy_low)
        self._offset = low - self._factor * policy_low

    def action(self, value: Any, context: AdapterContext) -> Any:
        return _in_precision_of(value, np.multiply(value, self._factor) + self._offset)


class ClipActions:
    """Clip actions to the range from `low` to `high`."""

    def __init__(self, low: Any, high: Any) -> None:
        self._low, self._high = low, high

    def action(self, value: Any, context: AdapterContext) -> Any:
        return _in_precision_of(value, np.clip(value, self._low, self._high))


def _in_precision_of(value: Any, result: Any) -> Any:
    dtype = np.asarray(value).dtype
    return result.astype(dtype) if dtype.kind == "f" else result
