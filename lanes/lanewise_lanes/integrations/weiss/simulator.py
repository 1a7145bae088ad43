"""The `weiss-sim` card game engine: `weiss:` or `weiss:DECK`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Callable

import numpy as np
import weiss_sim
from gymnasium import spaces

from lanewise_lanes.batch.steps import MASK_KEY, REWARDS_KEY, SEAT_KEY, WINNER_KEY, Steps, join
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.interface import (
    HasHeuristic,
    Inspectable,
    Simulator,
    Traits,
    seeds_of,
)
from lanewise_lanes.system.faults import KnownFault, cause
from lanewise_lanes.wire.messages import Grant

# The engine steps all its games at once. Under the error policy `replace` it ignores an illegal
# action, so this one leaves a game as it is. Real actions were checked against their masks.
_NO_ACTION = 2**32 - 1
_FIXED: Any = {"seed": 0, "legal_repr": "mask_u8", "obs_dtype": "i32", "error_policy": "replace"}
_REWARD_PARTS = [f"reward_{p}" for p in ("terminal", "damage", "level", "board", "no_progress")]
_FAULTS = {
    1: "too many effects resolved at once",
    2: "triggers did not come to rest",
    3: "it panicked",
    4: "an action could not be applied",
    5: "an invariant was broken",
    6: "a reset failed",
    7: "a reset panicked",
}


def find(deck: str) -> Any:
    return partial(WeissSlice, deck)


class _Engine:
    """One native pool, with a game for every slot."""

    def __init__(self, count: int, arguments: Mapping[str, Any]) -> None:
        try:
            made = weiss_sim.make(num_envs=count, num_threads=1, **_FIXED, **arguments)
        except (weiss_sim.WeissSimError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"weiss-sim cannot be set up: {error}. Check --env-arg.") from None
        self.config: Any = made.effective_config()
        self.pool = made.pool
        self.out = weiss_sim.BatchOutMinimal(count)
        self.debug_out = weiss_sim.BatchOutDebug(count, 0)
        self.actions = np.empty(count, np.uint32)
        self.readings: dict[str, Any] = {}  # of all games, until one of them moves


class WeissSlice(Simulator, HasHeuristic, Inspectable):
    def __init__(self, deck: str, count: int, recipe: EnvRecipe) -> None:
        if any(recipe.options):
            raise InputError("weiss-sim takes no reset options; leave --options out")
        self._count = count
        self._arguments = {**({"deck": deck} if deck else {}), **recipe.arguments}
        zero_sum = self._arguments.pop("zero_sum", True)
        self._default = _Engine(count, self._arguments)
        self._for_next_game: dict[int, _Engine] = {}
        self._latest = "", self._default  # the engine of the curriculum that was last set
        self._engines: dict[int, _Engine] = {}
        self._actors = np.zeros(count, np.int64)
        self._no_winners = np.full(count, -1)
        self._debug = False
        rewards = self._default.config["reward"] or {}
        self._loss_reward = rewards.get("terminal_loss", -1.0)
        self._win_reward = rewards.get("terminal_win", 1.0)
        unequal = [rewards.get("terminal_draw"), rewards.get("terminal_timeout")]
        if zero_sum and any([self._win_reward + self._loss_reward, *unequal]):
            raise InputError(
                "weiss-sim's rewards are not zero-sum: a win and a loss must cancel, and a draw "
                "and a timeout be 0. Change them, or give --env-arg zero_sum=false."
            )
        limits = np.iinfo(np.int32)
        self.traits = Traits(
            count,
            spaces.Box(limits.min, limits.max, (weiss_sim.OBS_LEN,), np.int32),
            spaces.Discrete(weiss_sim.ACTION_SPACE_SIZE),
            seats=2,
            loss_reward=self._loss_reward,
            has_step_limit=True,
            facts={
                "observation_encoding": weiss_sim.OBS_ENCODING_VERSION,
                "action_encoding": weiss_sim.ACTION_ENCODING_VERSION,
                "spec_hash": weiss_sim.SPEC_HASH,
                "config_hash": f"{self._default.pool.config_hash():016x}",
            },
        )

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        for slot in slots.tolist():
            self._engines[slot] = self._for_next_game.get(slot, self._default)
        return self._on_each_engine(self._reset, slots, np.array(seeds_of(grants), np.uint64))

    def step(self, slots: Any, actions: Any) -> Steps:
        return self._on_each_engine(self._step, slots, np.asarray(actions))

    def heuristic(self, slots: Any) -> Any:
        actions = np.zeros(len(slots), np.int64)
        for engine, own in self._by_engine(slots):
            chosen = np.zeros(len(slots[own]), np.uint16)
            engine.pool.choose_heuristic_public_actions_into(slots[own].astype(np.uint32), chosen)
            actions[own] = chosen
        return actions

    def _by_engine(self, slots: Any) -> list[tuple[_Engine, Any]]:
        """Return each engine that has some of the slots, and where they are among them."""
        if not self._for_next_game:
            return [(self._default, slice(None))]
        engines = [self._engines[slot] for slot in slots.tolist()]
        return [(one, [each is one for each in engines]) for one in dict.fromkeys(engines)]

    def _on_each_engine(self, call: Callable[..., Steps], slots: Any, values: Any) -> Steps:
        if not self._for_next_game:
            return call(self._default, slots, values)
        parts = [call(engine, slots[own], values[own]) for engine, own in self._by_engine(slots)]
        return join(parts, {slot: why for part in parts for slot, why in part.faults.items()})

    def _reset(self, engine: _Engine, slots: Any, seeds: Any) -> Steps:
        engine.readings.clear()
        out = engine.out
        engine.pool.reset_indices_with_episode_seeds_into(slots.tolist(), seeds.tolist(), out)
        steps = Steps(slots, out.obs.take(slots, 0), self._turns(out, slots))
        return _without_faulty(steps, out, "reset_error")

    def _step(self, engine: _Engine, slots: Any, actions: Any) -> Steps:
        engine.actions.fill(_NO_ACTION)
        engine.actions[slots] = actions
        engine.readings.clear()
        out: Any = engine.debug_out if self._debug else engine.out
        (engine.pool.step_debug_into if self._debug else engine.pool.step_into)(engine.actions, out)
        acted, rewards = self._actors[slots], out.rewards[slots].astype(np.float64)
        infos, ends = self._turns(out, slots), (out.terminated[slots], out.truncated[slots])
        by_seat = infos[REWARDS_KEY] = np.zeros((len(slots), 2))
        if len(paid := rewards.nonzero()[0]):  # most moves pay nothing
            by_seat[paid, acted[paid]] = rewards[paid]
            by_seat[paid, 1 - acted[paid]] = -rewards[paid]
        winners = infos[WINNER_KEY] = self._no_winners[: len(slots)].copy()
        for index in (ends[0] | ends[1]).nonzero()[0].tolist():
            reward, other = rewards[index], 1 - acted[index]
            won, lost = (reward == np.float32(r) for r in (self._win_reward, self._loss_reward))
            by_seat[index, other] = reward
            if ends[0][index] and (won or lost):
                winners[index] = acted[index] if won else other
                by_seat[index, other] = self._loss_reward if won else self._win_reward
        if self._debug:
            infos.update(zip(_REWARD_PARTS, out.reward_components[slots].T.tolist()))
        steps = Steps(slots, out.obs.take(slots, 0), infos, rewards, *ends)
        return _without_faulty(steps, out, "step_error")

    def _turns(self, out: Any, slots: Any) -> dict[str, Any]:
        """Return who is to act in these games, and their legal actions."""
        self._actors[slots] = actors = out.actor[slots].astype(np.int64)
        return {MASK_KEY: out.masks.take(slots, 0).view(bool), SEAT_KEY: actors}

    def attribute(self, slot: int, name: str) -> Any:
        engine = self._for_next_game.get(slot, self._default)
        if name in ("max_card_id", "config_hash"):
            return getattr(engine.pool, name)()
        return engine.config[name] if name == "curriculum" else super().attribute(slot, name)

    def set_attribute(self, slot: int, name: str, value: Any) -> None:
        """Set the curriculum for the slot's next game, which then runs on another engine."""
        if name != "curriculum":
            return super().set_attribute(slot, name, value)
        if self._latest[0] != (key := json.dumps(value, sort_keys=True, default=repr)):
            self._latest = key, _Engine(self._count, {**self._arguments, "curriculum": value})
        self._for_next_game[slot] = self._latest[1]

    def inspect(self, slot: int) -> dict[str, Any]:
        if slot not in self._engines:
            return {}
        state, events, ticks, idle = (
            int(self._read(slot, f"{name}_batch")[slot])
            for name in (
                "state_fingerprint",
                "events_fingerprint",
                "tick_count",
                "no_progress_count",
            )
        )
        return {"fingerprints": [state, events], "ticks": ticks, "steps_without_progress": idle}

    def action_data(self, slot: int) -> Any:
        engine = self._engines[slot]
        if "action_data" not in engine.readings:
            most = self._count * weiss_sim.ACTION_SPACE_SIZE
            offsets = np.empty(self._count + 1, np.uint32)
            data = np.empty((most, weiss_sim.ACTION_META_WIDTH), np.uint16)
            ids = np.empty(most, np.uint16)
            engine.pool.legal_action_ids_into(ids, offsets)
            engine.pool.legal_action_meta_into(data)
            engine.readings["action_data"] = ids, data, offsets
        ids, data, offsets = engine.readings["action_data"]
        own = slice(offsets[slot], offsets[slot + 1])
        return data[own][ids[own].argsort()]

    def want_reward_parts(self, wanted: bool) -> None:
        self._debug = wanted

    def _read(self, slot: int, method: str) -> Any:
        engine = self._engines[slot]
        if method not in engine.readings:
            engine.readings[method] = getattr(engine.pool, method)()
        return engine.readings[method]


def _without_faulty(steps: Steps, out: Any, code: str) -> Steps:
    if not np.count_nonzero(statuses := out.engine_status[steps.slots]):
        return steps
    faults = {}
    for index in np.flatnonzero(statuses).tolist():
        status = statuses.item(index)
        message = f"the weiss-sim engine gave status {status}: {_FAULTS.get(status, 'unknown')}"
        faults[index] = KnownFault(cause(code, "env", message, origin=str(status)))
    return steps.failing(faults, code)
