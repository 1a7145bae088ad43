"""Give a batch the axes and types that a GR00T server's modality config asks for.

N1.5 takes flat keys such as `video.front`. Later versions take them too if started with
`--use-sim-policy-wrapper`, and otherwise maps named `video`, `state` and `language`. Their config
does not say which, so the observation's own layout is kept.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from lanewise.inference.wanted_inputs import Kind, Path, Wanted, as_numbers, at, described, require
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.codec import WireError

_KINDS: dict[str, Kind] = {"video": "image", "state": "numbers", "language": "text"}
_OTHER_NAME_OF_TASK = "annotation.human.coarse_action"
_MISSING_KEY = re.compile(r"must contain a 'video' key|key 'video\.\S+' must be in observation")


class Modality(msgspec.Struct):
    modality_keys: list[str]
    delta_indices: list[int]  # the steps that the model sees, where 0 is the latest


def read_modalities(config: Any) -> dict[str, Modality]:
    """Return the inputs in a reply to `get_modality_config`. A policy need not declare any."""
    modalities = {}
    for name in _KINDS:
        # N1.5 sends each as JSON text, and later versions as a map.
        if (entry := at(config, (name, "as_json"))) is not None:
            try:
                entry = msgspec.json.decode(entry) if isinstance(entry, str) else entry
                modalities[name] = msgspec.convert(entry, Modality)
            except (msgspec.MsgspecError, RecursionError) as error:
                raise WireError(f"its modality config is malformed: {error}") from None
    return modalities


@dataclass(frozen=True)
class _Input:
    path: Path
    kind: Kind
    steps: list[int]

    @property
    def span(self) -> int:
        """How many of the latest steps hold all those that the model sees."""
        return max(1 - min(self.steps, default=0), len(self.steps))


class Gr00tInputs:
    """A model's inputs, found in one row's observation. It raises `InputError` if they are not."""

    def __init__(
        self, server: str, modalities: dict[str, Modality], flat_only: bool, observation: Any
    ) -> None:
        self._server = server
        self._flat_only = flat_only
        self._is_flat = flat_only or _is_flat(observation)
        self._inputs = [
            _Input(self._path(name, key, observation), _KINDS[name], each.delta_indices)
            for name, each in modalities.items()
            for key in each.modality_keys
        ]
        values = [(each, at(observation, each.path)) for each in self._inputs]
        require(server, [Wanted(i.path, i.kind, _problem(i, v)) for i, v in values], observation)
        self.doubts = [
            f"the GR00T model sees the steps {each.steps} of {each.path[-1]!r}, and is given "
            f"{len(value)} in all; if those are the latest, use FrameStack({each.span}) instead"
            for each, value in values
            if each.kind != "text" and each.span > len(each.steps) == len(value) > 1
        ]

    def _path(self, modality: str, key: str, observation: Any) -> Path:
        if not self._is_flat:
            return modality, key
        if key == "task" and at(observation, (_OTHER_NAME_OF_TASK,)) is not None:
            return (_OTHER_NAME_OF_TASK,)
        return (key if self._flat_only or modality == "language" else f"{modality}.{key}",)

    def fit(self, batch: dict[Any, Any]) -> dict[Any, Any]:
        """Return the batch with each input as the server wants it. Other parts are kept."""
        fitted = {key: dict(v) if isinstance(v, Mapping) else v for key, v in batch.items()}
        if self._flat_only and self._inputs:
            # N1.5 takes the batch for one row if any such part has no axis of time.
            fitted = {key: part for key, part in fitted.items() if "state" not in str(key)}
        for each in self._inputs:
            column = at(batch, each.path)
            at(fitted, each.path[:-1])[each.path[-1]] = (
                self._texts(each, column) if each.kind == "text" else _array(each, column)
            )
        return fitted

    def check_layout(self, error: str) -> None:
        """Raise `InputError` if the server's error says that it wants the other layout."""
        if self._flat_only or not self._inputs or not _MISSING_KEY.search(error):
            return
        flat, nested = "flat keys such as 'video.image'", "maps named video, state and language"
        has, wants, how = (flat, nested, "with") if self._is_flat else (nested, flat, "without")
        raise InputError(
            f"the observation has {has}, and {self._server} takes {wants}; start the server "
            f"{how} --use-sim-policy-wrapper, or rename the keys with an adapter"
        )

    def _texts(self, wanted: _Input, column: list[Any]) -> list[Any]:
        if self._flat_only:
            return column  # N1.5 takes both text and lists, and its own clients send either
        latest = [text if isinstance(text, str) else text[-1] for text in column]
        return latest if len(wanted.path) == 1 else [[text] for text in latest]


def _is_flat(observation: Any) -> bool:
    return isinstance(observation, Mapping) and any(
        str(key).startswith(("video.", "state.")) for key in observation
    )


def _array(wanted: _Input, column: Any) -> Any:
    """Return a column with the axes of row and time, then those of an image or a vector."""
    array = np.asarray(column, np.uint8 if wanted.kind == "image" else np.float32)
    while array.ndim < (5 if wanted.kind == "image" else 3):
        array = array[:, np.newaxis]
    if array.shape[1] == len(wanted.steps):
        return array
    return array[:, [step - 1 for step in wanted.steps]]


def _problem(wanted: _Input, value: Any) -> str | None:
    if value is None:
        return "is missing"
    if wanted.kind == "text":
        latest = value[-1] if isinstance(value, (list, tuple)) and value else value
        return None if isinstance(latest, str) else f"is {described(value)}, not text"
    array, axes = as_numbers(value), 3 if wanted.kind == "image" else 1
    if wanted.kind == "image":
        fits = array is not None and array.dtype == np.uint8 and array.ndim in (3, 4)
        if not (fits and array.shape[-1] == 3):
            return f"is {described(value)}, not uint8 [height, width, 3]"
    elif array is None or array.ndim > 2:
        return f"is {described(value)}, not a vector"
    count = len(array) if array.ndim > axes else 1
    if count not in (len(wanted.steps), wanted.span):
        return (
            f"holds {count} of the latest steps, not {wanted.span}; use FrameStack({wanted.span})"
        )
    return None
