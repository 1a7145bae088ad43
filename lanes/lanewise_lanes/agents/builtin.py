"""The agents that need no file: `random` and `first-legal`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise_lanes.batch.masks import choices_in, first_legal, parts_of
from lanewise_lanes.errors import InputError
from lanewise_lanes.system.faults import BadValue
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.spaces import describe, rebuild

if TYPE_CHECKING:
    from lanewise_lanes.batch.batch import Batch


class FirstLegal:
    """An agent that plays the lowest legal action or, in a Box, the point nearest to zero."""

    placement = "lane"

    def setup(self, observation_space: Any, action_space: Any) -> None:
        self.space = describe(action_space)
        self.choose(self.space, None, np.random.default_rng(0))

    def act(self, batch: Batch) -> Any:
        masks = batch.masks
        is_flat = masks is not None and masks.shape[1:] == (self.space.get("n"),)
        if is_flat and (first := first_legal(masks)) is not None:
            chosen, start = self.pick_legal(first, masks, batch), self.space["start"]
            return chosen + start if start else chosen
        return self._act_on_each(batch)

    def pick_legal(self, first: Any, masks: Any, batch: Batch) -> Any:
        """Return each row's action index in a Discrete space, as `choose` would pick it."""
        return first

    def _act_on_each(self, batch: Batch) -> list[Any]:
        masks: Any = [None] * len(batch) if batch.masks is None else batch.masks
        return [
            self.choose(self.space, mask, rng) if live else None
            for live, mask, rng in zip(batch.live, masks, batch.rngs)
        ]

    def choose(self, space: Space, mask: Any, rng: np.random.Generator) -> Any:
        kind = space["kind"]
        if kind == "Discrete":
            return space["start"] + self._legal(space["n"], mask, rng)
        if kind in ("MultiDiscrete", "MultiBinary"):
            sizes = choices_in(space)
            chosen = [
                self._legal(size, part, rng) for size, part in zip(sizes, _split(mask, sizes))
            ]
            return np.reshape(chosen, space["shape"]) + space.get("start", 0)
        if kind == "Box":
            return np.asarray(self.point(space, rng), space["dtype"])
        if kind in ("Dict", "Tuple"):
            parts = parts_of(space)
            masks = _split(mask, [sum(choices_in(part)) for _, part in parts])
            own = {key: self.choose(part, m, rng) for (key, part), m in zip(parts, masks)}
            return own if kind == "Dict" else tuple(own.values())
        if kind == "Text":
            length = space["min_length"] + self.pick(
                space["max_length"] - space["min_length"] + 1, rng
            )
            letters = space["charset"]
            return "".join(letters[self.pick(len(letters), rng)] for _ in range(length))
        if kind == "Other":
            raise InputError("built-in agents need one of Gymnasium's own action spaces")
        sampler = rebuild(space)
        sampler.seed(self.pick(2**31, rng))
        return sampler.sample()

    def pick(self, count: int, rng: np.random.Generator) -> int:
        return 0

    def point(self, space: Space, rng: np.random.Generator) -> Any:
        return np.clip(0, space["low"], space["high"])

    def _legal(self, count: int, mask: Any, rng: np.random.Generator) -> int:
        if mask is None:
            return self.pick(count, rng)
        legal = np.flatnonzero(mask)
        if mask.size != count or not len(legal):
            problem = f"allows {len(legal)} of its {mask.size} entries, for {count} actions"
            raise BadValue("agent_error", f"no action can be chosen: the action mask {problem}")
        return int(legal[self.pick(len(legal), rng)])


class Random(FirstLegal):
    """An agent that draws uniformly among legal actions, from the episode's generator."""

    def pick(self, count: int, rng: np.random.Generator) -> int:
        return int(rng.integers(count))

    def pick_legal(self, first: Any, masks: Any, batch: Batch) -> Any:
        legal, width = masks.ravel().nonzero()[0], masks.shape[1]  # far faster than by row
        edges = legal.searchsorted(np.arange(0, masks.size + 1, width))
        rows = zip((edges[1:] - edges[:-1]).tolist(), batch.rngs, batch.live.tolist())
        # With one legal action, a draw would leave the generator as it is.
        indices = [rng.integers(count) if live and count > 1 else 0 for count, rng, live in rows]
        return legal[edges[:-1] + indices] % width

    def point(self, space: Space, rng: np.random.Generator) -> Any:
        low, high = space["low"], space["high"]
        if not space["dtype"].startswith("float"):
            return rng.integers(low, high, endpoint=True, dtype=space["dtype"])
        low, high = low.astype(float), high.astype(float)
        if np.isfinite(high - low).all():
            return rng.uniform(low, high)
        # No uniform distribution covers an open end, so it gets a normal one.
        below, above = np.isfinite(low), np.isfinite(high)
        low, high = np.where(below, low, 0), np.where(above, high, 0)
        share, normal = rng.random(low.shape), rng.standard_normal(low.shape)
        between = low * (1 - share) + high * share
        return np.select(
            [below & above, below, above], [between, low + abs(normal), high - abs(normal)], normal
        )


def _split(mask: Any, sizes: list[int]) -> list[Any]:
    if mask is None or not sum(sizes):
        return [None] * len(sizes)
    return np.split(mask.ravel(), np.cumsum(sizes)[:-1])


BUILT_IN = {"random": Random, "first-legal": FirstLegal}
