"""Run the user's adapter between an environment and its agent."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lanewise_lanes.errors import InputError
from lanewise_lanes.loading import names
from lanewise_lanes.system.faults import USER_ERRORS, KnownFault, as_input_error, cause_of
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.values import plain


@dataclass
class AdapterContext:
    """What an adapter may know of the attempt that it is mapping."""

    task: str
    seed: int
    info: Mapping[str, Any] = field(default_factory=dict)
    """The whole `info` that came with the latest observation."""
    memory: dict[Any, Any] = field(default_factory=dict)
    """Empty when the attempt starts, and dropped when it ends."""


class AdapterChain:
    """Runs an adapter's steps: in order on observations, and in reverse on actions."""

    def __init__(self, adapter: Any) -> None:
        if isinstance(adapter, str):
            if not names.split(adapter)[0]:
                raise InputError(f"adapter {adapter!r} must be file.py:name or module:name")
            adapter = names.find(adapter, "adapter")
        self._observation_steps: list[Any] = []
        self._action_steps: list[Any] = []
        for step in adapter if isinstance(adapter, (list, tuple)) else [adapter]:
            self._add(step)
        self.maps_actions = bool(self._action_steps)

    def _add(self, step: Any) -> None:
        if isinstance(step, type):
            with as_input_error(f"building the adapter {step.__name__}"):
                step = step()
        if hasattr(step, "action"):
            self._action_steps.insert(0, step.action)
        if hasattr(step, "observation"):
            self._observation_steps.append(step.observation)
        elif not hasattr(step, "action"):
            if not callable(step):
                raise InputError(
                    f"an adapter step is a {type(step).__name__}; it must be a function of an "
                    "observation, or have observation(value, context) or action(value, context)"
                )
            self._observation_steps.append(lambda value, _: step(value))

    def observation(self, value: Any, context: AdapterContext) -> Any:
        return _through(self._observation_steps, plain(value, copy.deepcopy), context)

    def action(self, value: Any, context: AdapterContext) -> Any:
        return _through(self._action_steps, plain(value, copy.deepcopy), context)


def _through(steps: list[Any], value: Any, context: AdapterContext) -> Any:
    try:
        for step in steps:
            value = step(value, context)
    except USER_ERRORS as error:
        raise KnownFault(cause_of(error, "adapter_error", "agent")) from None
    return value


def infer_space(value: Any) -> Space:
    """Return a space that holds `value` and others like it, since an adapter declares none."""
    if isinstance(value, Mapping):
        return {"kind": "Dict", "spaces": {key: infer_space(part) for key, part in value.items()}}
    if isinstance(value, tuple):
        return {"kind": "Tuple", "spaces": [infer_space(part) for part in value]}
    array = np.asarray(value if isinstance(value, (np.ndarray, np.generic, int, float)) else None)
    kind = array.dtype.kind
    if kind not in "biuf":
        return {"kind": "Other"}
    low: Any
    high: Any
    if kind in "iu":
        low, high = np.iinfo(array.dtype).min, np.iinfo(array.dtype).max
    else:
        low, high = (0, 1) if kind == "b" else (-np.inf, np.inf)
    return {
        "kind": "Box",
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        "low": np.full(array.shape, low, array.dtype),
        "high": np.full(array.shape, high, array.dtype),
    }
