"""OpenSpiel's own bots as agents: `openspiel:mcts(max_simulations=100)`.

A bot searches from a state, which no observation holds. So it asks for the game's history in
`info`, and keeps a state of its own up to date. The driver imports this module, and may lack
OpenSpiel.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from lanewise_lanes.batch.seeds import SEED_LIMIT
from lanewise_lanes.loading import names
from lanewise_lanes.plugins import Batch, InputError, suggest

GAME_KEY, HISTORY_KEY = "openspiel_game", "openspiel_history"

_SEARCH = {"max_simulations": 1000, "n_rollouts": 1, "uct_c": 2.0}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "mcts": {**_SEARCH, "solve": True},
    "ismcts": _SEARCH,
    "uniform_random": {},
}
_LEAST = {"max_simulations": 2, "n_rollouts": 1, "uct_c": 0}  # one simulation tries no move
_MOST_MEGABYTES = 1000  # of one search's tree


class Bot:
    """Makes one of OpenSpiel's bots for each seat of each attempt, seeded by `batch.rngs`."""

    any_row = True

    def __init__(self, name: str, **arguments: Any) -> None:
        self._kind, self._settings = _settings_of(name, arguments)

    @staticmethod
    def info_keys(name: str, env: Any) -> tuple[str, ...]:
        _settings_of(name, {})
        if not (isinstance(env, str) and env.startswith("openspiel:")):
            raise InputError(f"openspiel:{name} plays only OpenSpiel's games; give openspiel:GAME")
        return GAME_KEY, HISTORY_KEY

    def setup(self, observation_space: Any, action_space: Any) -> None:
        if text := getattr(observation_space, GAME_KEY, None):  # only a lane's own space has it
            _game_for(self._kind, text)

    def act(self, batch: Batch) -> Any:
        actions = np.zeros(len(batch), np.int64)
        for row in np.flatnonzero(batch.live).tolist():
            info, memory = batch.infos[row], batch.memory[row]
            if HISTORY_KEY not in info:
                raise InputError(f"a served bot needs --info {GAME_KEY} --info {HISTORY_KEY}")
            if not memory:
                game = _game_for(self._kind, info[GAME_KEY])
                seed = int(batch.rngs[row].integers(SEED_LIMIT))
                memory["bot"] = self._make(game, int(batch.seats[row]), seed)
                memory["state"] = game.new_initial_state()
            state = memory["state"]
            for action in info[HISTORY_KEY][len(state.history()) :]:
                state.apply_action(int(action))
            actions[row] = memory["bot"].step(state)
        return actions

    def _make(self, game: Any, seat: int, seed: int) -> Any:
        import pyspiel

        if self._kind == "uniform_random":
            return pyspiel.make_uniform_random_bot(seat, seed)
        simulations, rollouts, uct_c = (self._settings[each] for each in _SEARCH)
        if self._kind == "mcts":
            evaluator = pyspiel.RandomRolloutEvaluator(rollouts, seed)
            solve = self._settings["solve"]
            return pyspiel.MCTSBot(
                game, evaluator, uct_c, simulations, _MOST_MEGABYTES, solve, seed, False
            )
        # The native one deals the hidden cards from a generator that cannot be seeded.
        from open_spiel.python.algorithms import ismcts, mcts

        draws = np.random.RandomState(seed)
        evaluator = mcts.RandomRolloutEvaluator(rollouts, draws)
        bot = ismcts.ISMCTSBot(game, evaluator, uct_c, simulations, random_state=draws)
        sampler = pyspiel.UniformProbabilitySampler(seed, 0.0, 1.0)
        bot.set_resampler(lambda state, player: state.resample_from_infostate(player, sampler))
        return bot


def _settings_of(name: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the kind of bot, and all its settings. Those in its name win over `arguments`."""
    kind, own = names.split_arguments(name)
    if kind not in _DEFAULTS:
        raise InputError(
            f"OpenSpiel has no bot {kind!r} here.{suggest(kind, _DEFAULTS)} Give one of "
            f"{', '.join(_DEFAULTS)}, as in 'openspiel:mcts(max_simulations=100)'."
        )
    defaults = _DEFAULTS[kind]
    for key, value in (given := {**arguments, **own}).items():
        if key not in defaults:
            taken = ", ".join(defaults) or "none"
            raise InputError(f"openspiel:{kind} has no argument {key}; it takes {taken}")
        wanted = type(defaults[key])
        is_typed = type(value) is wanted or (wanted is float and type(value) is int)
        if not (is_typed and math.isfinite(value) and _LEAST.get(key, 0) <= value < SEED_LIMIT):
            noun = "a whole number" if wanted is int else "a number"
            fix = "True or False" if wanted is bool else f"{noun} from {_LEAST[key]}"
            raise InputError(f"{key} of openspiel:{kind} is {value!r:.80}; give {fix}")
    return kind, {**defaults, **given}


@lru_cache(8)
def _game_for(kind: str, text: str) -> Any:
    """Return the game. Raise `InputError` if this kind of bot cannot play it fairly."""
    import pyspiel

    game = pyspiel.load_game(text)
    own = game.get_type()
    is_open = own.information == pyspiel.GameType.Information.PERFECT_INFORMATION
    if own.chance_mode == pyspiel.GameType.ChanceMode.SAMPLED_STOCHASTIC:
        raise InputError(f"{text} keeps its draws out of its history, so no bot can follow it")
    if kind == "mcts" and not is_open:
        raise InputError(f"openspiel:mcts would see what {text} hides; try openspiel:ismcts")
    if kind == "mcts" and own.reward_model != pyspiel.GameType.RewardModel.TERMINAL:
        raise InputError(f"openspiel:mcts needs a game that pays only at its end, unlike {text}")
    if kind == "ismcts":
        if is_open:
            raise InputError(f"{text} hides nothing, so give openspiel:mcts in place of ismcts")
        state = game.new_initial_state()
        while state.is_chance_node():
            state.apply_action(state.legal_actions()[0])
        try:
            sampler = pyspiel.UniformProbabilitySampler(0, 0.0, 1.0)
            state.resample_from_infostate(state.current_player(), sampler)
        except pyspiel.SpielError:
            raise InputError(
                f"OpenSpiel cannot guess what {text} hides, as openspiel:ismcts needs; give "
                "another agent"
            ) from None
    return game
