import numpy as np
import pytest

import lanewise
from tests.kit.needs import needs
from tests.kit.oracle import answers, outcome

pytestmark = [needs("envpool"), pytest.mark.filterwarnings("ignore:.*precision lowered")]


def alone(name, policy, seed):
    import envpool

    pool = envpool.make_gymnasium(name, num_envs=1, seed=[seed])
    seen, total, steps, flags = pool.reset()[0], 0.0, 0, [False, False]
    while not any(flags):
        seen, reward, *flags, _ = pool.step(np.array([policy(seen[0])], pool.action_space.dtype))
        total, steps = total + float(reward[0]), steps + 1
    return total, steps, *(bool(flag[0]) for flag in flags)


@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("CartPole-v1", lambda seen: int(seen[2] > 0)),
        ("Hopper-v5", lambda seen: np.tanh(seen[2:5] * 9)),
    ],
)
async def test_each_episode_is_that_of_a_pool_built_with_its_seed(runtime, name, policy):
    first, second = [
        await runtime.evaluate(f"envpool:{name}", policy, episodes=24, **layout)
        for layout in ({"placement": "lane"}, {"lanes": 1, "slots": 5})
    ]
    assert list(map(outcome, first.episodes)) == [
        alone(name, policy, r.seed) for r in first.episodes
    ]
    assert answers(first) == answers(second)


async def test_a_pool_plays_an_evaluations_episodes(runtime):
    result = await runtime.evaluate("envpool:CartPole-v1", "first-legal", episodes=12)
    async with runtime.pool("envpool:CartPole-v1", size=4) as pool:
        await pool.reset()
        records = [r for _ in range(40) for r in (await pool.step([0] * 4)).records]
    digests = {record.episode: record.digest for record in records}
    assert [digests[k] for k in range(12)] == [record.digest for record in result.episodes]


async def test_an_unknown_id_is_bad_input(runtime):
    with pytest.raises(lanewise.InputError, match="Did you mean Pong-v5"):
        await runtime.evaluate("envpool:ALE/Pong-v5", "random")
