"""Drawn environments, agents and settings give the records and summary of a plain loop."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kit import reference
from tests.kit.drawn import HIDDEN, ByMemory, ByRow, Drawn, MixesRows, action_after, sampler
from tests.kit.scripted import only_task

BOX = spaces.Box(-9, 9, (3,), np.float32)
SPACES = [
    BOX,
    spaces.Box(0, 255, (70, 70), np.uint8),  # large enough for shared memory
    spaces.Discrete(7, start=-2),
    spaces.MultiBinary(3),
    spaces.Dict(arm=BOX, grip=spaces.MultiDiscrete([3, 4])),
    spaces.Tuple([spaces.Discrete(3), BOX]),
]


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
