"""Drawn environments, agents and settings give the records and summary of a plain loop."""

# ruff: noqa: NPY002

import copy
import random
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kit import reference
from tests.kit.scripted import fail, only_task

BOX = spaces.Box(-9, 9, (3,), np.float32)
SPACES = [
    BOX,
    spaces.Box(0, 255, (70, 70), np.uint8),  # large enough for shared memory
    spaces.Discrete(7, start=-2),
    spaces.MultiBinary(3),
    spaces.Dict(arm=BOX, grip=spaces.MultiDiscrete([3, 4])),
    spaces.Tuple([spaces.Discrete(3), BOX]),
]


@dataclass
class Drawn(gymnasium.Env):
    observation_space: spaces.Space
    lengths: list
    cost: int
    faults: dict  # by seed: what goes wrong, and in which step
    success: str
    hides: frozenset  # some of `HIDDEN`
    action_space = spaces.Discrete(5)

    def __post_init__(self):
        self.resets, self.mass = 0, self.draw("build")

    def draw(self, where):
        return np.random.normal() + random.random() if where in self.hides else 0.0

    def reset(self, *, seed=None, options=None):
        self.resets += "remembers" in self.hides
        self.bonus = self.mass + self.resets + self.draw("reset")
        self.seed, self.steps, self.space = seed, 0, copy.deepcopy(self.observation_space)
        self.space.seed(seed)
        self.fault, self.at = self.faults.get(seed, (None, None))
        return fail() if self.fault == "reset" else (self.space.sample(), {})

    def step(self, action):
        self.steps += 1
        fault = self.fault if self.steps == self.at else None
        observation = self.space.sample()
        if fault == "shape" and isinstance(observation, np.ndarray):
            observation = observation[:1]
        reward = {"nan": np.nan}.get(fault, action - self.cost + self.bonus + self.draw("step"))
        is_over, wins = self.steps == self.lengths[self.seed % len(self.lengths)], action == 4
        is_told = {"always": True, "if true": wins, "at the end": is_over}.get(self.success)
        info = {"is_success": wins} if is_told else {}
        if is_over and "resets itself" in self.hides:
            info = {"final_info": info}
        return fail() if fault == "raise" else (observation, reward, is_over, False, info)


def action_after(space, seen):
    flat = np.concatenate([spaces.flatten(space, each)[:20] for each in seen]).astype(float)
    return sum(int(value * place) for place, value in enumerate(flat, 1)) % 5


def row_of(observations, row):
    if isinstance(observations, dict):
        return {key: row_of(part, row) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(row_of(part, row) for part in observations)
    return observations[row]


class ByMemory:
    """It keeps the very arrays that it is given."""

    def setup(self, observation_space, action_space):
        self.space, self.rows = observation_space, {}

    def histories(self, batch):
        return [memory.setdefault("seen", []) for memory in batch.memory]

    def act(self, batch):
        histories = self.histories(batch)
        for row, seen in enumerate(histories):
            seen.append(row_of(batch.observations, row))
        return [action_after(self.space, seen) for seen in histories]


class MixesRows(ByMemory):
    """Its action is right only beside rows that show the same."""

    def act(self, batch):
        shown = [row_of(batch.observations, row) for row in range(len(batch))]
        others = len({spaces.flatten(self.space, each).tobytes() for each in shown}) - 1
        return [(action + others + (others % 5 == 0 < others)) % 5 for action in super().act(batch)]


def sampler(observation):
    return (np.random.randint(5) + int(random.gauss(0, 9))) % 5


class ByRow:
    """It does not say that it keeps state by row."""

    setup, act = ByMemory.setup, ByMemory.act

    def histories(self, batch):
        for row in np.flatnonzero(batch.first | ~batch.live):
            self.rows[row] = []
        return [self.rows[row] for row in range(len(batch))]


HIDDEN = ["build", "reset", "step", "remembers", "resets itself"]
FAULTS = st.tuples(st.sampled_from(["raise", "shape", "nan", "reset"]), st.integers(1, 3))
ENVIRONMENTS = st.fixed_dictionaries(
    {
        "observation_space": st.sampled_from(SPACES),
        "lengths": st.lists(st.sampled_from([4, 6, 2, 1]), min_size=1, max_size=4),
        "cost": st.sampled_from([0, 5]),
        "faults": st.dictionaries(st.integers(0, 11), FAULTS, min_size=2, max_size=6),
        "success": st.sampled_from(["never", "always", "if true", "at the end"]),
        "hides": st.frozensets(st.sampled_from(HIDDEN), max_size=3),
    }
)
RULES = st.fixed_dictionaries(
    {}, optional={"max_steps": st.integers(1, 6), "success_reward": st.integers(-9, 9)}
)


@settings(max_examples=40)
@given(
    arguments=ENVIRONMENTS,
    rules=RULES,
    agent=st.sampled_from([ByMemory, ByRow, MixesRows, sampler]),
    episodes=st.sampled_from([12, 5, 1]),
    batch_size=st.sampled_from([1, 3, 16]),
    on_error=st.sampled_from(["record", "score"]),
)
async def test_any_small_task_scores_as_in_a_plain_loop(
    runtime, arguments, rules, agent, episodes, batch_size, on_error
):
    def policy(seen):
        return (
            sampler(seen)
            if agent is sampler
            else action_after(arguments["observation_space"], seen)
        )

    if agent is sampler:  # a function gets any observation as it is
        faults = {seed: own for seed, own in arguments["faults"].items() if own[0] != "shape"}
        arguments = {**arguments, "faults": faults}
    wanted = []
    for seed in range(episodes):
        reference.seed_everything(seed)
        wanted.append(reference.play(Drawn(**arguments), policy, seed, **rules))
    plan = {"seeds": f"0-{episodes - 1}", "batch_size": batch_size, "on_error": on_error, **rules}
    for lanes, slots, placement in [
        (1, 1, "lane"),
        (2, 7, "lane"),
        (1, 5, "driver"),
        (2, 2, "driver"),
    ]:
        result = await runtime.evaluate(
            Drawn, agent, env_arg=arguments, lanes=lanes, slots=slots, placement=placement, **plan
        )
        for record, fields in zip(result.episodes, wanted, strict=True):
            got = {**vars(record), "so_far": record.fault and record.fault.reward_so_far}
            assert {name: got[name] for name in fields} == fields
        task, summary = only_task(result), reference.summarise(wanted, on_error)
        got = {**task, **task["total_reward"], **(task["success"] or {"rate": None})}
        assert {name: got[name] for name in summary} == pytest.approx(summary)
        assert task["repeats"] == "episode"
