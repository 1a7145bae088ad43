"""Check actions against the action space before they reach an environment.

Floats keep the precision that the agent gave them and are never clipped, so that an episode is
the one that a plain Gymnasium loop would play.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.masks import choices_in, indices_of
from lanewise_lanes.loading.job import ANY_HORIZON
from lanewise_lanes.system.faults import BadValue
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.spaces import STACKED_KINDS
from lanewise_lanes.wire.tree import map_leaves

_FEW_ACTIONS = 32


def check_all(space: Space, actions: Any) -> tuple[Any, dict[int, BadValue]]:
    """Return the good actions, as an array or a list, and the others' errors by index."""
    if (whole := _check_quickly(space, actions)) is not None:
        return whole, {}
    good, errors = [], {}
    for index, action in enumerate(actions):
        try:
            good.append(check(space, action))
        except BadValue as error:
            errors[index] = error
    return good, errors


def _check_quickly(space: Space, actions: Any) -> Any:
    """Return the actions as one array if they are all good, and `check` would agree. Else None."""
    kind = space["kind"]
    if type(actions) is not np.ndarray:
        actions = columns.stacked(actions) if kind in STACKED_KINDS else None
    if actions is None or list(actions.shape[1:]) != space.get("shape"):
        return None
    if kind == "Box" and space["shape"]:
        is_float = actions.dtype.kind == "f" == space["dtype"][0]
        return actions if is_float and 1 not in np.isnan(actions).tobytes() else None
    if actions.dtype.kind != "i" or not (kind == "Discrete" or space["shape"]):
        return None
    whole = actions.astype(np.int64, copy=False)
    if kind == "Discrete" and len(whole):
        if len(whole) <= _FEW_ACTIONS:
            least, most = min(listed := whole.tolist()), max(listed)
        else:  # these two take half the time of `min` and `max`
            least, most = whole.item(whole.argmin()), whole.item(whole.argmax())
        return whole if space["start"] <= least and most < space["start"] + space["n"] else None
    offsets = (whole - space.get("start", 0)).view(np.uint64)  # so a negative one is too large
    if 1 in (offsets >= space.get("n", space.get("nvec", 2))).tobytes():
        return None
    return whole if kind == "Discrete" else whole.astype(space["dtype"])


def check(space: Space, action: Any, where: str = "the action") -> Any:
    """Return the action as the environment takes it, or raise `BadValue`."""
    kind = space["kind"]
    if kind in STACKED_KINDS:
        return _check_array(space, action, where)
    if kind == "Dict":
        parts = space["spaces"]
        if not isinstance(action, dict) or action.keys() != parts.keys():
            raise BadValue("action_shape", f"{where} must be a dict with the keys {list(parts)}")
        return {key: check(part, action[key], f"{where}[{key!r}]") for key, part in parts.items()}
    if kind == "Tuple":
        parts = space["spaces"]
        if _length(action) != len(parts):
            raise BadValue("action_shape", f"{where} must be a tuple of {len(parts)} parts")
        return tuple(check(part, action[i], f"{where}[{i}]") for i, part in enumerate(parts))
    if kind == "Text" and not isinstance(action, str):
        raise BadValue("action_shape", f"{where} must be a str, not {type(action).__name__}")
    return action


def illegal(space: Space, actions: Any, masks: Any, rows: Any) -> dict[int, BadValue]:
    """Return the errors, by index, of the checked actions that the masks in `rows` forbid."""
    if masks is None:
        return {}
    if space["kind"] == "Discrete" and masks.shape[1:] == (space["n"],):
        chosen = masks[rows, np.subtract(actions, space["start"])]
        if np.count_nonzero(chosen) == len(chosen):
            return {}
    errors = {}
    for index, (action, row) in enumerate(zip(columns.as_list(actions), rows)):
        try:
            _check_legal(space, action, masks[row])
        except BadValue as error:
            errors[index] = error
    return errors


def _check_legal(space: Space, action: Any, mask: Any) -> None:
    """Raise `BadValue` if the mask forbids `action`, which must have passed `check`."""
    if not (sizes := choices_in(space)):
        return
    if space["kind"] not in ("Discrete", "MultiDiscrete") and np.size(mask) != sum(sizes):
        return  # the mask is in the simulator's own format
    indices = np.cumsum(sizes) - sizes + list(indices_of(space, action))
    try:
        legal = np.ravel(mask)[indices]
    except IndexError:
        raise BadValue("bad_observation", "the action mask is too short for its space") from None
    if not legal.all():
        shown = np.asarray(action).tolist() if space["kind"] in STACKED_KINDS else action
        raise BadValue("illegal_action", f"the action, {shown}, is forbidden by its mask")


def chunk_length(chunk: Any, horizon: int) -> int:
    """Return the length of a chunk, or of a dict of chunks. Raise `BadValue` if not `horizon`."""
    if isinstance(chunk, dict):
        return min((chunk_length(part, horizon) for part in chunk.values()), default=1)
    length = _length(chunk)
    if not length or horizon not in (length, ANY_HORIZON):
        found = "a single value" if length is None else f"{length} actions"
        wanted = "a chunk of actions" if horizon == ANY_HORIZON else f"its horizon of {horizon}"
        raise BadValue("action_shape", f"agent returned {found} for a row; return {wanted}")
    return length


def from_chunk(chunk: Any, index: int) -> Any:
    if not isinstance(chunk, dict):
        return chunk[index]
    return map_leaves(chunk, lambda part: part[index], branches=lambda each: isinstance(each, dict))


def _length(value: Any) -> int | None:
    sized = isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim)
    return len(value) if sized else None


def _check_array(space: Space, action: Any, where: str) -> Any:
    kind, shape = space["kind"], tuple(space["shape"])
    try:
        array = np.array(action)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        found = type(action).__name__
        raise BadValue("action_shape", f"{where} must be numbers of shape {shape}, not {found}")
    if array.shape != shape:
        wanted = "one integer" if kind == "Discrete" else f"shape {shape}"
        raise BadValue(
            "action_shape",
            f"{where} has shape {array.shape}, but the {kind} action space takes {wanted}",
        )
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise BadValue("action_value", f"{where} holds NaN")
    if space["dtype"].startswith("float"):
        return array if array.dtype.kind == "f" else array.astype(np.float64)
    with np.errstate(invalid="ignore"):
        whole = array.astype(space["dtype"])
    if (whole != array).any():
        if kind == "Box" and array.dtype.kind == "f":
            return array  # Stable-Baselines3 gives floats for any Box, and environments round them
        raise BadValue("action_value", f"{where} must be {space['dtype']}, but is {array.tolist()}")
    if kind != "Box":
        offset = whole - space.get("start", 0)
        if (offset < 0).any() or (offset >= space.get("n", space.get("nvec", 2))).any():
            raise BadValue(
                "action_value", f"{where}, {whole.tolist()}, is outside its {kind} space"
            )
    return int(whole) if kind == "Discrete" else whole
