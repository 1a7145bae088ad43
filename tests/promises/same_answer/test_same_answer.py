import gymnasium
import numpy as np
import pytest

import lanewise
from tests.kit import agents, envs
from tests.kit.needs import needs
from tests.kit.oracle import answers, outcome, plain_loop

LAYOUTS = [
    {"lanes": 1, "slots": 1, "placement": "lane"},
    {"lanes": 1, "slots": 48, "placement": "driver"},
    {"lanes": 2, "slots": 3, "placement": "driver"},
    {"lanes": 2, "slots": 48, "placement": "lane"},
    {"lanes": 3, "slots": 1, "placement": "driver"},
    {"lanes": 3, "slots": 7, "placement": "lane"},
    {"in_process": True, "slots": 20},
]


@pytest.fixture(scope="module")
async def three_lanes():
    async with lanewise.Runtime(lanes=3) as runtime:
        yield runtime


@pytest.mark.parametrize("placement", ["driver", "lane"])
@pytest.mark.parametrize(
    ("env", "policy"),
    [
        ("CartPole-v1", lambda seen: int(seen[2] > 0)),
        ("FrozenLake-v1", lambda seen: 1 + seen % 2),
        ("Blackjack-v1", lambda seen: int(seen[0] < 17)),
        pytest.param(
            "minigrid:MiniGrid-Empty-Random-5x5-v0",
            lambda seen: 2 if seen["image"][3, 5, 0] != 2 and "goal" in seen["mission"] else 1,
            marks=needs("minigrid"),
        ),
        pytest.param("Hopper-v5", lambda seen: np.tanh(seen[2:5] * 9), marks=needs("mujoco")),
    ],
)
async def test_records_equal_a_plain_loop(runtime, env, policy, placement):
    result = await runtime.evaluate(env, policy, episodes=20, seed=7, placement=placement)
    expected = [plain_loop(gymnasium.make(env), policy, r.seed) for r in result.episodes]
    assert list(map(outcome, result.episodes)) == expected
    assert len(set(expected)) > 1


def on_mujoco(env, agent, width):
    marks = needs("mujoco", *["torch"] * (agent is agents.TorchNetwork))
    return pytest.param(env, agent(width), 25, marks=marks, id=f"{env}-{agent.__name__}-{width}")


@pytest.mark.parametrize(
    ("env", "agent", "max_steps"),
    [
        ("CartPole-v1", "random", None),
        (envs.Walk, agents.Recalls, None),
        ("Pendulum-v1", agents.NumpyNetwork(512), 10),
        *[
            on_mujoco(env, agent, width)
            for env in ("Hopper-v5", "HalfCheetah-v5")
            for agent in (agents.NumpyNetwork, agents.TorchNetwork)
            for width in (64, 512)
        ],
        pytest.param("BipedalWalker-v3", agents.NumpyNetwork(), 30, marks=needs("Box2D")),
    ],
)
async def test_records_do_not_depend_on_lanes_slots_or_placement(
    three_lanes, env, agent, max_steps
):
    first, *others = [
        await three_lanes.evaluate(env, agent, episodes=50, max_steps=max_steps, **layout)
        for layout in LAYOUTS
    ]
    assert len({record.digest for record in first.episodes}) == 50
    for other in others:
        assert answers(other) == answers(first)
    assert {record.lane for record in others[3].episodes} == {0, 1, 2}


@pytest.mark.parametrize("slots", [1, 3, 16])
async def test_short_episodes_do_not_crowd_out_long_ones(runtime, slots):
    arguments = {"lengths": (2, 200), "success_at": 2}
    result = await runtime.evaluate(
        envs.Counted, agents.stay, env_arg=arguments, seeds="0-9", slots=slots, placement="lane"
    )
    assert [record.steps for record in result.episodes] == [2, 200] * 5
    assert result.summary["tasks"]["Counted"]["success"]["rate"] == 0.5


async def test_each_start_state_is_played_once(runtime):
    result = await runtime.evaluate(
        envs.Counted, agents.stay, seeds=range(50), slots=16, metrics=["start"]
    )
    assert [record.metrics["start"] for record in result.episodes] == list(range(50))


async def test_two_agents_meet_the_same_starts_with_one_reset_each(runtime, tmp_path):
    for name, agent in {"slow": agents.stay, "quick": lambda seen: seen % 2}.items():
        log = tmp_path / name
        settings = {"env_arg": {"log": log, "lengths": (9,)}, "self_check": False}
        await runtime.evaluate(envs.Counted, agent, seeds="0-39", slots=4, **settings)
        resets = [line.split()[2] for line in log.read_text().splitlines() if "reset" in line]
        assert sorted(map(int, resets)) == list(range(40))


async def test_an_ended_episode_gains_nothing_from_its_neighbour(runtime):
    result = await runtime.evaluate(
        envs.Counted, agents.stay, env_arg={"lengths": (3, 50)}, seeds=[0, 1], lanes=1
    )
    assert [(r.total_reward, r.steps) for r in result.episodes] == [(3, 3), (50, 50)]


async def test_fresh_environments_give_equal_records_on_any_lane_count(runtime):
    reused, one, two = [
        await runtime.evaluate(envs.Remembers, "random", fresh_env=fresh, lanes=lanes, slots=4)
        for fresh, lanes in [(False, 1), (True, 1), (True, 2)]
    ]
    assert answers(one) == answers(two) != answers(reused)
