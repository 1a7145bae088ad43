"""`--max-steps` holds, also where the environment came with a lower limit."""

import gymnasium
import pytest

import lanewise
from tests.kit.earlier import as_of_first_release
from tests.kit.needs import needs

CAR = "MountainCar-v0"  # its limit is 200, and an agent that always pushes left never ends it


def steps_of(result):
    assert not result.summary["warnings"]
    return [record.steps for record in result.episodes]


@pytest.mark.parametrize("env", [CAR, lambda: gymnasium.make(CAR)], ids=["id", "factory"])
@pytest.mark.parametrize("wrapper", [(), "time-feature"])
async def test_it_plays_what_gymnasium_plays_with_that_limit(runtime, env, wrapper):
    settings = {"episodes": 2, "wrapper": wrapper}
    lifted = await runtime.evaluate(env, "first-legal", max_steps=500, **settings)
    own = await runtime.evaluate(CAR, "first-legal", env_arg={"max_episode_steps": 500}, **settings)
    assert steps_of(lifted) == [500, 500]
    assert [(r.total_reward, r.truncated, r.digest) for r in lifted.episodes] == [
        (r.total_reward, r.truncated, r.digest) for r in own.episodes
    ]


async def test_it_counts_the_steps_of_a_wrapper_that_skips_frames(runtime):
    settings = {"episodes": 1, "max_steps": 300, "wrapper": "MaxAndSkipObservation(skip=2)"}
    result = await runtime.evaluate(CAR, "first-legal", **settings)
    assert (steps_of(result), result.episodes[0].total_reward) == ([300], -600)


async def test_each_condition_gets_its_own_limit(runtime):
    vary = {"max_steps": [300, 100, 400]}
    result = await runtime.evaluate(CAR, "first-legal", episodes=1, vary=vary)
    assert sorted(steps_of(result)) == [100, 300, 400]


async def test_a_lower_limit_that_the_user_set_stays(runtime):
    settings = {"episodes": 1, "max_steps": 500, "env_arg": {"max_episode_steps": 300}}
    result = await runtime.evaluate(CAR, "first-legal", **settings)
    assert result.episodes[0].steps == 300
    assert "episodes end at 300 steps" in result.summary["warnings"][0]


def test_the_users_own_instance_is_left_as_it_was():
    env = gymnasium.make(CAR)
    lanewise.run(env, "first-legal", episodes=1, max_steps=500, in_process=True)
    assert env._max_episode_steps == 200


@pytest.mark.parametrize(
    "env",
    [
        pytest.param(f"envpool:{CAR}", marks=needs("envpool")),
        pytest.param(f"gymnax:{CAR}", marks=needs("gymnax")),
    ],
)
async def test_it_lifts_the_limit_of_a_batched_simulator(runtime, env):
    result = await runtime.evaluate(env, "first-legal", episodes=1, max_steps=250)
    assert steps_of(result) == [250]


def test_a_run_in_which_the_lower_limit_held_is_not_continued(cli):
    command = f"run --env {CAR} --agent first-legal --max-steps 500 --in-process --out run"
    cli(f"{command} --episodes 1")
    cli(f"{command} --episodes 2")
    as_of_first_release(cli.folder / "run", simulator={})
    for resume in ("", "--resume"):
        assert "limit_lifted_from" in cli(f"{command} --episodes 3 {resume}", 2).stderr
    assert len(lanewise.load(cli.folder / "run").episodes) == 2
