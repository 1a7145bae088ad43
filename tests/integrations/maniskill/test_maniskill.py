"""`maniskill:ID`, against a loop over ManiSkill's own wrapper for evaluation."""

import os

import gymnasium
import numpy as np
import pytest

import lanewise
from tests.kit.needs import needs

pytestmark = [
    needs("mani_skill"),
    pytest.mark.skipif(
        "VK_ICD_FILENAMES" not in os.environ, reason="needs a Vulkan driver, in VK_ICD_FILENAMES"
    ),
    pytest.mark.filterwarnings("ignore"),
]

ARGUMENTS = {"obs_mode": "state", "control_mode": "pd_ee_delta_pos"}


def push_on(observation):
    """Get behind the cube and push it, to the goal and beyond."""
    hand, cube = observation[18:21], observation[28:31]
    is_behind = hand[0] < cube[0] and np.abs(hand - cube)[1:].max() < 0.02
    target = cube + np.array([0.06 if is_behind else -0.06, 0, 0])
    return np.append(np.clip(10 * (target - hand), -1, 1), -1).astype(np.float32)


def own_metrics(seeds):
    import mani_skill.envs  # noqa: F401
    from mani_skill.utils.wrappers.gymnasium import CPUGymWrapper

    env = gymnasium.make("PushCube-v1", reconfiguration_freq=1, **ARGUMENTS)
    env = CPUGymWrapper(env, ignore_terminations=True, record_metrics=True)
    for seed in seeds:
        (observation, _), total, truncated = env.reset(seed=seed), 0.0, False
        while not truncated:
            observation, reward, _, truncated, info = env.step(push_on(observation))
            total += float(reward)
        own = info["episode"]
        yield total, own["episode_len"], bool(own["success_once"]), bool(own["success_at_end"])
    env.close()


async def test_records_are_those_of_a_plain_loop(runtime):
    result = await runtime.evaluate(
        "maniskill:PushCube-v1", push_on, env_arg=ARGUMENTS, episodes=6, slots=2
    )
    expected = list(own_metrics(record.seed for record in result.episodes))
    assert [
        (r.total_reward, r.steps, r.metrics["success_once"], r.metrics["success_at_end"])
        for r in result.episodes
    ] == expected
    assert [record.success for record in result.episodes] == [each[2] for each in expected]
    assert any(once and not at_end for _, _, once, at_end in expected)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("PushCub-v1", {}, "Did you mean.*PushCube-v1"),
        ("PushCube-v1", {"num_envs": 64}, "leave --env-arg num_envs out"),
    ],
)
async def test_bad_input_is_refused(runtime, name, arguments, message):
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(f"maniskill:{name}", "random", env_arg=arguments)
