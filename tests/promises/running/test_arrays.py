"""An `ArraySlice` gives the records of the same simulator written for one environment."""

import numpy as np
import pytest
from gymnasium import spaces

import lanewise
from tests.kit import games
from tests.kit.mischief import misbehave
from tests.kit.oracle import answers
from tests.kit.scripted import scripted


class Drift(lanewise.ArraySlice):
    """Each step pays the action plus the seed. It returns views of arrays that it uses again."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(1000)

    def __init__(self, slots, kind=None, spoil=lambda result: result):
        self.states, self.out = np.zeros((slots, 2)), np.zeros((slots, 2))
        self.kind, self.spoil = kind, spoil

    def reset(self, slots, seeds, options):
        self.states[slots] = np.stack([seeds, 0 * seeds], axis=1)
        return self.states[slots], {}

    def step(self, slots, actions):
        self.states[slots, 1] += 1
        seen = self.out[: len(slots)]
        seen[:] = self.states[slots]
        seeds, steps = seen.T
        rewards, is_struck = actions + seeds, (seeds == 3) & (steps == 2)
        if self.kind and is_struck.any():
            misbehave(self.kind)
            rewards[is_struck] = np.nan
        ends = steps == 3 + seeds % 4, np.zeros(len(slots), bool)
        return self.spoil((seen, rewards, *ends, {"is_success": actions > 900}))


ONE_BY_ONE = scripted(
    lambda seed, step, action: (action + seed, step == 3 + seed % 4, {"is_success": action > 900})
)


@pytest.mark.parametrize("placement", ["lane", "driver"])
@pytest.mark.parametrize(("lanes", "slots"), [(1, 1), (2, 5), (1, 40)])
async def test_records_are_those_of_one_environment_at_a_time(runtime, lanes, slots, placement):
    settings = {"seeds": "0-39", "lanes": lanes, "slots": slots, "placement": placement}
    result = await runtime.evaluate(Drift, "random", **settings)
    assert answers(result) == answers(await runtime.evaluate(ONE_BY_ONE, "random", seeds="0-39"))


class DriftsTogether(Drift):
    steps_all = True

    def step(self, slots, actions):
        assert slots.tolist() == list(range(len(self.states)))
        return super().step(slots, actions)


@pytest.mark.parametrize("placement", ["lane", "driver"])
async def test_a_simulator_that_steps_all_its_slots_gives_the_same_records(runtime, placement):
    settings = {"seeds": "0-39", "slots": 12, "batch_size": 4, "placement": placement}
    result = await runtime.evaluate(DriftsTogether, "random", **settings)
    assert answers(result) == answers(await runtime.evaluate(Drift, "random", **settings))


@pytest.mark.parametrize(
    ("kind", "code"), [("nan", "bad_reward"), ("exception", "step_error"), ("segfault", "crash")]
)
async def test_a_fault_in_a_batched_step_is_narrowed_to_its_episode(runtime, kind, code):
    settings = {"seeds": "0-7", "lanes": 1, "retries": 0}
    result = await runtime.evaluate(Drift, "random", env_arg={"kind": kind}, **settings)
    records, clean = answers(result), answers(await runtime.evaluate(Drift, "random", **settings))
    assert (records.pop(3)["fault"]["code"], records) == (code, clean[:3] + clean[4:])


@pytest.mark.parametrize(
    ("index", "change", "words"),
    [
        (0, lambda seen: seen[1:], "column observations that step returned does not have one row"),
        (0, lambda seen: seen[:, :1], "the observation has shape (1,)"),
        (1, lambda rewards: rewards[:, None], "column rewards that step returned has shape"),
        (1, lambda rewards: rewards.astype(str), "column rewards that step returned holds"),
        (2, lambda ends: ends * 0.5, "column terminated that step returned holds float64"),
        (3, lambda ends: False, "column truncated that step returned does not have one row"),
        (4, lambda infos: [infos], "column infos that step returned is a list"),
        (4, lambda infos: {"cost": 1.0}, "column infos['cost'] that step returned does not"),
    ],
)
async def test_a_wrong_column_is_named(runtime, index, change, words):
    def spoil(result):
        return [change(each) if place == index else each for place, each in enumerate(result)]

    result = await runtime.evaluate(Drift, "random", env_arg={"spoil": spoil}, episodes=3)
    assert [words in record.fault.message for record in result.episodes] == [True] * 3


class Nim(lanewise.ArraySlice):
    observation_space, action_space = games.Nim.observation_space, games.Nim.action_space
    seats = 2

    def __init__(self, slots):
        self.stones, self.seat = np.zeros((2, slots), int)

    def reset(self, slots, seeds, options):
        self.stones[slots], self.seat[slots] = seeds % 7 + 5, seeds % 2
        return self.stones[slots], self.infos(slots)

    def step(self, slots, actions):
        self.stones[slots] -= actions
        won = self.stones[slots] == 0
        rewards = won[:, None] * np.where(self.seat[slots, None] == [0, 1], 1, -1)
        self.seat[slots] ^= 1
        infos = {**self.infos(slots), "rewards": rewards}
        return self.stones[slots], won * 1, won, np.zeros_like(won), infos

    def infos(self, slots):
        return {"seat": self.seat[slots], "action_mask": self.stones[slots, None] >= [1, 2, 3]}


async def test_a_game_has_seats_masks_and_an_opponent(runtime):
    settings = {"opponent": games.Forgetful, "episodes": 40}
    by_arrays = await runtime.evaluate(Nim, "random", **settings)
    assert answers(by_arrays) == answers(await runtime.evaluate(games.Nim, "random", **settings))


class Pairs(lanewise.ArraySlice):
    """It sees the action that it was given, and starts with its options."""

    observation_space = action_space = spaces.Dict(
        arm=spaces.Box(-9, 9, (2,), np.float64), grip=spaces.Discrete(2)
    )

    def __init__(self, slots):
        pass

    def reset(self, slots, seeds, options):
        return {"arm": np.array([each["arm"] for each in options], float), "grip": slots * 0}, {}

    def step(self, slots, actions):
        never = np.zeros(len(slots), bool)
        return actions, slots, never, never, {}


async def test_a_pool_passes_nested_columns_and_options(runtime):
    async with runtime.pool(Pairs, size=3, lanes=1) as pool:
        first = await pool.reset(options=[{"arm": [n, -n]} for n in range(3)])
        assert first.observations["arm"].tolist() == [[0, 0], [1, -1], [2, -2]]
        actions = {"arm": np.arange(6.0).reshape(3, 2), "grip": np.array([1, 0, 1])}
        np.testing.assert_equal((await pool.step(actions)).observations, actions)
