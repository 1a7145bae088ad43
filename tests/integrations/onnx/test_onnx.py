import gymnasium
import numpy as np
import pytest

import lanewise
from tests.kit.earlier import as_of_first_release
from tests.kit.needs import needs
from tests.kit.onnx_models import SCORES, in_two_files, linear_model
from tests.kit.oracle import answers, outcome, plain_loop

pytestmark = needs("onnx", "onnxruntime")


@pytest.mark.parametrize(("rows", "batch_size"), [("free", 16), (1, 16), (6, 6)])
async def test_the_batch_axis_may_be_free_or_fixed(runtime, tmp_path, rows, batch_size):
    path = linear_model(tmp_path / "model.onnx", SCORES, rows)
    result = await runtime.evaluate("CartPole-v1", path, episodes=20)
    env = gymnasium.make("CartPole-v1")
    assert list(map(outcome, result.episodes)) == [
        plain_loop(env, lambda seen: int(seen[2] > 0), record.seed) for record in result.episodes
    ]
    assert result.summary["batches"]["size"] == batch_size


async def test_continuous_actions_are_clipped_to_their_box(runtime, tmp_path):
    path = linear_model(tmp_path / "model.onnx", np.array([[0], [0], [8]], np.float32), "free")
    model, function = [
        await runtime.evaluate("Pendulum-v1", agent, episodes=3, max_steps=30)
        for agent in (path, lambda seen: np.clip(seen[2:] * 8, -2, 2))
    ]
    assert answers(model) == answers(function)


async def test_a_model_that_does_not_fit_is_bad_input(runtime, tmp_path):
    path = linear_model(tmp_path / "model.onnx", SCORES, "free")
    with pytest.raises(lanewise.InputError, match=r"observations have shape \[6\]"):
        await runtime.evaluate("Acrobot-v1", path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(lanewise.InputError, match="cannot be read as an ONNX model"):
        await runtime.evaluate("Acrobot-v1", path)


async def test_weights_in_a_file_of_their_own_are_part_of_the_experiment(runtime, tmp_path):
    import onnx

    path = linear_model(tmp_path / "model.onnx", SCORES, "free")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w", size_threshold=0)
    for name in ("run", "old"):
        await runtime.evaluate("CartPole-v1", path, episodes=2, out=tmp_path / name)
    as_of_first_release(tmp_path / "old")
    await runtime.evaluate("CartPole-v1", path, episodes=3, out=tmp_path / "old")
    (tmp_path / "w").write_bytes((-SCORES).tobytes())
    with pytest.raises(
        lanewise.InputError, match="another experiment: checkpoint external_weights"
    ):
        await runtime.evaluate("CartPole-v1", path, episodes=4, out=tmp_path / "run")


async def test_every_file_of_weights_is_part_of_the_experiment(runtime, tmp_path):
    path = in_two_files(tmp_path / "model.onnx")
    await runtime.evaluate("CartPole-v1", path, episodes=2, out=tmp_path / "run")
    (tmp_path / "bias").write_bytes(np.float32([9, 0]).tobytes())
    with pytest.raises(lanewise.InputError, match="external_weights_2"):
        await runtime.evaluate("CartPole-v1", path, episodes=4, out=tmp_path / "run")
    (tmp_path / "bias").unlink()
    with pytest.raises(lanewise.InputError, match="keeps weights in bias"):
        await runtime.evaluate("CartPole-v1", path)
