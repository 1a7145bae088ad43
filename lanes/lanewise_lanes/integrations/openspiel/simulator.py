"""OpenSpiel's games: `openspiel:GAME`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces

from lanewise_lanes.batch.steps import MASK_KEY, REWARDS_KEY, SEAT_KEY, Info
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.integrations.openspiel.bots import GAME_KEY, HISTORY_KEY
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.interface import Renders, Traits, seeds_of
from lanewise_lanes.simulators.one_by_one import Call, OneByOne, StepResult
from lanewise_lanes.wire.messages import Grant

_SEED_PARAMETERS = ("rng_seed", "seed")
_LEAST_COLUMNS, _LEAST_LINES = 40, 16  # of text, in a film
_LETTER_WIDTH, _LINE_HEIGHT = 6, 12


def find(name: str) -> Any:
    if (short := name.partition("(")[0]) not in (known := pyspiel.registered_names()):
        raise InputError(f"OpenSpiel has no game {short!r}.{suggest(short, known)}")
    return partial(OpenSpielSlice, name)


class OpenSpielSlice(OneByOne, Renders):
    """A slice of OpenSpiel states. Chance moves inside `reset` and `step`, from the episode's seed.

    In a simultaneous game the seats choose in turn, without seeing each other's actions.
    """

    def __init__(self, name: str, slots: int, recipe: EnvRecipe) -> None:
        if recipe.wrappers or any(recipe.options):
            raise InputError("OpenSpiel takes no --wrapper or --options; use --env-arg")
        try:
            self._parameters = {**pyspiel.game_parameters_from_string(name), **recipe.arguments}
            self._short = self._parameters.pop("name")
            self._opening = self._parameters.pop("opening_moves", 0)
            self._game = game = self._load()
        except (pyspiel.SpielError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"OpenSpiel cannot load {name}: {error!s:.500}. Check its parameters and --env-arg."
            ) from None
        if type(self._opening) is not int or self._opening < 0:
            raise InputError(f"opening_moves is {self._opening!r:.80}; give a whole number from 0")
        kind = game.get_type()
        # Such a game draws from a generator of its own, so each episode needs a game of its own.
        draws_itself = kind.chance_mode == pyspiel.GameType.ChanceMode.SAMPLED_STOCHASTIC
        taken = [each for each in _SEED_PARAMETERS if each in kind.parameter_specification]
        self._seed_parameters = taken[:1] if draws_itself else []
        self._has_memory = kind.provides_information_state_tensor
        if draws_itself and not taken:
            raise InputError(f"openspiel:{name} takes no seed, so its games could not be repeated")
        if kind.dynamics == pyspiel.GameType.Dynamics.MEAN_FIELD:
            raise InputError(f"openspiel:{name} is a mean-field game, which has no seats to play")
        try:
            size = (
                game.information_state_tensor_size()
                if self._has_memory
                else game.observation_tensor_size()
            )
        except pyspiel.SpielError:
            size = 0
        if not (size and (self._has_memory or kind.provides_observation_tensor)):
            raise InputError(f"openspiel:{name} has no tensor that an agent could observe")
        seen = spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self._text = str(game)
        setattr(seen, GAME_KEY, self._text)  # so that a bot can refuse the game before it starts
        self._actions = game.num_distinct_actions()
        self.traits = Traits(
            slots, seen, spaces.Discrete(self._actions), game.num_players(), is_batched=False
        )
        self._states: dict[int, Any] = {}
        self._chance: dict[int, np.random.Generator] = {}
        self._paid: dict[int, list[float]] = {}

    def _load(self, **more: int) -> Any:
        game = pyspiel.load_game(self._short, {**self._parameters, **more})
        is_at_once = game.get_type().dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS
        return pyspiel.convert_to_turn_based(game) if is_at_once else game

    def build_one(self, slot: int) -> None:
        """A state is made at each reset."""

    def reset_one(self, slot: int, grant: Grant, options: Any) -> StepResult:
        (seed,), game = seeds_of([grant]), self._game
        if self._seed_parameters:
            game = self._load(**dict.fromkeys(self._seed_parameters, seed))
        self._states[slot] = state = game.new_initial_state()
        self._chance[slot] = rng = np.random.default_rng(seed)
        for _ in range(self._opening):
            _let_chance_move(state, rng)
            if state.is_terminal():
                break
            state.apply_action(rng.choice(state.legal_actions()))
        self._paid[slot] = [0.0] * self.traits.seats
        return self._outcome(slot, 0)

    def step_calls(self, slots: list[int], actions: list[Any]) -> tuple[Iterable[Call], list[Any]]:
        return [partial(self._step, slot) for slot in slots], actions

    def _step(self, slot: int, action: Any) -> StepResult:
        state = self._states[slot]
        seat = state.current_player()
        state.apply_action_with_legality_check(int(action))
        return self._outcome(slot, seat)

    def _outcome(self, slot: int, acted: int) -> StepResult:
        """Let chance move, and return where the game then stands."""
        state = self._states[slot]
        _let_chance_move(state, self._chance[slot])
        paid, self._paid[slot] = self._paid[slot], state.returns()
        rewards = [now - before for now, before in zip(self._paid[slot], paid)]
        is_over = state.is_terminal()
        seat = acted if is_over else state.current_player()
        mask = np.zeros(self._actions, bool)
        mask[state.legal_actions()] = True
        info: Info = {MASK_KEY: mask, GAME_KEY: self._text, HISTORY_KEY: state.history()}
        if self.traits.seats > 1:
            info.update({SEAT_KEY: seat, REWARDS_KEY: rewards})
        observe = state.information_state_tensor if self._has_memory else state.observation_tensor
        return np.array(observe(seat), np.float32), rewards[acted], is_over, False, info

    def frame(self, slot: int) -> Any:
        """Draw the state as OpenSpiel prints it, on a page that fits the game's first state."""
        from PIL import Image, ImageDraw, ImageFont

        first = str(self._game.new_initial_state()).splitlines()
        columns = max([_LEAST_COLUMNS, *map(len, first)]) + 2
        size = columns * _LETTER_WIDTH, (max(_LEAST_LINES, len(first)) + 2) * _LINE_HEIGHT
        page, font = Image.new("RGB", size, "white"), ImageFont.load_default_imagefont()
        text = str(self._states[slot]).encode("ascii", "replace").decode()
        for number, line in enumerate(text.splitlines(), 1):
            ImageDraw.Draw(page).text((_LETTER_WIDTH, number * _LINE_HEIGHT), line, "black", font)
        return np.asarray(page).repeat(2, 0).repeat(2, 1)


def _let_chance_move(state: Any, rng: np.random.Generator) -> None:
    while state.is_chance_node():
        outcomes, chances = zip(*state.chance_outcomes())
        state.apply_action(rng.choice(outcomes, p=chances))
