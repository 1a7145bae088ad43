"""skrl's checkpoints. train.py made trained/."""

import shutil
from pathlib import Path

import pytest

from tests.kit.needs import needs
from tests.kit.trained import assert_plays_as_recorded, published, refusal

pytestmark = needs("torch")

TRAINED = Path(__file__).parent / "trained"
FILE = Path("checkpoints", "agent_60.pt")


@pytest.mark.parametrize("name", ["1-shared", "2-shared", "2-chain", "2-discrete"])
async def test_actions_and_score_are_the_players(runtime, name):
    await assert_plays_as_recorded(runtime, TRAINED / name)


async def test_a_file_alone_asks_for_its_settings(runtime, tmp_path):
    alone = shutil.copy(TRAINED / "1-shared" / FILE, tmp_path)
    given = {}
    for name, value in [
        ("activation", "elu"),
        ("output", "ACTIONS"),
        ("normaliser", "state_preprocessor"),
    ]:
        assert f"--agent-arg {name}=" in await refusal(runtime, alone, agent_arg=given)
        given[name] = value
    await assert_plays_as_recorded(runtime, TRAINED / "1-shared", alone, agent_arg=given)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("input: first", "input: OBSERVATIONS", "a part whose input is not first"),
        ("2 * tanh(ACTIONS)", "ACTIONS + first", "the output 'ACTIONS + first'"),
        ("- 8", "- conv2d: [8, 3]", "layers that are not given by their widths alone"),
    ],
)
async def test_a_model_that_is_no_chain_is_refused(runtime, tmp_path, old, new, said):
    folder = shutil.copytree(TRAINED / "2-chain", tmp_path / "training")
    file = folder / "params" / "agent.yaml"
    file.write_text(file.read_text().replace(old, new))
    assert said in await refusal(runtime, folder / FILE)


async def test_a_published_model_with_an_encoder_in_code_is_refused(runtime):
    path = published("rover_exomy_best_agent.pt")  # from abmoRobotics/RLRoverLab
    assert "the parts dense_encoder, mlp" in await refusal(runtime, path)
