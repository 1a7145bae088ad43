"""The files that CleanRL's scripts saved, against what its evaluation did. See train.py."""

from pathlib import Path

import numpy as np
import pytest

import lanewise
from lanewise_lanes.integrations.cleanrl.agent import Checkpoint
from tests.kit.needs import ROOT, needs
from tests.kit.trained import assert_plays_as_recorded

pytestmark = needs("torch")

TRAINED, LARGE = Path(__file__).with_name("trained"), ROOT.parent / "shared/trained/cleanrl"
PPO, DQN = TRAINED / "ppo/ppo_continuous_action.cleanrl_model", TRAINED / "dqn/dqn.cleanrl_model"
PUCK = "tests.kit.trained:Puck"


@pytest.mark.parametrize(
    "folder",
    [TRAINED / "ppo", TRAINED / "dqn", TRAINED / "c51", LARGE / "ddpg", LARGE / "td3"],
    ids=lambda folder: folder.name,
)
async def test_it_plays_as_cleanrl_does(runtime, folder):
    if folder.parent == LARGE and not folder.is_dir():
        pytest.skip("train.py has not written this large file to ../shared")
    given = {"activation": "relu"}
    if folder.name == "ppo":
        given = {"activation": "tanh", "normaliser": str(folder / "normaliser.npz")}
    await assert_plays_as_recorded(runtime, folder, agent_arg=given)


def test_the_log_names_the_environment():
    assert Checkpoint.recipe(str(DQN), None).env == "Puck-discrete-v0"


async def test_the_activation_is_never_guessed(runtime):
    with pytest.raises(lanewise.InputError, match="--agent-arg activation=relu, as in"):
        await assert_plays_as_recorded(runtime, DQN.parent)


async def test_what_cannot_give_the_score_is_refused(runtime, tmp_path):
    np.savez(other := tmp_path / "other.npz", mean=np.zeros(3), var=np.ones(3))
    (of_jax := tmp_path / "dqn_jax.cleanrl_model").write_bytes(b"\x81\xa6params\x80")
    for env, path, arguments, message in [
        (PUCK, PPO, {}, "np.savez.*--agent-arg normaliser=normaliser.npz"),
        (PUCK, PPO, {"normaliser": str(other)}, r"shape \(3,\).*takes \(4,\)"),
        (PUCK, PPO, {"normaliser": str(DQN)}, "no .npz file"),
        (PUCK, PPO, {"normaliser": True}, "no .npz file"),
        (PUCK, of_jax, {}, "JAX scripts"),
        ("Acrobot-v1", DQN, {}, r"shape \(4,\).*shape \(6,\)"),
        ("CartPole-v1", DQN, {}, "3 choices.*2 choices"),
    ]:
        arguments["activation"] = "relu"
        with pytest.raises(lanewise.InputError, match=message):
            await runtime.evaluate(env, path, agent_arg=arguments, placement="driver", episodes=1)
