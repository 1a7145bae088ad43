import asyncio

import numpy as np
import pytest

from tests.kit import agents, envs
from tests.kit.oracle import answers

placements = pytest.mark.parametrize("placement", ["driver", "lane"])


class Vandal(agents.Steer):
    def act(self, batch):
        actions = super().act(batch)
        batch.observations[:] = np.nan
        for column in (batch.episodes, batch.seeds, batch.steps, batch.rewards, batch.live):
            column[:] = 0
        return actions


class AsyncSteer(agents.Steer):
    async def setup(self, observation_space, action_space):
        self.choose = super().act

    async def act(self, batch):
        await asyncio.sleep(0)
        return self.choose(batch)


async def async_steer(observation):
    await asyncio.sleep(0)
    return agents.steer(observation)


@placements
async def test_every_field_is_as_documented(runtime, placement):
    result = await runtime.evaluate(envs.Walk, agents.Inspects, episodes=23, placement=placement)
    assert [record.fault for record in result.episodes] == [None] * 23
    assert result.summary["batches"]["size"] == 5


@placements
@pytest.mark.parametrize("agent", [agents.Steer, agents.Steer(), AsyncSteer, async_steer, Vandal])
async def test_every_form_of_agent_plays_alike(runtime, agent, placement):
    result = await runtime.evaluate(envs.Walk, agent, episodes=21, placement=placement)
    assert answers(result) == answers(await runtime.evaluate(envs.Walk, agents.steer, episodes=21))


async def test_a_function_sees_live_episodes_only(runtime):
    seen = []
    result = await runtime.evaluate(envs.Walk, lambda o: seen.append(o) or 1, episodes=3)
    assert len(seen) == result.summary["steps"]


async def test_a_class_is_built_once_with_its_arguments(runtime):
    built = []

    class Constant:
        def __init__(self, action):
            built.append(action)

        def act(self, batch):
            return [built[0]] * len(batch)

    result = await runtime.evaluate(envs.Counted, Constant, agent_arg={"action": 1})
    assert built == [1]
    assert {record.steps for record in result.episodes} == {1}


@placements
@pytest.mark.parametrize(
    ("agent", "execute"), [(agents.Queues, None), (agents.Plans, None), (agents.Plans, 2)]
)
async def test_queued_actions_stay_with_their_episode(runtime, agent, execute, placement):
    result = await runtime.evaluate(
        envs.Sampled,
        agent,
        env_arg={"action_space": envs.Glide.action_space},
        seeds="0-19",
        slots=4,
        metrics=["action"],
        execute=execute,
        placement=placement,
    )
    third = 0.0 if execute else 0.2
    assert [r.metrics["action"] for r in result.episodes] == [[s / 100, third] for s in range(20)]


async def test_a_chunk_takes_one_call(runtime):
    arguments = {"shortest": 8, "longest": 8}
    result = await runtime.evaluate(envs.Walk, agents.Chunks, env_arg=arguments, episodes=1)
    assert result.summary["batches"]["calls"] == 2
