"""The files of Tianshou's trainings, against what its policies did. See train.py."""

import shutil
from pathlib import Path

import pytest

import lanewise
from lanewise_lanes.integrations.tianshou.agent import Checkpoint
from tests.kit.needs import needs
from tests.kit.trained import assert_plays_as_recorded

pytestmark = needs("torch")

TRAINED = Path(__file__).with_name("trained")
PLAIN = {"activation": "relu", "normaliser": False}
SCALED = {"activation": "relu", "action_scaling": True}
BUILT_WITH = {
    "ppo": {**SCALED, "activation": "tanh", "unbounded": True, "action_bound_method": "clip"},
    "ppo_discrete": {"activation": "relu"},
    "sac": {**PLAIN, **SCALED, "unbounded": True},
    "td3": {**PLAIN, **SCALED, "max_action": 2, "action_bound_method": "clip"},
    "dqn": PLAIN,
}


@pytest.mark.parametrize("name", BUILT_WITH)
async def test_it_plays_as_tianshou_does(runtime, name):
    await assert_plays_as_recorded(runtime, TRAINED / name, agent_arg=BUILT_WITH[name])


async def test_one_message_names_all_that_the_file_does_not_say(runtime):
    wanted = "activation=.*unbounded=true or max_action=.*action_bound_method=.*action_scaling="
    with pytest.raises(lanewise.InputError, match=wanted):
        await assert_plays_as_recorded(runtime, TRAINED / "ppo")


async def test_a_file_with_no_statistics_must_be_said_to_need_none(runtime):
    with pytest.raises(lanewise.InputError, match="--agent-arg normaliser=false"):
        await assert_plays_as_recorded(runtime, TRAINED / "dqn", agent_arg={"activation": "relu"})


async def test_another_task_names_both_shapes(runtime):
    with pytest.raises(lanewise.InputError, match=r"shape \(4,\).*shape \(3,\)"):
        await runtime.evaluate("Pendulum-v1", TRAINED / "sac/policy.pth", placement="driver")


async def test_statistics_in_a_pickle_are_not_passed_over(runtime, tmp_path):
    copy = shutil.copy(TRAINED / "dqn/policy.pth", tmp_path)
    (tmp_path / "env_obs_rms.pkl").touch()
    with pytest.raises(lanewise.InputError, match=r"env_obs_rms\.pkl.*--agent-arg normaliser="):
        await assert_plays_as_recorded(
            runtime, TRAINED / "dqn", copy, agent_arg={"activation": "relu"}
        )


@pytest.mark.parametrize("below", ["ppo", "ppo/0/260101-120000"])
def test_the_examples_folders_name_the_environment(below):
    assert Checkpoint.recipe(f"/log/Ant-v4/{below}/policy.pth", None).env == "Ant-v4"
