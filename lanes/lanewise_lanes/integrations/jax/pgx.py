"""The board and card games of Pgx: `pgx:ID`.

Games are out of step with each other: some reset, some wait for the opponent, some for the agent.
So their states are kept in NumPy, packed into a few arrays, and each call gathers only the games
that move into full blocks. That suits small states of whole numbers, unlike a physics engine's.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, Callable

import jax
import jax.numpy as jnp
import numpy as np
import pgx
from gymnasium import spaces

from lanewise_lanes.batch.steps import MASK_KEY, REWARDS_KEY, SEAT_KEY, Steps
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.integrations.jax.slice import first_keys, next_key, space_of
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.interface import Simulator, Traits, seeds_of
from lanewise_lanes.wire.messages import Grant

# A block's size follows from the game alone. A call of JAX costs as much as 40 small games' moves.
_LEAST_BLOCK, _MOST_BLOCK, _BLOCK_BYTES = 16, 128, 1 << 16
_NO_OPTIONS = "Pgx takes no reset options; leave --options out"
_barrier: Callable[[Any], Any] = jax.lax.optimization_barrier


def find(name: str) -> Any:
    if name not in pgx.available_envs():
        raise InputError(f"Pgx has no game {name!r}.{suggest(name, pgx.available_envs())}")
    return partial(PgxSlice, name)


class _Place:
    """Where one array of a game's state lies in the packed ones."""

    def __init__(self, leaf: Any, widths: dict[Any, int]) -> None:
        self.shape, self.dtype = leaf.shape, leaf.dtype
        self.kind = np.dtype(np.uint32) if leaf.dtype.itemsize == 4 else leaf.dtype
        start = widths.setdefault(self.kind, 0)
        widths[self.kind] += leaf.size
        self.number, self.span = list(widths).index(self.kind), slice(start, start + leaf.size)

    def read(self, packed: Sequence[Any]) -> Any:
        """Return the array, of one game or with a row for each, from NumPy's arrays or JAX's."""
        own = packed[self.number][..., self.span]
        return own.view(self.dtype).reshape(own.shape[:-1] + self.shape)


class _Game:
    """A game's reset and step, compiled for a block of packed states."""

    def __init__(self, name: Any) -> None:
        self.env = env = pgx.make(name)

        def start(seed: Any) -> tuple[Any, Any]:
            return first_keys(key := jax.random.key(seed)), env.init(key)

        def step(packed: list[Any], action: Any) -> tuple[Any, Any]:
            old = jax.tree.map(lambda place: place.read(packed), self._places)
            keys, state = _barrier(old)
            key, keys = next_key(keys)
            return keys, env.step(state, action, key)

        self.widths: dict[Any, int] = {}  # of the packed arrays, by dtype
        shapes = jax.eval_shape(start, np.uint32(0))
        self._places = jax.tree.map(lambda leaf: _Place(leaf, self.widths), shapes)
        self.state = self._places[1]  # Pgx's own class, with a `_Place` for each array
        fitting = _BLOCK_BYTES // sum(kind.itemsize * width for kind, width in self.widths.items())
        self.size = min(max(fitting // _LEAST_BLOCK, 1) * _LEAST_BLOCK, _MOST_BLOCK)
        self.start = self._compile(start, np.zeros(self.size, np.uint32))
        self.step = self._compile(step, self.allocate(self.size), np.zeros(self.size, np.int32))

    def allocate(self, count: int) -> list[Any]:
        return [np.zeros((count, width), kind) for kind, width in self.widths.items()]

    def _compile(self, function: Callable[..., Any], *examples: Any) -> Any:
        def packing(*arguments: Any) -> list[Any]:
            # The barriers keep XLA from doing the game's work again for each packed array.
            leaves = _barrier(jax.tree.leaves(function(*arguments)))
            parts: dict[Any, list[Any]] = {kind: [] for kind in self.widths}
            for leaf, place in zip(leaves, jax.tree.leaves(self._places)):
                parts[place.kind].append(leaf.astype(place.dtype).ravel().view(place.kind))
            return [jnp.concatenate(own) for own in parts.values()]

        return jax.jit(jax.vmap(packing)).lower(*examples).compile()


_game = lru_cache(8)(_Game)  # a warm lane may play the game again


class PgxSlice(Simulator):
    """Seats are Pgx's player ids. It draws which of them moves first from the episode's key."""

    def __init__(self, name: str, count: int, recipe: EnvRecipe) -> None:
        if recipe.arguments:
            raise InputError(f"pgx:{name} takes no arguments; leave --env-arg out")
        if any(recipe.options):
            raise InputError(_NO_OPTIONS)
        self._game = game = _game(name)
        seen, actions = (
            space_of(game.state.observation, None),
            spaces.Discrete(game.env.num_actions),
        )
        self.traits = Traits(count, seen, actions, game.env.num_players)
        self._held = game.allocate(count)  # by slot

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        if any(options):
            raise ValueError(_NO_OPTIONS)
        blocks = self._in_blocks(np.array(seeds_of(grants)).astype(np.uint32))
        packed = self._keep(slots, [self._game.start(block) for block in blocks])
        return Steps(slots, self._game.state.observation.read(packed).copy(), self._infos(packed))

    def step(self, slots: Any, actions: Any) -> Steps:
        state, held = self._game.state, self._held
        acted = state.current_player.read(held)[slots]
        blocks = zip(self._in_blocks(slots), self._in_blocks(np.asarray(actions, np.int32)))
        results = [self._game.step([h.take(own, 0) for h in held], moves) for own, moves in blocks]
        packed = self._keep(slots, results)
        rewards = state.rewards.read(packed).astype(np.float64)
        return Steps(
            slots,
            state.observation.read(packed).copy(),
            self._infos(packed, rewards),
            rewards[np.arange(len(slots)), acted],
            state.terminated.read(packed).copy(),
            state.truncated.read(packed).copy(),
        )

    def _in_blocks(self, column: Any) -> Any:
        """Return the column as whole blocks. The last is filled up with copies of a real game."""
        size = self._game.size
        return column.take(
            np.arange(len(column) + -len(column) % size).reshape(-1, size), mode="clip"
        )

    def _keep(self, slots: Any, results: list[Any]) -> list[Any]:
        """Store the blocks' new states, and return them with a row for each slot."""
        packed = [np.concatenate(parts)[: len(slots)] for parts in zip(*results)]
        for held, new in zip(self._held, packed):
            held[slots] = new
        return packed

    def _infos(self, packed: list[Any], rewards: Any = None) -> dict[str, Any]:
        state = self._game.state
        infos = {MASK_KEY: state.legal_action_mask.read(packed).copy()}
        if self.traits.seats > 1:
            infos[REWARDS_KEY] = state.rewards.read(packed).copy() if rewards is None else rewards
            infos[SEAT_KEY] = state.current_player.read(packed).astype(np.int64)
        return infos
