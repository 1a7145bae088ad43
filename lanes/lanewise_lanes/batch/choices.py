"""Choose discrete actions within their masks, for all rows at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise_lanes.batch.seeds import uniforms
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.values import to_numpy


@dataclass(frozen=True, eq=False)
class Choice:
    """A way to choose legal actions. Give it to a pool's `step`, or return it from an agent.

    `logits` has a row for each slot or row, and a column for each action. `seeds` has an integer
    for each row, and equal seeds give equal draws. Without them a draw follows from the episode's
    seed, seat and step.
    """

    _draws: bool
    _logits: Any = None
    _seeds: Any = None

    @classmethod
    def first_legal(cls) -> Choice:
        """Choose the lowest legal action."""
        return cls(False)

    @classmethod
    def uniform(cls, seeds: Any = None) -> Choice:
        """Draw uniformly among the legal actions."""
        return cls(True, None, _copy(seeds))

    @classmethod
    def argmax(cls, logits: Any) -> Choice:
        """Choose the legal action with the highest logit."""
        return cls(False, to_numpy(logits))

    @classmethod
    def sample(cls, logits: Any, seeds: Any = None) -> Choice:
        """Draw from the softmax of the legal actions' logits."""
        return cls(True, to_numpy(logits), _copy(seeds))


def _copy(seeds: Any) -> Any:
    return None if seeds is None else to_numpy(seeds)


def parts_of(choice: Choice, space: Space, count: int | None) -> tuple[bool, Any, Any]:
    """Return whether the choice draws, its logits and its seeds.

    Raise `InputError` unless they fit `count` rows or, if that is None, one row with no row axis.
    """
    if space["kind"] != "Discrete":
        raise InputError(f"a Choice needs a Discrete action space, not {space['kind']}")
    rows = () if count is None else (count,)
    arrays = [choice._logits, choice._seeds]
    wanted = [("logits", (*rows, space["n"]), "iuf", "numbers"), ("seeds", rows, "iu", "integers")]
    for array, (name, shape, kinds, what) in zip(arrays, wanted):
        if array is not None and (array.shape != shape or array.dtype.kind not in kinds):
            raise InputError(
                f"{name} are {array.dtype} of shape {array.shape}; give {what} of shape {shape}"
            )
    logits, seeds = (a if a is None or rows else a[np.newaxis] for a in arrays)
    return choice._draws, logits, seeds


def choose(
    space: Space, parts: tuple[bool, Any, Any], masks: Any, keys: tuple[Any, ...]
) -> tuple[list[Any], Any]:
    """Return actions and their log-probabilities. `keys` stand in for seeds that were not given.

    The action is NaN, and so a fault, where none is legal or a legal one's logit is NaN.
    """
    draws, logits, seeds = parts
    count = len(keys[0])
    scores = np.zeros((count, space["n"])) if logits is None else logits.astype(np.float64)
    if masks is not None:
        scores = np.where(masks.reshape(count, -1), scores, -np.inf)
    best = scores.max(axis=1)
    good = best > -np.inf
    if draws:
        with np.errstate(invalid="ignore", divide="ignore"):
            scores -= best[:, np.newaxis]
            sums = np.exp(scores).cumsum(axis=1)
            marks = uniforms(*(keys if seeds is None else [seeds])) * sums[:, -1]
            chosen = (sums > marks[:, np.newaxis]).argmax(axis=1)
            log_probs = scores[np.arange(count), chosen] - np.log(sums[:, -1])
        good &= np.isfinite(log_probs)
    else:
        chosen, log_probs = scores.argmax(axis=1), np.zeros(count)
    actions: list[Any] = (chosen + space["start"]).tolist()
    for row in np.flatnonzero(~good):
        actions[row] = log_probs[row] = float("nan")
    return actions, log_probs
