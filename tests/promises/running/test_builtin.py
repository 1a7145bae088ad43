from collections import Counter
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from lanewise_lanes.agents.builtin import FirstLegal, Random
from tests.kit import envs


@pytest.mark.parametrize("agent", ["random", "first-legal"])
@pytest.mark.parametrize("via", ["info", "key", "method"])
async def test_masks_reach_an_agent_in_another_process(runtime, agent, via):
    wrappers = [gymnasium.wrappers.OrderEnforcing, gymnasium.Wrapper]
    result = await runtime.evaluate(
        envs.Masked, agent, env_arg={"via": via}, wrapper=wrappers, episodes=9, placement="driver"
    )
    assert {record.total_reward for record in result.episodes} == {10}


@pytest.mark.parametrize("agent", ["random", "first-legal"])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-7),
        spaces.Box(
            np.array([-np.inf, 2, -np.inf, 1]), np.array([np.inf, np.inf, -2, 3]), dtype=float
        ),
        spaces.Box(3, 9, (2, 2), np.uint8),
        spaces.Tuple([spaces.MultiDiscrete([2, 5], start=[1, 1]), spaces.MultiBinary(3)]),
        spaces.Dict(say=spaces.Text(5), many=spaces.Sequence(spaces.Discrete(2))),
    ],
)
async def test_actions_lie_in_their_space(runtime, agent, space):
    result = await runtime.evaluate(
        envs.Sampled, agent, env_arg={"action_space": space}, metrics=["legal"], episodes=20
    )
    assert [record.metrics for record in result.episodes] == [{"legal": True}] * 20


async def test_random_is_uniform_and_draws_from_the_episodes_generator(runtime):
    result = await runtime.evaluate(
        envs.Sampled, "random", env_arg={"action_space": spaces.Discrete(4)}, metrics=["action"]
    )
    actions = [record.metrics["action"] for record in result.episodes]
    generators = [np.random.default_rng([record.seed, 1]) for record in result.episodes]
    assert actions == [[rng.integers(4) for _ in range(3)][-1] for rng in generators]
    assert stats.chisquare(list(Counter(actions).values())).pvalue > 0.01


@pytest.mark.parametrize("kind", [FirstLegal, Random])
def test_a_whole_batch_of_masks_gives_the_actions_of_one_row_at_a_time(kind):
    agent, masks = kind(), np.random.default_rng(0).random((9, 6)) < 0.4
    masks[:, 5] = True
    agent.setup(None, spaces.Discrete(6, start=-2))
    rngs = [np.random.default_rng(row) for row in range(9)]
    actions = agent.act(SimpleNamespace(masks=masks, rngs=rngs, live=np.ones(9, bool)))
    assert list(actions) == [
        agent.choose(agent.space, mask, np.random.default_rng(row))
        for row, mask in enumerate(masks)
    ]
