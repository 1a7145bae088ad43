"""Each metric equals what a plain loop over the episode works out."""

import numpy as np
import pytest
from gymnasium import spaces

import lanewise
from tests.kit import envs


def cost(seed, step):
    return np.float32(np.sin(seed + 2.0 * step))


def reward(seed, step):
    return -1.0 - (seed * step) % 5


def length(seed):
    return 3 + seed % 4


class Costly(envs.Counted):
    """Its reset reports a cost that is no step's. Seed 0 succeeds at once, and odd seeds never."""

    def reset(self, *, seed=None, options=None):
        self.seed, self.steps = seed, 0
        return 0, {"cost": 100.0, "success": seed == 0}

    def step(self, action):
        self.steps += 1
        seed, step = self.seed, self.steps
        info = {
            "cost": cost(seed, step),
            "boxed": np.array([cost(seed, step)]),
            "hit": step == 2,
            "arm": {"joint": {"heat": seed + step}, "tip.x": step},
            "success": seed % 2 == 0 and step >= 2,
        }
        return 0, reward(seed, step), step == length(seed), False, info


class CostlyArrays(lanewise.ArraySlice):
    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, slots):
        self.seeds, self.steps = np.zeros(slots, int), np.zeros(slots, int)

    def reset(self, slots, seeds, options):
        self.seeds[slots], self.steps[slots] = seeds, 0
        return 0 * seeds, {"cost": np.full(len(slots), 100.0), "success": seeds == 0}

    def step(self, slots, actions):
        self.steps[slots] += 1
        seed, step = self.seeds[slots], self.steps[slots]
        infos = {
            "cost": cost(seed, step),
            "boxed": cost(seed, step)[:, None],
            "hit": step == 2,
            "arm": {"joint": {"heat": seed + step}, "tip.x": step},
            "success": (seed % 2 == 0) & (step >= 2),
        }
        return 0 * seed, reward(seed, step), step == length(seed), np.zeros(len(seed), bool), infos


def by_a_plain_loop(seed):
    steps = range(1, length(seed) + 1)
    costs = [float(cost(seed, step)) for step in steps]
    return {
        "cost": costs[-1],
        "cost:sum": sum(costs),
        "cost:mean": sum(costs) / len(costs),
        "cost:max": max(costs),
        "cost:min": min(costs),
        "boxed:sum": sum(costs),
        "hit:sum": 1,
        "arm.joint.heat": seed + steps[-1],
        "arm.joint.heat:min": seed + 1,
        "arm.tip.x:sum": sum(steps),
        "max_reward": max(reward(seed, step) for step in steps),
        "steps": len(steps),
        **({} if seed % 2 else {"steps_to_success": 2 if seed else 0}),
    }


@pytest.mark.parametrize("env", [Costly, CostlyArrays])
@pytest.mark.parametrize(("lanes", "slots"), [(1, 1), (2, 5)])
async def test_metrics_equal_a_plain_loop(runtime, env, lanes, slots):
    keys = [*by_a_plain_loop(0), "absent:sum", "arm.absent", "cost.absent:max"]
    settings = {"seeds": "0-19", "lanes": lanes, "slots": slots, "metrics": keys}
    for record in (await runtime.evaluate(env, "random", **settings)).episodes:
        assert record.metrics == pytest.approx(by_a_plain_loop(record.seed), rel=1e-12)


class Ragged(Costly):
    """Each seed gives its `info` in another way."""

    def step(self, action):
        *result, _ = super().step(action)
        infos = [
            {"a.b": 1},
            {"a": {"b": 2}},
            {"a": {"b": 4}} if self.steps == 1 else {"a": None},
            {"a": {"b": np.str_("3") if self.steps == 1 else 1}},
            {"a": {"b": np.inf}},
            {"a.b:mean": "its own", "a.b": 1},
            {},
        ]
        return *result, infos[self.seed]


@pytest.mark.parametrize("slots", [1, 7])
async def test_a_metric_does_not_depend_on_what_other_slots_report(runtime, slots):
    settings = {"seeds": "0-6", "lanes": 1, "slots": slots, "metrics": "a.b:mean"}
    records = (await runtime.evaluate(Ragged, "random", **settings)).episodes
    found = [record.metrics.get("a.b:mean", "absent") for record in records]
    assert found == [1, 2, 4, None, None, "its own", "absent"]
