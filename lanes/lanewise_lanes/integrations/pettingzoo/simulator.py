"""PettingZoo's turn-based and parallel games: `pettingzoo:MODULE`."""

from __future__ import annotations

import pkgutil
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Callable

import pettingzoo
from pettingzoo.utils.conversions import aec_to_parallel, parallel_to_aec_wrapper

from lanewise_lanes.batch.steps import MASK_KEY, REWARDS_KEY, SEAT_KEY, Info
from lanewise_lanes.loading import names
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.plugins import InputError, suggest
from lanewise_lanes.simulators.gymnasium import seed_globals
from lanewise_lanes.simulators.gymnasium_names import find_wrapper
from lanewise_lanes.simulators.interface import Renders, Traits
from lanewise_lanes.simulators.one_by_one import Call, OneByOne, StepResult
from lanewise_lanes.system.faults import as_input_error
from lanewise_lanes.wire.messages import Grant


def find(name: str) -> Any:
    return partial(PettingZooSlice, name)


find.takes_modules = True  # type: ignore[attr-defined]


class PettingZooSlice(OneByOne, Renders):
    """A slice of PettingZoo games. A seat's number is its index in `possible_agents`.

    In a parallel game the seats choose in turn, without seeing each other's actions.
    """

    def __init__(self, name: str, slots: int, recipe: EnvRecipe) -> None:
        rendering = {"render_mode": "rgb_array"} if recipe.video else {}
        self._factory = partial(recipe.build, _factory(name), **rendering)
        self._wrappers = [find_wrapper(wrapper) for wrapper in recipe.wrappers]
        self._games: dict[int, Any] = {}
        self.fresh, self.may_rebuild = bool(recipe.fresh), recipe.fresh is not False
        with as_input_error(f"building pettingzoo:{name}"):
            game = self._make()
            self._players = list(game.possible_agents)
            first, *others = [
                (game.observation_space(p), game.action_space(p)) for p in self._players
            ]
            game.close()
        if any(other != first for other in others):
            raise InputError(
                f"the seats of pettingzoo:{name} have different spaces, so one agent cannot play "
                "them all; make them alike with a --wrapper"
            )
        self.traits = Traits(slots, *first, len(self._players), is_batched=False, can_rebuild=True)

    def build_one(self, slot: int) -> None:
        self._games[slot] = self._make()

    def reset_one(self, slot: int, grant: Grant, options: Any) -> StepResult:
        game, seed = self._games[slot], grant["seed"]
        if self.generators is None:
            seed_globals(seed)
        game.reset(seed=seed, options=options)
        return self._outcome(game, game.agent_selection)  # it may be over at the deal

    def step_calls(self, slots: list[int], actions: list[Any]) -> tuple[Iterable[Call], list[Any]]:
        return [partial(self._step, slot) for slot in slots], actions

    def _step(self, slot: int, action: Any) -> StepResult:
        game = self._games[slot]
        player = game.agent_selection
        game.step(action)
        return self._outcome(game, player)

    def _outcome(self, game: Any, player: Any) -> StepResult:
        """Return where the game stands after this player's move, or after the deal."""
        rewards = [float(game.rewards.get(each, 0.0)) for each in self._players]
        terminated = truncated = False
        if all(game.terminations[each] or game.truncations[each] for each in game.agents):
            terminated = all(game.terminations[each] for each in game.agents)
            truncated = any(game.truncations[each] for each in game.agents)
            shown = player if player in game.agents else game.agent_selection
        else:
            while game.terminations[game.agent_selection] or game.truncations[game.agent_selection]:
                game.step(None)  # removes a player who is out of the game
            shown = game.agent_selection
        observation, info = self._observe(game, shown)
        info[REWARDS_KEY] = rewards
        return observation, rewards[self._players.index(player)], terminated, truncated, info

    def _observe(self, game: Any, player: Any) -> tuple[Any, Info]:
        observation = game.observe(player)
        info = {**game.infos.get(player, {}), SEAT_KEY: self._players.index(player)}
        if isinstance(observation, Mapping) and MASK_KEY in observation:
            info[MASK_KEY] = observation[MASK_KEY]
        return observation, info

    def close(self, slot: int) -> None:
        if (game := self._games.pop(slot, None)) is not None:
            game.close()

    def frame(self, slot: int) -> Any:
        return self._games[slot].render()

    def attribute(self, slot: int, name: str) -> Any:
        is_space = name in ("observation_space", "action_space")
        return getattr(self.traits if is_space else self._games[slot].unwrapped, name)

    def set_attribute(self, slot: int, name: str, value: Any) -> None:
        setattr(self._games[slot].unwrapped, name, value)

    def _make(self) -> Any:
        game = self._factory()
        for wrap in self._wrappers:
            game = wrap(game)
        if not isinstance(game, pettingzoo.ParallelEnv):
            if not getattr(game, "metadata", {}).get("is_parallelizable"):
                return game
            game = aec_to_parallel(game)  # or a later seat could see the earlier seats' moves
        return parallel_to_aec_wrapper(game)  # `parallel_to_aec` would only undo that


def _registered(name: str) -> Callable[..., Any]:
    """Return the factory of an id such as `classic/tictactoe-v3`, whose family is optional."""
    kinds = {
        each: kind
        for kind in ("parallel", "aec")
        for each in getattr(pettingzoo, f"{kind}_registry", ())
    }
    for each, kind in kinds.items():
        if name.replace("_v", "-v") in (each, each.rpartition("/")[2]):
            return partial(pettingzoo.make, kind, each)
    hint = suggest(name, kinds) if kinds else " Ids need PettingZoo 1.28; give a module's name."
    raise InputError(f"PettingZoo has no game {name!r}.{hint}")


def _factory(name: str) -> Callable[..., Any]:
    """Return the factory of a registered id, a file, a module, or one of PettingZoo's modules."""
    module_name, _, key = name.rpartition(":")
    if ("-" in key or "/" in key) and not key.endswith(".py"):
        if module_name:
            names.load_module(module_name, "environment")  # which registers it
        return _registered(key)
    own = {
        short: f"pettingzoo.{family}.{game.name}"
        for family in ("classic", "butterfly", "sisl", "atari", "mpe")
        for game in pkgutil.iter_modules([f"{pettingzoo.__path__[0]}/{family}"])
        for short in (game.name, f"{family}.{game.name}")
        if "_v" in game.name
    }
    if ":" in name:
        return names.find(name, "environment")  # type: ignore[no-any-return]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            module = names.load_module(own.get(name, name or "?"), "environment")
        except InputError as error:
            raise InputError(f"{error}{suggest(name, own)}") from None
    factory = getattr(module, "env", None) or getattr(module, "parallel_env", None)
    if not callable(factory):
        raise InputError(f"{name} has no env or parallel_env; write pettingzoo:{name}:FACTORY")
    return factory  # type: ignore[no-any-return]
