"""rl_games' checkpoints. train.py made trained/."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.kit.needs import needs
from tests.kit.trained import PUCK, Puck, assert_plays_as_recorded, published, refusal

pytestmark = needs("torch")

TRAINED = Path(__file__).parent / "trained"


@pytest.mark.parametrize("name", ["mlp", "lstm", "gru-first", "multi"])
async def test_actions_and_score_are_the_players(runtime, name):
    await assert_plays_as_recorded(runtime, TRAINED / name)


async def test_a_folder_stands_for_its_one_checkpoint(runtime):
    await assert_plays_as_recorded(runtime, TRAINED / "mlp", TRAINED / "mlp")


async def test_a_sweep_goes_on_without_a_file_that_is_half_written(runtime, tmp_path):
    folder = shutil.copytree(TRAINED / "mlp", tmp_path / "training")
    (folder / "nn" / "last.pth").write_bytes((folder / "nn" / "puck.pth").read_bytes()[:9000])
    swept = await runtime.sweep(PUCK, folder, episodes=2, placement="driver", out=tmp_path / "out")
    assert swept.best == "puck"
    assert "check that it is whole" in swept.failed["last"]


async def test_a_file_alone_asks_for_its_settings(runtime, tmp_path):
    folder = TRAINED / "lstm"
    alone = shutil.copy(folder / "nn" / "puck.pth", tmp_path)
    flags = {"activation": "elu", "mu_activation": "tanh", "rescale": True, "rnn_before_mlp": False}
    message = await refusal(runtime, alone)
    assert all(f"--agent-arg {name}=" in message for name in [*flags, "config"])
    for given in (flags, {"config": str(folder / "params" / "agent.yaml")}):
        await assert_plays_as_recorded(runtime, folder, alone, agent_arg=given)


async def test_a_wrappers_bounds_stand_for_the_environments(runtime, tmp_path):
    """Isaac Lab's wrapper gives the player a Box of plus and minus `clip_actions`."""
    folder = shutil.copytree(TRAINED / "mlp", tmp_path / "training")
    file = folder / "params" / "agent.yaml"
    settings = yaml.safe_load(file.read_text())
    settings["params"]["env"] = {"clip_actions": 3.0}
    file.write_text(yaml.dump(settings))
    played, box = json.loads((folder / "played.json").read_text()), Puck().action_space
    for episode in played["episodes"]:
        episode["actions"] = np.array(episode["actions"])
        episode["actions"] = (
            6 * (episode["actions"] - box.low) / (box.high - box.low) - 3
        ).tolist()
    (folder / "played.json").write_text(json.dumps(played))
    apart = await runtime.evaluate(
        "tests.kit.trained:Recorded",
        folder,
        env_arg={"played": str(folder / "played.json")},
        seeds=[0, 1],
        placement="driver",
    )
    assert [each.total_reward for each in apart.episodes] == pytest.approx([0, 0], abs=1e-4)


async def test_scores_of_choices_are_not_taken_for_a_box(runtime):
    message = await refusal(runtime, TRAINED / "gru-first")
    assert "scores 3 choices" in message
    assert "shape (2,)" in message


async def test_a_published_cartpole_scores_as_in_training(runtime):
    path = published("rl_games_cartpole.pth")  # from Denys88/rl_games, saved at a mean of 402
    result = await runtime.evaluate(
        "CartPole-v1", path, episodes=8, agent_arg={"activation": "relu"}, placement="driver"
    )
    assert np.mean([each.total_reward for each in result.episodes]) > 400


async def test_a_published_file_from_a_gpu_opens(runtime):
    path = published("aerial_attitude_policy.pth")  # from ntnu-arl/aerial_gym_simulator
    given = {"activation": "elu", "mu_activation": "identity", "rescale": True}
    assert "shape (13,)" in await refusal(runtime, path, agent_arg=given)
