"""rsl_rl's checkpoints, and what all loaders of saved weights share. train.py made trained/."""

import shutil
import zipfile
from pathlib import Path

import pytest

from tests.kit.needs import needs
from tests.kit.trained import PUCK, assert_plays_as_recorded, published, refusal

pytestmark = needs("torch")

TRAINED = Path(__file__).parent / "trained"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(TRAINED / "5-mlp", tmp_path / "training")


def resave(path, change, to=None, **options):
    import torch

    saved = torch.load(path)
    change(saved)
    torch.save(saved, to or path, **options)


@pytest.mark.parametrize(
    "name", ["2-mlp", "2-lstm", "3-gru", "5-mlp", "6-lstm", "6-beta", "6-squashed"]
)
async def test_actions_and_score_are_the_players(runtime, name):
    await assert_plays_as_recorded(runtime, TRAINED / name)


async def test_recurrent_state_is_the_episodes_own_in_lanes(runtime):
    await assert_plays_as_recorded(runtime, TRAINED / "6-lstm", placement="lane", batch_size=1)


async def test_what_no_file_says_is_asked_for(runtime, tmp_path):
    alone = shutil.copy(TRAINED / "6-lstm" / "model_4.pt", tmp_path)
    given = {}
    for name, value in [
        ("activation", "swish"),
        ("distribution", "heteroscedastic"),
        ("observation", ["speed", "place"]),
    ]:
        message = await refusal(runtime, alone, agent_arg=given, env_arg={"groups": True})
        assert f"--agent-arg {name}=" in message
        given[name] = value
    await assert_plays_as_recorded(runtime, TRAINED / "6-lstm", alone, agent_arg=given)


@pytest.mark.parametrize(
    ("env", "env_arg", "shapes"),
    [
        ("Pendulum-v1", {}, ["(4,)", "(3,)"]),
        ("CartPole-v1", {}, ["(2,)", "2 choices"]),
        (PUCK, {"groups": True}, ["policy", "place of shape (2,)"]),
    ],
)
async def test_another_task_is_refused_with_both_shapes(runtime, folder, env, env_arg, shapes):
    message = await refusal(runtime, folder / "model_4.pt", env, env_arg=env_arg)
    assert all(each in message for each in shapes), message


async def test_a_file_from_a_gpu_loads(runtime, folder):
    on_gpu = folder / "model_5.pt"
    with zipfile.ZipFile(folder / "model_4.pt") as old, zipfile.ZipFile(on_gpu, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0"))
    assert b"cuda:0" in on_gpu.read_bytes()
    await assert_plays_as_recorded(runtime, folder, on_gpu)


@pytest.mark.parametrize("is_zip", [True, False])
async def test_no_code_in_the_files_is_run(runtime, folder, is_zip):
    class Call:
        def __reduce__(self):
            return shutil.copy, (__file__, str(folder / "ran"))

    path = folder / "model_4.pt"
    resave(path, lambda saved: saved.update(infos=Call()), _use_new_zipfile_serialization=is_zip)
    with (folder / "params" / "agent.yaml").open("a") as file:
        file.write(f"more: !!python/object/apply:os.mkdir ['{folder / 'ran'}']\n")
    await assert_plays_as_recorded(runtime, folder)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("- 8", "- 9", "hidden layers of [9, 6], and model_4.pt has [8, 6]"),
        ("MLPModel", "mine.Encoder", "mine.Encoder as its actor.class_name"),
        ("activation: elu", "activation: eluu", "Did you mean elu"),
        ("clip_actions: 0.2", "clip_actions: high", "give a number above 0"),
        ("actor:", "actor: [", "cannot be read as a training's settings"),
    ],
)
async def test_settings_that_cannot_be_followed_are_refused(runtime, folder, old, new, said):
    file = folder / "params" / "agent.yaml"
    file.write_text(file.read_text().replace(old, new))
    assert said in await refusal(runtime, folder / "model_4.pt")


async def test_a_part_that_a_fork_added_is_refused(runtime, folder):
    path = folder / "model_4.pt"
    resave(path, lambda saved: saved["actor_state_dict"].update({"encoder.0.bias": 0}))
    assert "the weights encoder.0.bias" in await refusal(runtime, path)


async def test_a_training_folder_is_a_sweep_without_its_export(runtime, folder, tmp_path):
    def push_away(saved):
        saved["actor_state_dict"]["mlp.4.bias"] -= 100

    resave(folder / "model_4.pt", push_away, folder / "model_10.pt")
    (folder / "training.onnx").touch()
    swept = await runtime.sweep(
        PUCK, folder, episodes=40, pick_best=True, placement="driver", out=tmp_path / "out"
    )
    assert {each.name for each in (tmp_path / "out").glob("model*")} == {"model_4", "model_10"}
    assert swept.best == "model_4"


async def test_a_published_checkpoint_opens(runtime):
    go2 = published("go2_flat_model_6800.pt")  # from Zhefan-Xu/isaac-go2-ros2
    assert "--agent-arg activation=" in await refusal(runtime, go2)
    assert "shape (48,)" in await refusal(runtime, go2, agent_arg={"activation": "elu"})
