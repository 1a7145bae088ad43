"""Slots that share a model play as environments with one each."""

import gymnasium
import numpy as np
import pytest

from lanewise_lanes.integrations.mujoco.twins import twins_of
from lanewise_lanes.simulators.old_gym import layers
from tests.kit.needs import needs

pytestmark = needs("mujoco")

NAMES = [
    name
    for name, spec in gymnasium.registry.items()
    if str(spec.entry_point).startswith("gymnasium.envs.mujoco.") and spec.version == 5
]


def played(envs):
    """Each environment's observations and rewards, as they take turns."""
    results = [[env.reset(seed=seed)[0].tobytes()] for seed, env in enumerate(envs)]
    for step in range(12):
        for seed, env in enumerate(envs):
            action = np.random.default_rng([seed, step]).uniform(-0.3, 0.3, env.action_space.shape)
            seen, reward, _, truncated, _ = env.step(action)
            results[seed].append((seen.tobytes(), reward, truncated))
    return results


@pytest.mark.parametrize("name", NAMES)
def test_twins_play_as_environments_with_their_own_models(name):
    first, *own = (gymnasium.make(name, max_episode_steps=10) for _ in range(4))
    twin = twins_of(list(layers(first)))
    played([first])  # which must leave no mark on later twins
    twins = [twin(), first, twin()]
    assert len({id(each.unwrapped.model) for each in twins}) == 1
    assert played(twins) == played(own)
    assert twins[0].unwrapped.mujoco_renderer.data is twins[0].unwrapped.data


async def test_a_run_on_twins_has_a_plain_loops_rewards(runtime):
    def rest(observation):
        return np.zeros(8)

    result = await runtime.evaluate("Ant-v5", rest, episodes=9, slots=4, max_steps=20)
    for record in result.episodes:
        (env := gymnasium.make("Ant-v5")).reset(seed=record.seed)
        assert record.total_reward == sum(env.step(rest(None))[1] for _ in range(20))
