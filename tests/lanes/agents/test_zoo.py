import hashlib

import pytest

import lanewise
from tests.kit.needs import ZOO, needs, needs_zoo
from tests.kit.oracle import answers

pytestmark = [needs_zoo, needs("stable_baselines3")]


def checkpoint(name):
    (path,) = (ZOO / name).glob("*.zip")
    return path


@pytest.mark.parametrize(
    ("name", "env", "episodes", "low", "high"),
    [
        ("ppo/CartPole-v1_1", "CartPole-v1", 200, 500, 500),
        ("ppo/MountainCar-v0_1", "MountainCar-v0", 200, -116, -105),
        ("dqn/MountainCar-v0_1", "MountainCar-v0", 200, -106, -97),
        ("a2c/Pendulum-v1_1", "Pendulum-v1", 200, -190, -135),
        ("sac/MountainCarContinuous-v0_1", "MountainCarContinuous-v0", 200, 94, 95.5),
        pytest.param("ppo/Hopper-v3_1", "Hopper-v4", 16, 2350, 2500, marks=needs("mujoco")),
    ],
)
async def test_a_checkpoint_scores_as_published(runtime, name, env, episodes, low, high):
    result = await runtime.evaluate(env, checkpoint(name), episodes=episodes)
    assert low <= result.summary["tasks"][env]["total_reward"]["mean"] <= high


async def test_statistics_are_announced_frozen_and_optional(runtime, caplog):
    path = checkpoint("ppo/MountainCar-v0_1")
    (statistics,) = path.parent.glob("*/vecnormalize.pkl")
    before = hashlib.sha256(statistics.read_bytes()).digest()
    few, many = [await runtime.evaluate("MountainCar-v0", path, episodes=n) for n in (4, 40)]
    assert f"using {statistics} as the checkpoint's vecnormalize" in caplog.text
    assert answers(few) == answers(many)[:4]
    assert all(record.total_reward == -record.steps > -200 for record in few.episodes)
    assert hashlib.sha256(statistics.read_bytes()).digest() == before
    raw = await runtime.evaluate(
        "MountainCar-v0", path, episodes=4, agent_arg={"vecnormalize": False}
    )
    assert {record.total_reward for record in raw.episodes} == {-200}


async def test_a_checkpoint_for_other_spaces_is_bad_input(runtime):
    with pytest.raises(lanewise.InputError, match=r"trained for observations of Box\(4,\)"):
        await runtime.evaluate("Acrobot-v1", checkpoint("ppo/CartPole-v1_1"))


async def test_a_served_checkpoint_gives_its_own_records(runtime, cli):
    path = checkpoint("a2c/Pendulum-v1_1")
    _, address = cli.serve(f"{path} --bind tcp://127.0.0.1:0")
    served, own = [await runtime.evaluate("Pendulum-v1", a, episodes=20) for a in (address, path)]
    assert answers(served) == answers(own)
