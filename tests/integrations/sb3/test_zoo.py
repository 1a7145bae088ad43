import hashlib
import os

import gymnasium
import pytest

import lanewise
from lanewise_lanes.integrations.sb3.old_mujoco import old_capsules
from tests.kit.needs import ZOO, needs, needs_python, needs_zoo
from tests.kit.oracle import answers

pytestmark = [needs_zoo, needs("stable_baselines3")]


def checkpoint(name):
    (path,) = (ZOO / name).glob("*.zip")
    return path


async def score_alone(runtime, name, may_fall=False, **settings):
    """The task's name and mean reward. No guard may fire on a checkpoint that is run rightly."""
    result = await runtime.evaluate(agent=checkpoint(name), **settings)
    warnings = result.summary["warnings"]
    if may_fall:  # whether it does in these few episodes depends on the processor's last bits
        warnings = [each for each in warnings if "dominate the spread" not in each]
    assert warnings == []
    ((task, summary),) = result.summary["tasks"].items()
    return task, summary["total_reward"]


@pytest.mark.parametrize(
    ("name", "env", "episodes", "low", "high"),
    [
        ("ppo/CartPole-v1_1", "CartPole-v1", 200, 500, 500),
        ("ppo/MountainCar-v0_1", "MountainCar-v0", 200, -116, -105),
        ("dqn/MountainCar-v0_1", "MountainCar-v0", 200, -106, -97),
        ("a2c/Pendulum-v1_1", "Pendulum-v1", 200, -190, -135),
        ("sac/MountainCarContinuous-v0_1", "MountainCarContinuous-v0", 200, 94, 95.5),
        ("ars/CartPole-v1_1", "CartPole-v1", 16, 500, 500),
        pytest.param("ppo/Hopper-v3_1", "Hopper-v4", 16, 2350, 2500, marks=needs("mujoco")),
    ],
)
async def test_a_checkpoint_alone_scores_as_published(runtime, name, env, episodes, low, high):
    task, reward = await score_alone(runtime, name, episodes=episodes)
    assert task == env
    assert low <= reward["mean"] <= high


@needs("mujoco")
@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [
        ("ars/Hopper-v3_1", 3343.9, 5.7),
        ("ppo/Walker2d-v3_1", 3478.8, 821.7),
        ("trpo/Ant-v3_1", 4982.3, 663.8),
    ],
)
async def test_a_checkpoint_from_mujoco_py_scores_as_published(runtime, name, mean, std):
    _, reward = await score_alone(runtime, name, may_fall=True, episodes=16)
    published = pytest.approx(mean, abs=max(3 * std / 4, 0.05 * mean))
    assert reward["mean"] == published
    assert reward["median"] == published


@needs_python("LANEWISE_METAWORLD", "gymnasium_robotics")
async def test_a_goal_environment_scores_as_published(runtime):
    python = os.environ["LANEWISE_METAWORLD"]  # it has gymnasium-robotics, and MuJoCo 3.3
    task, reward = await score_alone(
        runtime, "tqc/FetchReach-v1_1", episodes=32, lane_python=python, slots=4, batch_size=4
    )
    assert task == "FetchReach-v4"
    assert reward["mean"] == pytest.approx(-1.659, abs=3 * 0.873 / 32**0.5)


@needs("mujoco")
@pytest.mark.parametrize(
    ("env", "masses"),
    [  # as users of mujoco-py have published them
        ("Hopper-v4", [0, 3.53429174, 3.92699082, 2.71433605, 5.0893801]),
        ("Reacher-v4", [0, 0.03455752, 0.03455752, 0.00418879, 0.00305363]),
    ],
)
def test_old_capsules_weigh_what_they_did_under_mujoco_py(env, masses):
    model = old_capsules(gymnasium.make(env)).unwrapped.model
    assert model.body_mass == pytest.approx(masses, abs=1e-8)


@needs("mujoco")
async def test_both_guards_fire_on_contact_forces_that_training_never_saw(runtime):
    settings = {"env_arg": {"use_contact_forces": True}, "episodes": 8, "batch_size": 8}
    path = checkpoint("trpo/Ant-v3_1")
    result = await runtime.evaluate("Ant-v4", path, recipe=False, **settings)
    warnings = " ".join(result.summary["warnings"])
    assert "far below the 3,89" in warnings
    assert "clip bound" in warnings


@pytest.mark.parametrize("episodes", [1, 16])
async def test_a_score_far_below_trainings_is_warned_of(runtime, episodes, caplog):
    settings = {"episodes": episodes, "agent_arg": {"vecnormalize": False}}
    result = await runtime.evaluate(agent=checkpoint("a2c/Pendulum-v1_1"), **settings)
    assert "far below the -163.70 of" in result.summary["warnings"][0]
    assert caplog.text.count("far below") == 1


async def test_episodes_that_the_user_cuts_short_are_not_held_to_trainings_score(runtime):
    await score_alone(runtime, "ppo/CartPole-v1_1", episodes=8, max_steps=20)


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
