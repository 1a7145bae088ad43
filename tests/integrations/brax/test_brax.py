"""The folders that Brax's trainers saved, against what its policies did. See train.py."""

import shutil
from pathlib import Path

import pytest

import lanewise
from tests.kit.needs import needs
from tests.kit.trained import assert_plays_as_recorded

pytestmark = needs("torch", "tensorstore")

TRAINED = Path(__file__).with_name("trained")
STEP = TRAINED / "ppo/000000000512"


@pytest.mark.parametrize("name", ["ppo", "ppo-normal", "sac"])
async def test_it_plays_as_brax_does(runtime, name):
    await assert_plays_as_recorded(runtime, TRAINED / name)


async def test_another_task_names_both_shapes(runtime):
    with pytest.raises(lanewise.InputError, match=r"shape \(4,\).*shape \(3,\)"):
        await runtime.evaluate("Pendulum-v1", STEP, placement="driver")


@pytest.mark.parametrize("lost", ["_METADATA", "manifest.ocdbt", "d/*"])
async def test_a_folder_that_is_not_whole_is_refused(runtime, tmp_path, lost):
    copy = shutil.copytree(STEP, tmp_path / STEP.name)
    for file in copy.glob(lost):
        file.unlink()
    with pytest.raises(lanewise.InputError, match="not a whole Brax checkpoint"):
        await assert_plays_as_recorded(runtime, STEP.parent, copy)


async def test_a_training_folder_is_a_sweep(runtime, tmp_path):
    swept = await runtime.sweep(
        "tests.kit.trained:Puck", STEP.parent, episodes=4, placement="driver", out=tmp_path
    )
    assert sorted(swept.results) == ["000000000256", "000000000512"]
